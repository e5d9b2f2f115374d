"""`solver="auto"`: plain steps while they are fast, Anderson when they are not, and float32 where it pays."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.anderson import Anderson, Strides
from silva_bench.solvers.bursts import FIRST_BURST, Burst, Progress, Steps, plain_steps, run_bursts, whole
from silva_bench.solvers.criteria import FixedPoint
from silva_bench.solvers.driver import State, iterate
from silva_bench.solvers.narrow import ROUGH_REACH, narrow_repeat, narrow_steps, within_reach, worth_narrowing
from silva_bench.solvers.options import Options
from silva_bench.solvers.shared_inverse import SharedInverse, build_inverse, can_share, no_inverse
from silva_bench.solvers.status import MAX_ITER, Outcome

T = TypeVar("T")

PLAIN_STEPS = 45
"""Acceleration starts once more plain steps than this are expected."""
ESCAPE_STEPS = 200


def _unchanged(residual: Array) -> Array:
    return residual


def _plain_stride(x: Array, options: Options) -> int:
    # The narrower the state, the less a step costs beside Anderson's own work.
    stride = 2 if x.shape[1] > 256 else 6
    return stride if options.max_iter >= 50 * stride else 1


def _plain_limit(x: Array, narrow: bool, options: Options) -> int:
    # Float32 steps are cheap, and a shared inverse costs more the fewer rows share it.
    extra = min(2 * x.shape[1] // len(x), 2 * PLAIN_STEPS) if narrow else 0
    return min(PLAIN_STEPS + extra, options.max_iter // 2)


def _shares(x: Array, options: Options) -> bool:
    return options.damping == 1 and _plain_stride(x, options) > 1 and can_share(x)


def _accelerate(
    system: FixedPoint,
    state: State,
    contracting: Array,
    options: Options,
    steps_with: Callable[[Map | None], Steps],
    given: SharedInverse | None = None,
    escape: int = 0,
) -> tuple[Array, Outcome, SharedInverse | None]:
    """Also returns the shared inverse, which suits if it served to the end."""
    be, control = system.be, system.be.control
    inverse = None
    if _shares(state.x, options):
        known = given or no_inverse(be, state.x)
        inverse = be.cond(contracting & ~known.suits, lambda: build_inverse(system, state), lambda: known)

    def steps(at: State, count: Array, preconditioned: Array) -> Array:
        return steps_with(inverse and partial(inverse._replace(suits=preconditioned).gain, be))(at, count)

    length = control.where(contracting, _plain_stride(state.x, options), 1)
    strides = Strides(steps, length, escape=escape)
    if inverse is not None:
        strides = strides._replace(preconditioned=inverse.suits, origin=state)
    state, memory = iterate(system, Anderson(system, options.history, strides), state, options.max_iter)
    return *state.answer, inverse and inverse._replace(suits=memory.preconditioned)


def _solve(
    system: FixedPoint,
    x: Array,
    residual: Array,
    plain: Callable[..., tuple[State, Array]],
    max_iter: int,
    done: Callable[[State], T],
    go_on: Callable[[State, Array], T],
) -> T:
    """Take `plain` steps. If rows are left, `go_on` from there, knowing whether those steps contracted."""
    be, control = system.be, system.be.control
    statistics = system.statistics(system.norm(residual), system.scale)
    state, needed = plain(x=x, residual=residual, statistics=statistics, max_iter=max_iter)
    unsolved = ~state.converged & control.isfinite(statistics.norm)

    def finish() -> T:
        # Rows that plain steps drove away start again.
        lost = unsolved & ~(state.norm <= statistics.norm) & ~(control.isfinite(needed) & state.active)
        norm = control.where(lost, statistics.norm, state.norm)
        resumed = state._replace(
            x=be.select(lost, x, state.x),
            residual=be.select(lost, residual, state.residual),
            norm=norm,
            best_norm=norm,
            peak=control.where(lost, control.maximum(statistics.norm, system.scale), state.peak),
            status=control.where(lost, MAX_ITER, state.status),
        )
        return go_on(resumed, control.isfinite(needed) & ~lost.any())

    return be.cond(unsolved.any() & (state.spent < max_iter), finish, lambda: done(state))


def _exact_steps(system: FixedPoint, damping: float, gain: Map | None) -> Steps:
    if gain is not None:
        scaled = partial(system.norm.in_units, gain)
        return plain_steps(system.be, scaled, lambda x: x + scaled(system.residual(x)))
    return plain_steps(
        system.be, _unchanged if damping == 1 else lambda r: damping * r, system.relaxed(damping)
    )


def _narrow_start(system: FixedPoint, rough: Map) -> Burst:
    """Takes in float32 those steps of a burst that are above its rounding."""
    be, control = system.be, system.be.control

    def burst(at: Progress, count: Array) -> tuple[Array, Array]:
        error_ratio = at.worst(be, at.error_ratio)
        later = at.needed * (1 - math.log(ROUGH_REACH / system.relative) / control.log(error_ratio))
        narrow = control.where(at.spent == 0, count * (error_ratio * system.relative > 1e-3), later)
        narrow = control.clip(narrow, 0, count - 1).astype("int32")
        return be.repeat(
            count - 1 - narrow, system.f, narrow_repeat(be, narrow, rough, at.x + at.residual)
        ), count

    return burst


def solve_nonlinear(
    be: Backend, f: Map, start: Array, options: Options
) -> tuple[Array, Outcome, SharedInverse | None]:
    image, f, rough = be.specialize(f, start, options.damping == 1 and worth_narrowing(be, start))
    residual = image() - start
    system = FixedPoint(be, f, start, residual, options.tol, linear=False)
    steps_with = partial(_exact_steps, system, options.damping)
    escape = min(ESCAPE_STEPS, options.max_iter // 4)

    def done(state: State) -> tuple[Array, Outcome, SharedInverse | None]:
        return *state.answer, no_inverse(be, start) if _shares(start, options) else None

    plain = partial(
        run_bursts,
        system,
        whole(steps_with(None)) if rough is None else _narrow_start(system, rough),
        first=FIRST_BURST,
        limit=_plain_limit(start, rough is not None, options),
        escape=escape,
    )
    go_on = partial(_accelerate, system, options=options, steps_with=steps_with, escape=escape)
    return _solve(system, start, residual, plain, options.max_iter, done, go_on)


def solve_affine(
    be: Backend, product: Map, rhs: Array, options: Options, inverse: SharedInverse | None, transposed: bool
) -> tuple[Array, Outcome]:
    """Solve `x = rhs + product(x)`, with the `inverse` that the fixed point's own solve may have left."""
    inverse = inverse if _shares(rhs, options) else None
    _, product, rough = be.specialize(product, rhs, worth_narrowing(be, rhs))
    zero = be.xp.zeros_like(rhs)
    system = FixedPoint(be, lambda v: rhs + product(v), zero, rhs, options.tol, linear=True)

    def steps_with(gain: Map | None) -> Steps:
        if rough is None:
            return _exact_steps(system, 1, gain)
        if gain is None:
            return narrow_steps(be, _unchanged, lambda rhs, v: rhs + rough(v))
        return narrow_steps(be, gain, lambda rhs, v: v + gain(rhs + rough(v) - v))

    def go_on(state: State, contracting: Array) -> tuple[Array, Outcome]:
        given = inverse._replace(matrix=inverse.matrix.mT) if inverse and transposed else inverse
        return _accelerate(system, state, contracting, options, steps_with, given)[:2]

    def replayed(at: Progress, count: Array) -> tuple[Array, Array]:
        return be.repeat_roughly(count - 1, system.f, at.x + at.residual), count

    plain = partial(
        run_bursts,
        system,
        replayed if rough is None else within_reach(be, steps_with(None)),
        first=FIRST_BURST if inverse is None else be.control.where(inverse.suits, 0, FIRST_BURST),
        limit=_plain_limit(rhs, rough is not None, options),
        escape=min(ESCAPE_STEPS, options.max_iter // 4),
    )
    return _solve(system, zero, rhs, plain, options.max_iter, lambda end: end.answer, go_on)
