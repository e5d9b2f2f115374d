"""Steps in float32 on a float64 problem. They only propose points; the true residual judges each one."""

import math
from collections.abc import Callable

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.bursts import Burst, Progress, Steps
from silva_bench.solvers.criteria import epsilon
from silva_bench.solvers.driver import column

ROUGH_REACH = 5e-7
"""The relative residual that float32 steps can reach."""


def worth_narrowing(be: Backend, x: Array) -> bool:
    rows, width = x.shape
    return epsilon(be, x) < 1e-10 and (rows * width >= 4096 or rows * width * width >= 2**16)


def narrow_repeat(be: Backend, count: Array, rough: Map, x: Array) -> Array:
    xp = be.xp
    found = xp.astype(be.repeat(count, rough, xp.astype(x, xp.float32)), x.dtype)
    # What has left the range of float32, at either end, is of no use.
    return xp.where(be.from_control(count > 0, x) & xp.isfinite(found) & (found != 0), found, x)


def narrow_steps(be: Backend, gain: Map, advance: Callable[[Array, Array], Array]) -> Steps:
    """A linear system's correction solves the same system, so all its steps can be `advance(rhs, v)`."""
    xp = be.xp

    def steps(at: Progress, count: Array) -> Array:
        scale = column(be, be.control.where(at.norm > 0, at.norm, 1), at.x)
        rhs = xp.astype(at.residual / scale, xp.float32)
        first = gain(rhs)
        correction = be.repeat(count - 1, lambda v: advance(rhs, v), first)
        return at.x + xp.astype(xp.where(xp.isfinite(correction), correction, first), at.x.dtype) * scale

    return steps


def within_reach(be: Backend, steps: Steps) -> Burst:
    """Ends each burst of `narrow_steps` where their rounding would stop the fall."""
    control = be.control

    def burst(at: Progress, count: Array) -> tuple[Array, Array]:
        reach = control.ceil(
            at.needed * math.log(1 / ROUGH_REACH) / control.log(at.worst(be, at.error_ratio))
        )
        count = control.where(at.spent == 0, count, control.clip(reach, 1, count)).astype("int32")
        return steps(at, count), count

    return burst
