"""Cheap steps with no test between them, as many as their observed contraction says are left.

Most solves end here, so this loop keeps only what sizes the next burst. The driver judges the result.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.driver import ResidualStatistics, State, System, begin

FIRST_BURST = 3
ABOVE_NOISE = 100


class Progress(NamedTuple):
    x: Array
    residual: Array
    norm: Array
    error_ratio: Array
    rounding: Array
    peak: Array
    needed: Array
    """Steps that the slowest row still needs: infinite if it does not contract, negative if all overshot."""
    allowance: Array
    """Steps that may be spent however slow they are."""
    spent: Array

    def worst(self, be: Backend, values: Array) -> Array:
        return be.control.where(self.error_ratio > 1, values, 0).max()


Burst = Callable[[Progress, Array], tuple[Array, Array]]
"""Takes at most the given number of steps; returns the new point and how many it took."""


Steps = Callable[[Any, Array], Array]
"""Takes exactly the given number of steps from anything with an `x`, its `residual` and their `norm`."""


def plain_steps(be: Backend, gain: Map, advance: Map) -> Steps:
    """Steps `advance(x) = x + gain(residual(x))`."""
    return lambda at, count: be.repeat(count - 1, advance, at.x + gain(at.residual))


def whole(steps: Steps) -> Burst:
    return lambda at, count: (steps(at, count), count)


def run_bursts(
    system: System,
    burst: Burst,
    x: Array,
    residual: Array,
    statistics: ResidualStatistics,
    first: Array,
    limit: int,
    max_iter: int,
    escape: int = 0,
) -> tuple[State, Array]:
    """Take `first` steps, and go on until none or over `limit` are needed. Also returns that need.

    A residual that grows may be leaving a repelling root for a stable one, and gets `escape` steps to do so.
    """
    be, control = system.be, system.be.control

    def unfinished(at: Progress) -> Array:
        return (at.needed > 0) & ((at.needed <= limit) | (at.spent < at.allowance)) & (at.spent < max_iter)

    def step(at: Progress) -> Progress:
        # Early steps contract faster than late ones: so allow for more, and look again before going far.
        longest = control.where(at.needed > limit, at.allowance, max_iter) - at.spent
        later = control.clip(control.ceil(1.1 * at.needed - 0.3), 1, FIRST_BURST + 4 * at.spent)
        count = control.minimum(control.where(at.spent == 0, at.needed, later), longest)
        x, count = burst(at, count.astype("int32"))
        residual, (norm, error_ratio, rounding, *_) = system.evaluate(x)
        fall = control.log(at.norm / norm)
        needed = count * control.log(error_ratio) / fall
        # One step says too little to give up on.
        stuck = control.where(count == 1, 2, control.inf)
        needed = control.where(
            error_ratio > 1, control.where(fall > 0, needed, stuck), control.fmin(needed, 0)
        )
        allowance = at.allowance
        if escape:
            allowance = control.where(((fall < 0) & (error_ratio > ABOVE_NOISE)).any(), escape, allowance)
        peak = control.where(control.isfinite(norm), control.maximum(at.peak, norm), at.peak)
        slowest = needed.max().astype(norm.dtype)
        return Progress(x, residual, norm, error_ratio, rounding, peak, slowest, allowance, at.spent + count)

    running = statistics.error_ratio > 1
    needed = (first * running.any()).astype(statistics.norm.dtype)
    zero = control.asarray(0, dtype="int32")
    start = Progress(
        x, residual, *statistics[:3], statistics.norm, needed, control.minimum(zero + first, max_iter), zero
    )
    end = be.while_loop(unfinished, step, start)
    scale = control.maximum(system.scale, end.peak)
    state = begin(
        be, end.x, end.residual, ResidualStatistics(end.norm, end.error_ratio, end.rounding), scale, end.spent
    )
    return state._replace(iterations=end.spent * running), end.needed
