"""Chord steps with one inverse Jacobian that a whole batch, and a whole rollout, share.

A step is then a single matrix product. It is a first attempt: rows that it leaves go on to Newton.
"""

from typing import NamedTuple

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.bursts import FIRST_BURST, plain_burst, run_bursts
from silva_bench.solvers.criteria import scatter
from silva_bench.solvers.driver import Gauge, State, System

CHORD_STEPS = 24
NARROW_FROM = 48
"""Above this width the inverse is held in float32."""


class Chord(NamedTuple):
    inverse: Array
    steps: Array
    """How many steps to take before the first test; 0 once the inverse has stopped serving."""
    residual: Map
    """The equations as these steps see them, which may be a cheaper copy."""


def apply_inverse(be: Backend, inverse: Array, residual: Array) -> Array:
    """An approximate inverse may be held in less precision than the residual."""
    if inverse.dtype == residual.dtype:
        return residual @ inverse.mT
    return be.xp.astype(be.xp.astype(residual, inverse.dtype) @ inverse.mT, residual.dtype)


def shared_inverse(be: Backend, matrices: Array) -> Array:
    """`matrices` holds minus the residual's Jacobian for a few samples."""
    mean = be.xp.mean(matrices, axis=0)
    return be.inverse(be.xp.astype(mean, be.xp.float32) if len(mean) > NARROW_FROM else mean)


def try_chord(
    system: System, chord: Chord, start: Array, residual: Array, max_iter: int
) -> tuple[State, Array]:
    """The state reached from `start`, whose residual is given, and the `steps` for the next such solve."""
    be, control = system.be, system.be.control
    limit = min(CHORD_STEPS, (max_iter + 1) // 2)

    def gain(residual: Array) -> Array:
        return apply_inverse(be, chord.inverse, residual)

    burst = plain_burst(be, gain, lambda x: x + gain(chord.residual(x)))
    norm = be.to_control(be.xp.max(abs(residual), axis=1))
    untested = Gauge(norm, control.full_like(norm, control.inf), control.zeros_like(norm))
    state, needed = run_bursts(system, burst, start, residual, untested, chord.steps, limit, limit)
    next_steps = control.clip(state.spent + control.ceil(control.maximum(needed, -2) + 0.3), 1, CHORD_STEPS)
    return state, control.where(state.converged.all(), next_steps, 0).astype("int32")


def first_steps(be: Backend, residual: Map, start: Array, inverse: Array) -> Array:
    """`Chord.steps` for the first solve: 0 unless chord steps contract at the start of every row.

    Otherwise another sample's inverse could drive a row away from its own root and on to a different one.
    """
    xp, pullback = be.xp, be.vjp(residual, start)[1]
    probe = xp.broadcast_to(scatter(be, start), start.shape)

    def advance(errors: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        return *errors[1:], errors[2] + pullback(apply_inverse(be, inverse.mT, errors[2]))

    before, _, after = (xp.max(abs(error), axis=1) for error in be.repeat(6, advance, (probe,) * 3))
    contracts = be.to_control(xp.all((after < before) | (after < 1e-3)))
    return be.control.where(contracts, FIRST_BURST, 0).astype("int32")
