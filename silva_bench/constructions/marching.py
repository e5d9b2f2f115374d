"""What passes from one step of a rollout to the next, and the loop over the steps."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from silva_bench.backends import Array, Backend

LONG_ROLLOUT = 1024
"""Up to this many steps, keeping every one for the gradient is cheaper than taking it twice."""


class Carry(NamedTuple):
    y: Array
    z: Array
    y_peak: Array
    z_peak: Array
    failure: Array
    """The status of the step at which a sample was lost: it has no later states."""
    chord_steps: Array


Scan = Callable[[Carry, tuple[Array, ...]], tuple[Carry, Any]]
"""Takes steps with these times, sizes and flags of being wanted. Each output has a leading axis of steps."""


def march(be: Backend, scan: Scan, start: Carry, times: Array, step_sizes: Array) -> Any:
    """The outputs of `scan`. Of a long rollout, reverse mode keeps only the start of each stretch."""
    xp, count = be.xp, len(times)
    if count <= LONG_ROLLOUT:
        return scan(start, (times, step_sizes, be.from_control(np.ones(count, bool), times)))[1]
    length = math.isqrt(count - 1) + 1
    total = -(-count // length) * length
    spare = be.zeros((total - count, 1), times)
    wanted = be.from_control(np.arange(total) < count, times)
    padded = xp.concat([times, spare + times[-1]]), xp.concat([step_sizes, spare]), wanted
    stretches = tuple(array.reshape(-1, length, *array.shape[1:]) for array in padded)
    outputs = be.scan(be.checkpoint(scan), start, stretches)[1]
    return [output.reshape(total, *output.shape[2:])[:count] for output in outputs]
