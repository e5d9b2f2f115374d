"""Chord steps with one approximate inverse Jacobian that a whole batch, and a whole rollout, share.

The steps run unchecked on a cheap copy of the equations, as many as their observed rate says are left. The
real equations then judge each row, and a row that they do not accept is solved by Newton from its start.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.auto.constants import (
    CHORD_FIRST_STEPS,
    CHORD_PROBE_STEPS,
    CHORD_REACH,
    CHORD_STALL_RATE,
    CHORD_STEP_LIMIT,
)
from silva_bench.solvers.continuation import Found, inspect_move
from silva_bench.solvers.criteria import ScaledNorm, epsilon, probe_vector, ratio
from silva_bench.solvers.roots import TIGHTEST, Root, entry_sizes, largest
from silva_bench.solvers.status import CONVERGED, MAX_ITER, Outcome


class _Progress(NamedTuple):
    x: Array
    residual: Array
    correction: Array
    done: Array
    stalled: Array
    needed: Array
    """Steps that the slowest row still needs: infinite if it does not contract, negative if all overshot."""
    spent: Array


Judge = Callable[[_Progress, Array, Array], tuple[Array, ...]]
"""`judge(before, x, steps)`: the residual, correction, error ratio, rate, and rows at their floor."""


def _iterate(
    be: Backend,
    advance: Map,
    judge: Judge,
    x: Array,
    correction: Array,
    rows: Array,
    steps: Array,
    budget: int,
) -> tuple[_Progress, Array]:
    """Also returns the `steps` to take first in the next such solve: 0 once a row has been left unsolved."""
    control, limit = be.control, min(CHORD_STEP_LIMIT + x.shape[1], (budget + 1) // 2)

    def step(at: _Progress) -> _Progress:
        # Early steps contract faster than late ones: so allow for more, and look again before going far.
        later = control.clip(control.ceil(1.1 * at.needed), 1, CHORD_FIRST_STEPS + 4 * at.spent)
        count = control.minimum(control.where(at.spent == 0, at.needed, later), limit - at.spent).astype(
            "int32"
        )
        x = be.select(at.done, at.x, be.repeat(count - 1, advance, at.x + at.correction))
        residual, correction, error_ratio, rate, at_floor = judge(at, x, count.astype(at.needed.dtype))
        stalled = ~at.done & ~(error_ratio <= 1) & at_floor & (rate > CHORD_STALL_RATE)
        done = at.done | (error_ratio <= 1) | stalled
        needed = control.log(error_ratio) / -control.log(rate)
        # One step says too little to give up on, and so do steps among the noise.
        stuck = control.where((count == 1) | at_floor, 2, control.inf)
        unmet = control.where(rate < 1, control.fmax(needed, 0.5), stuck)
        needed = control.where(done, control.where(at.done, -2, control.fmin(needed, 0)), unmet).max()
        stalled, spent = at.stalled | stalled.any(), at.spent + count
        return _Progress(x, residual, correction, done, stalled, needed.astype(rate.dtype), spent)

    zero, blank = control.asarray(0, dtype="int32"), be.xp.zeros_like(x)
    needed = (steps * rows.any()).astype(largest(be, x[:1, :1]).dtype)
    start = _Progress(x, blank, correction, ~rows, zero > 0, needed, zero)
    end = be.while_loop(lambda at: (at.needed > 0) & (at.needed <= limit) & (at.spent < limit), step, start)
    enough = control.where(
        end.stalled, steps, end.spent + control.ceil(control.maximum(end.needed, -2) + 0.3)
    )
    return end, control.where(end.done.all() & (steps > 0), control.clip(enough, 2, limit), 0).astype("int32")


def chord_root(
    root: Root, inverse: Map, copy: Map, start: Array, rows: Array, steps: Array, max_iter: int
) -> tuple[Found, Array]:
    """Solve the `rows` of `root`, whose residual `copy` computes too. Also returns the next `steps`."""
    be = root.be

    def judge(at: _Progress, x: Array, count: Array) -> tuple[Array, ...]:
        residual, terms = root.residual(x), replace(root, residual=copy).terms(x, copy(x))
        correction, sizes = inverse(residual), entry_sizes(be, x, root.typical)
        rate = ratio(be, largest(be, correction / sizes), largest(be, at.correction / sizes)) ** (1 / count)
        accuracy = root.accuracy(x, residual, terms, correction, rate)
        return residual, correction, accuracy.error_ratio, rate, accuracy.at_floor

    def advance(x: Array) -> Array:
        return x + inverse(copy(x))

    # The first step settles all that is linear, which would otherwise hide how far the rest goes.
    settled = advance(start)
    second = inverse(copy(settled))
    end, steps = _iterate(be, advance, judge, settled, second, rows, steps, max_iter)
    sizes = entry_sizes(be, end.x, root.typical)
    rest, reach = largest(be, (end.x - settled) / sizes), CHORD_REACH * largest(be, second / sizes)
    far = rows & end.done & (rest > reach + epsilon(be, start) ** 0.5)
    jumped = inspect_move(be, lambda x: inverse(copy(x)), start, end.x, far)[0]
    status = be.control.where(end.done & ~jumped, CONVERGED, MAX_ITER).astype("int32")
    return Found(end.x, end.residual, status, (end.spent + 1) * rows), steps


def chord_linear(
    be: Backend, product: Map, inverse: Map, copy: Map, rhs: Array, tol: float, steps: Array, max_iter: int
) -> tuple[Array, Outcome]:
    """Solve `rhs + product(x) = 0` to `tol |rhs|`, where `copy` computes `product` too."""
    norm = ScaledNorm(be, rhs)
    scale = norm(rhs)
    allowed = max(tol, TIGHTEST * epsilon(be, rhs)) * scale

    def judge(at: _Progress, x: Array, count: Array) -> tuple[Array, ...]:
        residual = rhs + product(x)
        size, before = norm(residual), be.cond(at.spent == 0, lambda: scale, lambda: norm(at.residual))
        rate = ratio(be, size, before) ** (1 / count)
        return residual, inverse(residual), ratio(be, size, allowed), rate, size < 0

    def advance(v: Array) -> Array:
        return v + inverse(rhs + copy(v))

    end = _iterate(be, advance, judge, be.xp.zeros_like(rhs), inverse(rhs), scale != 0, steps, max_iter)[0]
    status = be.control.where(end.done, CONVERGED, MAX_ITER).astype("int32")
    return end.x, Outcome(status, norm(end.residual), end.spent * (scale != 0))


def contracts(be: Backend, pullback: Map, start: Array, transposed_inverse: Map, rate: float = 1.0) -> Array:
    """Whether chord steps shrink an error by `rate` at the start of every row, as one control flag."""
    xp = be.xp
    probe = xp.broadcast_to(probe_vector(be, start), start.shape)

    def advance(errors: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        return *errors[1:], errors[2] + pullback(transposed_inverse(errors[2]))

    before, _, after = (largest(be, error) for error in be.repeat(CHORD_PROBE_STEPS, advance, (probe,) * 3))
    return ((after < rate**2 * before) | (after < 1e-3 * rate**CHORD_PROBE_STEPS)).all()
