"""Chord steps with one approximate inverse Jacobian that a whole batch, and a whole rollout, share.

It is a first attempt: rows that it leaves go on to Newton.
"""

from collections.abc import Callable
from typing import TypeAlias

from silva_bench.backends import Array, Backend, Map
from silva_bench.backends.base import Specialized
from silva_bench.solvers.bursts import FIRST_BURST, Burst, Progress, Steps, plain_steps, run_bursts, whole
from silva_bench.solvers.criteria import Linear, probe_vector
from silva_bench.solvers.driver import ResidualStatistics, State, System
from silva_bench.solvers.narrow import narrow_repeat, narrow_steps, within_reach

CHORD_STEPS = 24
"""Newton takes over from more steps than this plus the width, since its own cost grows with the width."""
NARROW_FROM = 48
"""Above this width the inverse is held in float32."""
PROBE_STEPS = 6

Gain: TypeAlias = Callable[[Array, bool], Array]
"""`gain(residual, transposed)` applies an approximate inverse of minus the Jacobian to each row."""


def apply_inverse(be: Backend, inverse: Array, residual: Array, transposed: bool = False) -> Array:
    """An approximate inverse may be held in less precision than the residual."""
    matrix = inverse if transposed else inverse.mT
    if inverse.dtype == residual.dtype:
        return residual @ matrix
    return be.xp.astype(be.xp.astype(residual, inverse.dtype) @ matrix, residual.dtype)


def shared_inverse(be: Backend, matrices: Array) -> Array:
    """`matrices` holds minus the residual's Jacobian for a few samples."""
    mean = be.xp.mean(matrices, axis=0)
    return be.inverse(be.xp.astype(mean, be.xp.float32) if len(mean) > NARROW_FROM else mean)


def _try_chord(
    system: System, burst: Burst, start: Array, residual: Array, first: Array, max_iter: int
) -> tuple[State, Array]:
    be, control = system.be, system.be.control
    limit = min(CHORD_STEPS + start.shape[1], (max_iter + 1) // 2)
    norm = be.to_control(be.xp.max(abs(residual), axis=1))
    untested = ResidualStatistics(norm, control.full_like(norm, control.inf), control.zeros_like(norm))
    state, needed = run_bursts(system, burst, start, residual, untested, first, limit, limit)
    next_steps = control.clip(state.spent + control.ceil(control.maximum(needed, -2) + 0.3), 1, limit)
    return state, control.where(state.converged.all(), next_steps, 0).astype("int32")


def _narrow_chord(be: Backend, gain: Map, exact: Map, rough: Map) -> Steps:
    """Half of the first burst uses up float32's digits. The rest is a linear correction, in float32 too."""
    xp = be.xp

    def steps(at: Progress, count: Array) -> Array:
        head = (count + 1) // 2 * (at.spent <= FIRST_BURST)
        x = narrow_repeat(be, head, lambda x: x + gain(rough(x)), at.x)
        # The float32 copy has lost any custom derivative rule, so the exact product is narrowed instead.
        residual, wide = be.linearize(exact, x)
        product = be.specialize(wide, x, narrow=True).rough or (
            lambda v: xp.astype(wide(xp.astype(v, x.dtype)), v.dtype)
        )
        there = at._replace(x=x, residual=residual, norm=be.to_control(xp.max(abs(residual), axis=1)))
        return narrow_steps(be, gain, lambda rhs, v: v + gain(rhs + product(v)))(there, count - head)

    return steps


def chord_root(
    system: System, gain: Map, copies: Specialized, start: Array, steps: Array, max_iter: int
) -> tuple[State, Array]:
    """Take `steps` steps from `start` with `copies` of the residual, and go on while few more are needed.

    Also returns the `steps` for the next such solve: 0 once the inverse has stopped serving.
    """
    be, (residual, exact, rough) = system.be, copies

    if rough is None:
        burst = whole(plain_steps(be, gain, lambda x: x + gain(exact(x))))
    else:
        burst = whole(_narrow_chord(be, gain, exact, rough))
    return _try_chord(system, burst, start, residual(), steps, max_iter)


def chord_linear(
    system: Linear, gain: Map, copies: Specialized, steps: Array, max_iter: int
) -> tuple[State, Array]:
    """The same from zero, with `copies` of minus the system's product."""
    be, rhs, (_, exact, rough) = system.be, system.rhs, copies
    if rough is None:
        burst = whole(plain_steps(be, gain, lambda v: v + gain(rhs + exact(v))))
    else:
        burst = within_reach(be, narrow_steps(be, gain, lambda rhs, v: v + gain(rhs + rough(v))))
        steps = (steps + 1) // 2
    return _try_chord(system, burst, be.xp.zeros_like(rhs), rhs, steps, max_iter)


def contracts(be: Backend, pullback: Map, start: Array, gain: Gain, rate: float = 1.0) -> Array:
    """Whether chord steps shrink an error by `rate` at the start of every row, as one control flag."""
    xp = be.xp
    probe = xp.broadcast_to(probe_vector(be, start), start.shape)

    def advance(errors: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        return *errors[1:], errors[2] + pullback(gain(errors[2], True))

    before, _, after = (xp.max(abs(error), axis=1) for error in be.repeat(PROBE_STEPS, advance, (probe,) * 3))
    return be.to_control(xp.all((after < rate**2 * before) | (after < 1e-3 * rate**PROBE_STEPS)))
