"""Minimal polynomial extrapolation (Cabay and Jackson 1976) over one cycle of plain iteration.

With u_j = x_{j+1} - x_j, find the monic polynomial p for which |sum p_j u_j| is least. The limit is then
about sum p_j x_{j+1} / p(1), and the roots of p estimate the eigenvalues of the Jacobian. If they all lie in
the unit disc, extrapolating cannot shrink or flip a mode that grows, so it never leads to a saddle.
"""

import numpy as np

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.auto.constants import CYCLE_COST, DIFFERENCES, MISPREDICTION, PROMISED_FALL
from silva_bench.solvers.driver import State, column
from silva_bench.solvers.estimates import for_each
from silva_bench.solvers.stopping import FixedPoint

TRIAL_STRIDES = 2


def _is_stable(be: Backend, polynomial: Array) -> Array:
    """The Schur-Cohn test, for each row of coefficients in rising order."""
    control = be.control

    def lower_degree(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rising, falling, stable = carry
        reflection = rising[:, :1] / falling[:, :1]
        reduced = (rising - reflection * falling)[:, 1:]
        padded = control.concatenate([reduced, 0 * reflection], axis=1)
        return padded, falling - reflection * rising, stable & (abs(reflection[:, 0]) < 1)

    first = polynomial, polynomial[:, ::-1], polynomial[:, -1] > 0
    _, _, stable = be.repeat(DIFFERENCES - 1, lower_degree, first)
    return stable


def _minimal_polynomial(be: Backend, gram: Array, noise: Array) -> Array:
    """The ridge, at the level of the differences' rounding, keeps the spare roots inside the disc."""
    control, eps = be.control, be.control.finfo(gram.dtype).eps
    ridge = noise**2 + DIFFERENCES * eps * gram.trace(axis1=1, axis2=2) + eps**4
    ridge, identity = ridge[:, None, None], control.eye(DIFFERENCES, dtype=gram.dtype)
    matrix = control.where(control.isfinite(ridge), gram + ridge * identity, identity)
    lower = be.solve_definite(matrix[:, :-1, :-1], -matrix[:, :-1, -1])
    return control.concatenate([lower, control.ones_like(lower[:, :1])], axis=1)


def _sizes(system: FixedPoint, *weighted: Array) -> list[Array]:
    return [system.be.control.sqrt(square) for square in system.rows.reduce(squares=weighted)]


def _weights(system: FixedPoint, state: State) -> tuple[Array, Array]:
    """Weights for the entries, and the weighted norm of one step's rounding.

    Once only small entries are wrong, each counts by its own terms, or the others' rounding would hide it.
    """
    be, size = system.be, state.rounding / system.eps
    unit = 1 / be.control.maximum(size, state.norm)
    even, rounding = be.xp.broadcast_to(column(be, unit, state.x), state.x.shape), state.rounding * unit
    if not system.by_entry:
        return even, rounding
    uneven = (
        state.active & (state.norm <= system.passable(size)) & (state.spent >= system.options.probes_wait)
    )

    def by_terms() -> tuple[Array, Array]:
        weights = be.select(
            uneven, 1 / system.entries.terms(state.x, state.residual, state.spent).total, even
        )
        return weights, be.control.where(uneven, system.eps * _sizes(system, weights * state.x)[0], rounding)

    return be.cond(be.any_row(uneven), by_terms, lambda: (even, rounding))


def cycle(
    system: FixedPoint, step: Map, state: State, stride: Array, slowest: Array
) -> tuple[Array, Array, Array]:
    """Strides of plain steps, then each row's extrapolation, if it holds and the `slowest` gain.

    Returns the point, the steps taken, and whether extrapolation was tried.
    """
    be, xp, control = system.be, system.be.xp, system.be.control

    def one_stride(x: Array, _: tuple[Array]) -> tuple[Array, tuple[Array]]:
        further = be.repeat(stride, step, x)
        return further, (further - x,)

    last, (differences,) = be.scan(one_stride, state.x, (np.arange(DIFFERENCES),))
    weights, rounding = _weights(system, state)
    scaled = xp.permute_dims(differences * weights, (1, 0, 2))
    (gram,) = system.rows.shared(sums=[be.to_control(scaled @ scaled.mT)])
    polynomial = _minimal_polynomial(be, gram, rounding * stride.astype(gram.dtype))
    mixture = polynomial / polynomial.sum(axis=1, keepdims=True)
    promised = abs((gram * mixture[:, :, None] * mixture[:, None]).sum(axis=(1, 2))) ** 0.5
    plain = gram[:, -1, -1] ** 0.5
    rate = control.minimum(plain / gram[:, -2, -2] ** 0.5, 1)
    tried = state.active & (promised < PROMISED_FALL * rate * plain)
    if not system.has_one_root:
        tried = tried & _is_stable(be, polynomial)

    def extrapolate() -> tuple[Array, Array]:
        behind = control.where(tried[:, None], control.cumsum(mixture, axis=1) - mixture, 0)
        limit = be.select(tried, last - be.combine(differences, be.constant(behind.T, last)), last)
        if system.has_one_root:
            return limit, stride * DIFFERENCES
        # The map must prove linear on the way: at the end, and halfway, where a plateau would show.
        points = xp.stack([limit, (limit + last - differences[-1]) / 2])
        moves = for_each(be, lambda x: be.repeat(stride, step, x) - x, points)
        bent = moves[1] - (moves[0] + differences[-1]) / 2
        found, bend = _sizes(system, moves[0] * weights, bent * weights)
        holds = control.maximum(found - promised, bend) <= MISPREDICTION * plain
        return be.select(tried & holds, limit + moves[0], last), stride * (DIFFERENCES + TRIAL_STRIDES)

    cost = (TRIAL_STRIDES + CYCLE_COST / stride).astype(rate.dtype)
    pays = be.any_row(tried & slowest & (promised < rate**cost * plain))
    return *be.cond(pays, extrapolate, lambda: (last, stride * DIFFERENCES)), pays
