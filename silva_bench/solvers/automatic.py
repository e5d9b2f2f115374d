"""`solver="auto"`: plain steps while they are fast, Anderson when they are not, and float32 where it pays.

The float32 copy and the shared inverse only propose points. The true residual judges every one of them.
"""

import math

import numpy as np

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.anderson import Anderson
from silva_bench.solvers.chord import apply_inverse
from silva_bench.solvers.criteria import FixedPoint, epsilon
from silva_bench.solvers.driver import State, iterate
from silva_bench.solvers.options import Options
from silva_bench.solvers.picard import Bursts

PLAIN_STEPS = 45
"""Acceleration starts once more plain steps than this are expected."""
ROUGH_REACH = 5e-7
"""The relative residual that float32 steps can reach."""


def _worth_narrowing(be: Backend, x: Array) -> bool:
    rows, width = x.shape
    return epsilon(be, x) < 1e-10 and (rows * width >= 4096 or rows * width * width >= 2**17)


class _NarrowBursts(Bursts):
    """Takes in float32 those steps of a burst that are above its rounding."""

    def __init__(self, system: FixedPoint, rough: Map, limit: int) -> None:
        super().__init__(system.be, lambda residual: residual, system.f, limit)
        self.system, self.rough = system, rough

    def burst(self, state: State, count: Array) -> tuple[Array, Array]:
        be, xp, control = self.be, self.be.xp, self.be.control
        excess = control.where(state.active, state.excess, 1).max()
        share = 1 - control.log(ROUGH_REACH / self.system.relative) / control.log(excess)
        far = excess * self.system.relative > 1e-3
        narrow = control.where(far & (state.spent == 0), count - 1, count * control.clip(share, 0, 1))
        narrow = control.minimum(narrow.astype("int32"), count - 1)
        x = state.x + state.residual
        found = xp.astype(be.repeat(narrow, self.rough, xp.astype(x, xp.float32)), x.dtype)
        x = xp.where(xp.isfinite(found) & be.from_control(narrow > 0, x), found, x)
        return be.repeat(count - 1 - narrow, self.advance, x), count


class _NarrowCorrections(Bursts):
    """A linear system's correction solves the same system, so every burst can run in float32."""

    def __init__(self, system: FixedPoint, rough: Map, limit: int) -> None:
        super().__init__(system.be, lambda residual: residual, system.f, limit)
        self.rough = rough

    def burst(self, state: State, count: Array) -> tuple[Array, Array]:
        be, xp, control = self.be, self.be.xp, self.be.control
        excess = control.where(state.active, state.excess, 1).max()
        within_reach = control.ceil(count * math.log(1 / ROUGH_REACH) / control.log(excess))
        count = control.where(state.spent == 0, count, control.minimum(count, within_reach)).astype("int32")
        scale = be.constant(control.where(state.active, state.norm, 0).max(), state.x)
        rhs = xp.astype(state.residual / scale, xp.float32)
        correction = (
            xp.astype(be.repeat(count - 1, lambda v: rhs + self.rough(v), rhs), state.x.dtype) * scale
        )
        return state.x + xp.where(xp.isfinite(correction), correction, state.residual), count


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
    system: FixedPoint, state: State, expected: Array, options: Options, product: Map | None
) -> State:
    """`expected` is how many plain steps are left: infinite if they do not contract."""
    be, control, (rows, width) = system.be, system.be.control, state.x.shape
    # The narrower the state, the less a step costs beside Anderson's own work.
    plain_stride = 2 if width > 256 else 6
    roomy = options.max_iter >= 50 * plain_stride
    stride = control.where(control.isfinite(expected) & roomy, plain_stride, 1)
    gain = None
    # The inverse must hold no more memory than a few states.
    if roomy and options.damping == 1 and 16 < width <= 16 * rows:

        def attempt() -> tuple[Array, Array]:
            return _shared_inverse(system, state, product or be.linearize(system.f, state.x)[1])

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
    system: FixedPoint, state: State, options: Options, narrow: Bursts | None, product: Map | None = None
) -> State:
    be, damping = system.be, options.damping
    bursts = narrow or Bursts(
        be, lambda r: r if damping == 1 else damping * r, system.relaxed(damping), _limit(options)
    )
    state, memory = iterate(system, bursts, state, options.max_iter)
    return be.cond(
        state.active.any() & (state.spent < options.max_iter),
        lambda: _accelerate(system, state, bursts.length(state, memory), options, product),
        lambda: state,
    )


def _limit(options: Options, narrowed: Array = None) -> int:
    """Float32 steps are cheap, and a shared inverse costs more the fewer rows share it."""
    extra = 0 if narrowed is None else min(4 * narrowed.shape[1] // len(narrowed), 2 * PLAIN_STEPS)
    return min(PLAIN_STEPS + extra, options.max_iter // 2)


def solve_nonlinear(be: Backend, f: Map, start: Array, options: Options) -> State:
    image, f, rough = be.specialize(f, start, options.damping == 1 and _worth_narrowing(be, start))
    residual = image() - start
    system = FixedPoint(be, f, start, residual, options.tol, linear=False)
    narrow = None if rough is None else _NarrowBursts(system, rough, _limit(options, start))
    return _solve(system, system.begin(start, residual), options, narrow)


def solve_affine(be: Backend, product: Map, rhs: Array, options: Options) -> State:
    """Solve `x = rhs + product(x)`."""
    _, product, rough = be.specialize(product, rhs, _worth_narrowing(be, rhs))
    zero = be.xp.zeros_like(rhs)
    system = FixedPoint(be, lambda v: rhs + product(v), zero, rhs, options.tol, linear=True)
    narrow = None if rough is None else _NarrowCorrections(system, rough, _limit(options, rhs))
    return _solve(system, system.begin(zero, rhs), options, narrow, product)
