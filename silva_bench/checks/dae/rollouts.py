"""Every registered DAE and ODE over an uneven grid, against the same tableau in NumPy."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.dae.instance import TIMES, DaeSteps, Y, consistent, not_offered
from silva_bench.checks.dae.probes import PARABOLA
from silva_bench.records import DTYPES, Record
from silva_problems import OdeProblem
from silva_problems.daes import DaeProblem, as_dae

STEPS = 4
BATCH = 3


def _on_grid(context: CheckContext, problem: DaeProblem) -> DaeSteps:
    ticks = np.cumsum([0, *context.rng.permutation(np.linspace(0.6, 1.4, STEPS))])
    starts = np.outer([1, *context.rng.uniform(0.7, 0.95, BATCH - 1)], problem.differential)
    return DaeSteps(context, problem, *consistent(problem, starts), problem.end * ticks / ticks[-1])


@check("rollout", "dae_rollout", form=DaeProblem, dtypes=DTYPES, cross="cover", slow=True)
def rollout(context: CheckContext) -> Iterator[Record]:
    """States on an uneven grid, and their gradient in the start, the times and each parameter."""
    problem = context.problem
    if missing := not_offered(context, problem):
        yield from missing
        return
    instance = _on_grid(context, problem)
    state, *gradients = instance.judge()
    if problem.solution:
        distance = np.abs(
            instance.reference.output[:, 0] - problem.solution(instance.inputs[TIMES][1:])
        ).max()
        state = replace(
            state, details={"tableau": context.mode.method.name, "discretisation_error": distance}
        )
    yield state
    yield context.compare(
        "first row", instance.result["differential"][0], instance.inputs[Y], context.bound(tol=0)
    )
    yield from gradients


@check("ode-rollout", "dae_rollout", form=OdeProblem, slow=True)
def ode_rollout(context: CheckContext) -> Iterator[Record]:
    """The states of initial-value problems, which have no algebraic part, on an uneven grid."""
    problem = as_dae(context.problem)
    instance = _on_grid(context, problem)
    yield from not_offered(context, problem) or [instance.judge_value("state", instance.solve())]


@check("rollout-second-derivative", "dae_rollout", optional=True, slow=True)
def rollout_second_derivative(context: CheckContext) -> Iterator[Record]:
    """A Hessian-vector product through several steps is right or refused: a loop can lose what a step has."""
    starts = consistent(PARABOLA, [1.0, 0.75])
    yield from DaeSteps(context, PARABOLA, *starts, np.array([0.0, 0.3, 0.7])).judge_second_derivative()
