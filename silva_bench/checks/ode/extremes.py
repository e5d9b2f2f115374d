"""Output times and scales that a test seldom has, and a real program does."""

from collections.abc import Iterator

import numpy as np

from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.ode.instance import TIMES, InitialValueProblem
from silva_bench.checks.summaries import worst
from silva_bench.records import Record
from silva_problems.ode_families import forced_oscillator

# Times in float32 would be 1e-3 apart there.
LATE = 1e4
CROWDED = np.array([0.0, 1e-7, 0.6, 0.6 + 1e-7, 1.3, 1.9])


def _states_and_gradient(problem: InitialValueProblem, label: str, names: list[str]) -> Iterator[Record]:
    states, *derivatives = problem.judge(label, names)
    yield states
    yield worst(derivatives, f"{label}: gradient")


@check("output-times", "ode_solve", cross="modes")
def output_times(context: CheckContext) -> Iterator[Record]:
    """Times that start below zero and cross it, that start at 1e4, and that lie 1e-7 apart."""
    for label, times in (("negative", TIMES - 1.1), ("late", TIMES + LATE), ("crowded", CROWDED)):
        problem = InitialValueProblem(context, times=times)
        # The gradient in the frequency grows with the time, and would dwarf the others.
        yield from _states_and_gradient(problem, label, [name for name in problem.inputs if name != "w"])


@check("scale", "ode_solve", cross="modes")
def scale(context: CheckContext) -> Iterator[Record]:
    """The same problem in other units: states times 1e6, and times by 1e-6 and 1e6."""
    params, y0 = forced_oscillator(context.rng)
    for label, size, duration in (
        ("large states", 1e6, 1.0),
        ("short span", 1.0, 1e-6),
        ("long span", 1.0, 1e6),
    ):
        units = {"A": 1.0, "Q": 1 / size, "c": size, "w": 1.0}
        scaled = {name: value * units[name] / duration for name, value in params.items()}
        problem = InitialValueProblem(context, scaled, size * y0, duration * TIMES)
        problem.units = {name: unit / duration for name, unit in units.items()} | {
            "y0": size,
            "times": duration,
        }
        yield from _states_and_gradient(problem, label, [])
