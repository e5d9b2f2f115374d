"""Memory against the number of steps."""

from collections.abc import Iterator

import numpy as np

from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.growth import LOOSE, memory_growth
from silva_bench.checks.ode.instance import OUTPUTS, InitialValueProblem, adaptive, reverse_mode
from silva_bench.frameworks.meters import Call
from silva_bench.records import Record
from silva_bench.subjects.modes import SUBLINEAR_MEMORY
from silva_problems.ode_families import swaying

GROWTH = 16
WIDTH = 128
SPAN, BUDGET = 4.0, 256


def _gradient(context: CheckContext, factor: int) -> Call:
    """A compiled solver sets memory aside for its budget, so that grows with the steps."""
    settings = {"tol": LOOSE} if adaptive(context.mode) else {"substeps": 2 * factor}
    problem = InitialValueProblem(
        context,
        {"a": np.linspace(0.5, 1.0, WIDTH)},
        np.linspace(-1.0, 1.0, WIDTH),
        factor * SPAN * OUTPUTS,
        equation=swaying,
        in_times=False,
        max_iter=factor * BUDGET,
        **settings,
    )
    return problem.differentiate


@check("memory-steps", "ode_solve", modes=reverse_mode, cross="modes", shared=True)
def memory_steps(context: CheckContext) -> Iterator[Record]:
    """Peak memory of states and gradient grows at most as the steps, or as their square root if declared."""
    # `memory_growth` allows half a power more, and a square root is to be told from a line.
    power = 0.25 if SUBLINEAR_MEMORY in context.mode.traits else 1
    few, many = _gradient(context, 1), _gradient(context, GROWTH)
    yield memory_growth(context, f"{GROWTH} times the steps", few, many, GROWTH, power)
