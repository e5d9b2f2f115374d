"""A transition that normalises its times by statistics of the batch."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.instance import Instance
from silva_bench.checks.physics import calling
from silva_bench.frameworks import Array
from silva_bench.records import Record
from silva_problems.trajectories import whole_state

END = 2.0


def _by_batch(xp: Any, params: tuple[Array, ...], z: Array, t: Array) -> Array:
    return z / 2 + params[0] * (t - xp.min(t)) / (xp.max(t) - xp.min(t) + 1e-300)


def _by_constant(xp: Any, params: tuple[Array, ...], z: Array, t: Array) -> Array:
    return z / 2 + params[0] * t / END


def _at_rest(xp: Any, t: Array, y: Array) -> Array:
    return 0 * y


@check("normalised-times", "physics_loss", subjects=lambda subject: bool(subject.default_tol), cross="first")
def normalised_times(context: CheckContext) -> Iterator[Record]:
    """Min-max normalised times give the prediction's own slope or a refusal, never a slope of zero."""
    gain, points = context.rng.uniform(1, 2, 1), calling.collocation(np.linspace(0, END, 5), 1, 0, [0])

    def judge(transition: Any) -> Record:
        equations = {"transition": transition, "readout": whole_state, "dynamics": _at_rest}
        result = Instance(context, calling.call_loss, None, {"gain": gain}, points, **equations).solve()
        return context.compare("slope", result["time_derivative"][2], 2 * gain / END, context.bound(2, 1))

    yield context.right_or_loud("slope", lambda: judge(_by_batch), lambda: judge(_by_constant))
