"""The states and their gradient on ordinary problems, and how the error follows tolerance or step."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from silva_bench.checks import modes
from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.ode.instance import (
    OUTPUTS,
    TOLERANCE,
    Equation,
    InitialValueProblem,
    adaptive,
    fixed_step,
)
from silva_bench.checks.summaries import worst
from silva_bench.frameworks import Array
from silva_bench.records import DTYPES, Record
from silva_bench.subjects.modes import STIFF
from silva_problems import OdeProblem
from silva_problems.ode_families import forced_params, kaps_params

LOOSE, TIGHT = 1e-4, 1e-10
# A method of low order gives up on the tight tolerance, and should do so soon.
TIGHT_BUDGET = 2000
# An explicit method would need forty times the budget.
STIFFNESS = 1e6


@cache
def _with_gain(dynamics: Equation) -> Equation:
    """A registered problem has no parameters, so each rate gets a factor."""

    def equation(xp: Any, params: tuple[Array, ...], t: Array, y: Array) -> Array:
        return params[0] * dynamics(xp, t + xp.zeros_like(y[:1]), y)

    return equation


def _registered(context: CheckContext) -> InitialValueProblem:
    problem: OdeProblem = context.problem
    (start, end), y0 = problem.span, np.array(problem.initial_state, float)
    times = start + (end - start) * OUTPUTS if problem.times is None else np.array(problem.times, float)
    instance = InitialValueProblem(
        context, {"gain": np.ones_like(y0)}, y0, times, equation=_with_gain(problem.dynamics)
    )
    instance.expected_output = problem.solution(instance.times)
    return instance


@check("problems", "ode_solve", form=OdeProblem, dtypes=DTYPES, cross="cover", shared=True)
def problems(context: CheckContext) -> Iterator[Record]:
    """The states at uneven times, their dtype, and their gradient in the start, the times and the rates."""
    instance = _registered(context)
    yield from instance.judge()
    dtype = str(instance.solve()["output"].dtype)
    yield context.holds("dtype", dtype == context.case.dtype, f"the states are {dtype}")


@check("tolerance", "ode_solve", modes=adaptive, cross="modes", shared=True)
def tolerance(context: CheckContext) -> Iterator[Record]:
    """On a time-dependent problem, the error of the states and of their gradient follows the tolerance.

    The tightest one may be reported as out of reach.
    """
    problem = InitialValueProblem(context)
    yield from problem.judge(f"tol={TOLERANCE:g}")
    yield problem.judge_solution(f"tol={LOOSE:g}: states", tol=LOOSE)
    tight = problem.with_settings(tol=TIGHT, max_iter=TIGHT_BUDGET)
    quantity = f"tol={TIGHT:g}: states and gradient"
    yield context.right_or_loud(quantity, lambda: worst(tight.judge(), quantity), problem.judge_solution)


@check("order", "ode_solve", modes=fixed_step, cross="modes")
def order(context: CheckContext) -> Iterator[Record]:
    """On a time-dependent problem, the error of states and gradient falls at the declared order."""
    yield from InitialValueProblem(context).judge()


@check("stiff", "ode_solve", modes=modes.has(STIFF), cross="modes")
def stiff(context: CheckContext) -> Iterator[Record]:
    """Kaps' problem and a forced linear one at stiffness 1e6, with the gradient in start and parameters.

    Fixed steps are held to first order, since stiffness lowers the order of many sound methods.
    """
    linear = forced_params([[-STIFFNESS, STIFFNESS], [1.0, -1.5]], amplitude=[1.0, 0.5])
    for label, params in (("Kaps", kaps_params(STIFFNESS)), ("linear", linear)):
        problem = InitialValueProblem(context, params, np.ones(2))
        problem.order = problem.order and 1
        # The gradient in an output time is the rate there, whose error is the state's times the stiffness.
        yield from problem.judge(label, names=[*params, "y0"])
