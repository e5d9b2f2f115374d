"""Published stiff problems with no grid: how the error follows the tolerance, and how many steps it takes."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.instance import Blocks, Instance, Result
from silva_bench.checks.ode.instance import LOCAL_ERRORS
from silva_bench.checks.ode.models import over, usual, with_states
from silva_bench.frameworks import Array
from silva_bench.records import Record
from silva_problems.dae_published import PublishedProblem
from silva_problems.daes import Equations
from silva_problems.registry import numpy_namespace
from silva_reference.odes import radau_steps
from silva_reference.published import ACCURACY

COMPARED_AT = 1e-6
MOST_STEPS = 1.5
"""Times those of SciPy's Radau, which is the same method."""
BUDGET = 2**16


def _call(
    xp: Any, function: Any, inputs: Blocks, fixed: tuple, *, equations: Equations, **settings: Any
) -> tuple[Array, Result]:
    *params, y0, z0, times = inputs.values()
    fields = over(xp, equations.dynamics, equations.constraint)
    return with_states(
        xp, function(*fields, tuple(params), y0, z0 if equations.constraint else None, times, **settings)
    )


def _judge(context: CheckContext, tolerances: list[float]) -> Iterator[Record]:
    """`atol` is the tolerance times the smallest end value, so each entry is held to its own size."""
    problem: PublishedProblem = context.problem
    dae, span, smallest = problem.dae, problem.times[[0, -1]], np.abs(problem.end_values).min()
    inputs = {**dae.parameters, "y0": [dae.differential], "z0": [dae.algebraic], "times": span}
    instance = Instance(context, _call, None, inputs, equations=dae.equations, max_iter=BUDGET)
    for tol in tolerances:
        result = instance.solve(tol=tol, atol=float(tol * smallest))
        error = np.abs(result["output"][-1, 0] / problem.end_values - 1).max()
        bound = context.bound(tol=LOCAL_ERRORS * tol) + ACCURACY[problem.name]
        yield context.at_most(f"tol={tol:g}: end values", error, bound, f"an entry is off by {error:.2g}")
        if tol == COMPARED_AT and "accepted_steps" in result:
            given = numpy_namespace(), tuple(dae.parameters.values())
            dynamics, constraint = dae.equations.dynamics, dae.equations.constraint
            fields = partial(dynamics, *given), constraint and partial(constraint, *given)
            theirs = radau_steps(*fields, dae.differential, dae.algebraic, span, tol, tol * smallest)
            tried = int(result["accepted_steps"][0] + result["rejected_steps"][0])
            yield context.at_most(
                "steps", tried, MOST_STEPS * theirs, f"{tried} steps against SciPy's {theirs}"
            )


SHARED: dict[str, Any] = {"form": PublishedProblem, "options": ("atol",), "modes": usual}


@check("published", "dae_solve", problems=("akzo-nobel", "hires", "rober"), shared=True, **SHARED)
def published(context: CheckContext) -> Iterator[Record]:
    """Akzo Nobel, HIRES and ROBER meet their published values at 1e-6, in at most 1.5 times SciPy's steps."""
    yield from _judge(context, [COMPARED_AT])


@check("published-sweep", "dae_solve", thorough="only", **SHARED)
def published_sweep(context: CheckContext) -> Iterator[Record]:
    """On those and the power network, the error follows the tolerance from 1e-4 to the values' accuracy."""
    accuracy = ACCURACY[context.problem.name]
    yield from _judge(context, [tol for tol in (1e-4, 1e-6, 1e-8, 1e-10, 1e-12) if tol >= accuracy / 10])
