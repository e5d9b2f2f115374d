"""`solver="auto"`: plain steps while they are fast, Anderson when they are not, and float32 where it pays.

The float32 copy and the shared inverse only propose points. The true residual judges every one of them.
"""

import math

import numpy as np

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.anderson import Anderson
from silva_bench.solvers.bursts import FIRST_BURST, Burst, Progress, plain_burst, run_bursts
from silva_bench.solvers.chord import apply_inverse
from silva_bench.solvers.criteria import FixedPoint, epsilon
from silva_bench.solvers.driver import State, column, iterate
from silva_bench.solvers.options import Options
from silva_bench.solvers.status import MAX_ITER, Outcome

PLAIN_STEPS = 45
"""Acceleration starts once more plain steps than this are expected."""
ESCAPE_STEPS = 200
ROUGH_REACH = 5e-7
"""The relative residual that float32 steps can reach."""


def _worth_narrowing(be: Backend, x: Array) -> bool:
    rows, width = x.shape
    return epsilon(be, x) < 1e-10 and (rows * width >= 4096 or rows * width * width >= 2**17)


def _narrow_burst(system: FixedPoint, rough: Map) -> Burst:
    """Takes in float32 those steps of a burst that are above its rounding."""
    be, xp, control = system.be, system.be.xp, system.be.control

    def burst(at: Progress, count: Array) -> tuple[Array, Array]:
        excess = at.worst(be, at.excess)
        within_reach = at.needed * (1 - math.log(ROUGH_REACH / system.relative) / control.log(excess))
        far = (at.spent == 0) & (excess * system.relative > 1e-3)
        narrow = control.where(far, count, control.where(at.spent == 0, 0, within_reach))
        narrow = control.clip(narrow, 0, count - 1).astype("int32")
        x = at.x + at.residual
        found = xp.astype(be.repeat(narrow, rough, xp.astype(x, xp.float32)), x.dtype)
        x = xp.where(xp.isfinite(found) & be.from_control(narrow > 0, x), found, x)
        return be.repeat(count - 1 - narrow, system.f, x), count

    return burst


def _narrow_correction(be: Backend, rough: Map) -> Burst:
    """A linear system's correction solves the same system, so every burst can run in float32."""
    xp, control = be.xp, be.control

    def burst(at: Progress, count: Array) -> tuple[Array, Array]:
        within_reach = control.ceil(
            at.needed * math.log(1 / ROUGH_REACH) / control.log(at.worst(be, at.excess))
        )
        count = control.where(at.spent == 0, count, control.clip(within_reach, 1, count)).astype("int32")
        scale = be.constant(at.worst(be, at.norm), at.x)
        rhs = xp.astype(at.residual / scale, xp.float32)
        correction = xp.astype(be.repeat(count - 1, lambda v: rhs + rough(v), rhs), at.x.dtype) * scale
        # Rows too small for float32 beside the largest still get their plain step.
        return at.x + xp.where(xp.isfinite(correction) & (correction != 0), correction, at.residual), count

    return burst


def _differences(system: FixedPoint, state: State) -> Map:
    """Jacobian products that are good enough to propose points, and ask nothing of the function."""
    image = state.x + state.residual
    reach = system.eps**0.5 * (system.norm(state.x) + state.norm)

    def product(vector: Array) -> Array:
        length = reach / system.be.to_control(system.be.xp.max(abs(vector), axis=1))
        step = column(system.be, system.be.control.where((length > 0) & (length < np.inf), length, 1), vector)
        return (system.f(state.x + step * vector) - image) / step

    return product


