"""The example problems that come with the layers, whose solutions users score their models against."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.failures import Returned
from silva_bench.frameworks import Array, Arrays
from silva_bench.records import Record


def _program(arrays: Arrays, function: Any, y: Array, z: Array) -> Any:
    return function(y, z)


@check("example-problems", "example_problems", costly=True)
def example_problems(context: CheckContext) -> Iterator[Record]:
    """The linear ODE and DAE have their documented grids, equations and solution exp(-t/2)."""
    y, z = context.rng.normal(size=(2, 3, 1))
    result = Returned(context.run(_program, y, z))
    ode_times, dae_times = np.linspace(0, 2, 21)[:, None], np.linspace(0, 1, 11)
    decay = np.exp(-dae_times / 2)[:, None]
    for name, expected in {
        "ode_times": ode_times,
        "target": np.exp(-ode_times / 2),
        "initial_state": np.ones((1, 1)),
        "ode_dynamics": -y / 2,
        "dae_times": dae_times,
        "differential": decay,
        "algebraic": decay / 2,
        "dae_dynamics": z - y,
        "constraint": z - y / 2,
    }.items():
        yield context.compare(name, result[name], expected, context.bound(tol=0))
