"""Problems with no solution, and budgets that do not reach one."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from silva_bench.checks import modes
from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.ode.derivatives import RESTLESS
from silva_bench.checks.ode.instance import EVALUATIONS, InitialValueProblem, adaptive
from silva_bench.checks.summaries import worst
from silva_bench.records import Record
from silva_bench.subjects.modes import CONTINUOUS_ADJOINT
from silva_problems.ode_families import forced_params, singular

# Enough to follow a blow-up until the step underflows.
BUDGET = 1000
# A state at rest crosses the span in this many steps, growing tenfold, and its adjoint needs far more.
STEPS_AT_REST = 24


def _singular(
    context: CheckContext, growth: float = -0.5, last: float = 3.0, y0: float = 1.0
) -> InitialValueProblem:
    return InitialValueProblem(
        context,
        {"q": np.array([-0.5, growth]), "T": np.array([3.0, last])},
        np.array([1.0, y0]),
        equation=singular,
        evaluations=EVALUATIONS,
        max_iter=BUDGET,
    )


@check("blow-up", "ode_solve", modes=adaptive, cross="modes")
def blow_up(context: CheckContext) -> Iterator[Record]:
    """A solution that reaches infinity before the last output is reported as a failure."""
    yield _singular(context, growth=1.0).must_fail("blow-up", _singular(context))


@check("nan", "ode_solve", cross="modes")
def nan(context: CheckContext) -> Iterator[Record]:
    """A start with NaN, and dynamics that turn to NaN on the way, are reported as failures."""
    yield _singular(context, y0=np.nan).must_fail("in the start", _singular(context))
    yield _singular(context, last=1.2).must_fail("on the way", _singular(context))


@check("small-budget", "ode_solve", modes=adaptive, cross="modes", shared=True)
def small_budget(context: CheckContext) -> Iterator[Record]:
    """A budget of two steps gives the states or a clear failure."""
    problem = InitialValueProblem(context, forced_params(RESTLESS))
    yield problem.right_or_loud("max_iter=2", problem, max_iter=2)


@check(
    "adjoint-budget", "ode_solve", modes=modes.both(adaptive, modes.has(CONTINUOUS_ADJOINT)), cross="modes"
)
def adjoint_budget(context: CheckContext) -> Iterator[Record]:
    """A budget that does for the states but not for the adjoint gives the gradient or a clear failure."""
    hard = InitialValueProblem(context, forced_params(10 * RESTLESS * (1 - np.eye(2))), np.zeros(2))
    ordinary = InitialValueProblem(context)

    def gradient(problem: InitialValueProblem, **settings: Any) -> Callable[[], Record]:
        return lambda: worst(problem.judge_gradient("gradient", problem.differentiate(**settings), ["y0"]))

    yield context.right_or_loud("gradient in y0", gradient(hard, max_iter=STEPS_AT_REST), gradient(ordinary))