def _shared_inverse(system: FixedPoint, state: State, product: Map) -> tuple[Array, Array]:
    """inv(I - J) with each column of J taken from another row, and whether it suits every row.

    Slow rows are often unsaturated, and then their Jacobians are nearly the same.
    """
    be, xp, (rows, width) = system.be, system.be.xp, state.x.shape
    rounds = -(-width // rows)
    units = be.eye(rounds * rows, width, state.x)
    _, (columns,) = be.scan(
        lambda _, unit: (None, (unit[0] - product(unit[0]),)), None, (units.reshape(rounds, rows, width),)
    )
    inverse = be.inverse(xp.astype(columns.reshape(-1, width)[:width].mT, xp.float32))
    step = apply_inverse(be, inverse, state.residual)
    left = system.norm(state.residual - step + product(step))
    return inverse, (~state.active | (left < 0.5 * state.norm)).all()


def _accelerate(
    system: FixedPoint, state: State, contracting: Array, options: Options, product: Map | None
) -> State:
    be, control, (rows, width) = system.be, system.be.control, state.x.shape
    # The narrower the state, the less a step costs beside Anderson's own work.
    plain_stride = 2 if width > 256 else 6
    roomy = options.max_iter >= 50 * plain_stride
    stride = control.where(contracting & roomy, plain_stride, 1)
    gain = None
    # The inverse must hold no more memory than a few states.
    if roomy and options.damping == 1 and 16 < width <= 16 * rows:

        def attempt() -> tuple[Array, Array]:
            return _shared_inverse(system, state, product or _differences(system, state))

        def skip() -> tuple[Array, Array]:
            return be.xp.astype(be.zeros((width, width), state.x), be.xp.float32), np.False_

        inverse, suits = be.cond(stride > 1, attempt, skip)
        stride = control.where(suits, 3, stride)

        def gain(residual: Array) -> Array:
            return be.cond(suits, lambda: apply_inverse(be, inverse, residual), lambda: residual)

    return iterate(
        system, Anderson(system, options.damping, options.history, stride, gain), state, options.max_iter
    )[0]


def _solve(
    system: FixedPoint,
    x: Array,
    residual: Array,
    options: Options,
    narrow: Burst | None,
    product: Map | None = None,
) -> tuple[Array, Outcome]:
    be, damping = system.be, options.damping
    burst = narrow or plain_burst(be, lambda r: r if damping == 1 else damping * r, system.relaxed(damping))
    # Float32 steps are cheap, and a shared inverse costs more the fewer rows share it.
    limit = PLAIN_STEPS + (0 if narrow is None else min(4 * x.shape[1] // len(x), 2 * PLAIN_STEPS))
    gauge = system.gauge(system.norm(residual), system.scale)
    budget = options.max_iter
    escape = min(ESCAPE_STEPS, budget // 4) if product is None else 0
    state, needed = run_bursts(
        system, burst, x, residual, gauge, FIRST_BURST, min(limit, budget // 2), budget, escape
    )
    unsolved = ~state.converged & be.control.isfinite(gauge.norm)

    def finish() -> tuple[Array, Outcome]:
        # Rows that plain steps drove away start again.
        lost = unsolved & ~(state.norm <= gauge.norm) & ~(be.control.isfinite(needed) & state.active)
        norm = be.control.where(lost, gauge.norm, state.norm)
        resumed = state._replace(
            x=be.select(lost, x, state.x),
            residual=be.select(lost, residual, state.residual),
            norm=norm,
            best_norm=norm,
            peak=be.control.where(lost, be.control.maximum(gauge.norm, system.scale), state.peak),
            status=be.control.where(lost, MAX_ITER, state.status),
        )
        return _accelerate(
            system, resumed, be.control.isfinite(needed) & ~lost.any(), options, product
        ).answer

    return be.cond(unsolved.any() & (state.spent < budget), finish, lambda: state.answer)


def solve_nonlinear(be: Backend, f: Map, start: Array, options: Options) -> tuple[Array, Outcome]:
    image, f, rough = be.specialize(f, start, options.damping == 1 and _worth_narrowing(be, start))
    residual = image() - start
    system = FixedPoint(be, f, start, residual, options.tol, linear=False)
    return _solve(system, start, residual, options, None if rough is None else _narrow_burst(system, rough))


def solve_affine(be: Backend, product: Map, rhs: Array, options: Options) -> tuple[Array, Outcome]:
    """Solve `x = rhs + product(x)`."""
    _, product, rough = be.specialize(product, rhs, _worth_narrowing(be, rhs))
    zero = be.xp.zeros_like(rhs)
    system = FixedPoint(be, lambda v: rhs + product(v), zero, rhs, options.tol, linear=True)
    return _solve(
        system, zero, rhs, options, None if rough is None else _narrow_correction(be, rough), product
    )
