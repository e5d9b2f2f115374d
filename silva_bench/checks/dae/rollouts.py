"""Every registered DAE and ODE over an uneven grid, against the same tableau in NumPy."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.dae.instance import TIMES, DaeSteps, Y, consistent
from silva_bench.checks.dae.probes import PARABOLA
from silva_bench.checks.failures import SubjectError
from silva_bench.records import DTYPES, Record, Verdict
from silva_problems import OdeProblem
from silva_problems.daes import DaeProblem, as_dae
from silva_reference.fixed_points import NoRootFound
from silva_reference.implicit import SETTLED, jacobian, newton

STEPS = 4
BATCH = 3


def _on_grid(context: CheckContext, problem: DaeProblem) -> DaeSteps:
    ticks = np.cumsum([0, *context.rng.permutation(np.linspace(0.6, 1.4, STEPS))])
    starts = np.outer([1, *context.rng.uniform(0.7, 0.95, BATCH - 1)], problem.differential)
    times = np.array(problem.times, float) if problem.times else problem.end * ticks / ticks[-1]
    return DaeSteps(context, problem, *consistent(problem, starts), times)


def _contracting_newton(residual: Callable[[np.ndarray], np.ndarray], start: np.ndarray) -> np.ndarray:
    """Newton's method, provided that each step is shorter than the last, as it is near a root."""
    root = newton(residual, start)
    point, previous = start, np.inf
    while np.linalg.norm(point - root) > SETTLED * (np.linalg.norm(root) + np.linalg.norm(start)):
        step = np.linalg.solve(jacobian(residual, point), residual(point))
        if not np.linalg.norm(step) < previous:
            raise NoRootFound(
                "its Newton steps grew on the way, so the steps may be too long for one clear root"
            )
        point, previous = point - step, float(np.linalg.norm(step))
    return root


def _if_the_root_is_clear(instance: DaeSteps, judge: Callable[[], Iterable[Record]]) -> list[Record]:
    """Long steps give the stage equations several roots. Missing one that was found by luck is no fault."""
    instance.bound()
    require_clear_root = partial(instance.model, _contracting_newton, *instance.inputs.values())
    try:
        records = list(judge())
    except SubjectError:
        require_clear_root()
        raise
    if records[0].verdict == Verdict.FAIL:
        require_clear_root()
    return records


@check("rollout", "dae_rollout", form=DaeProblem, dtypes=DTYPES, cross="cover", slow=True)
def rollout(context: CheckContext) -> Iterator[Record]:
    """States on an uneven grid or the problem's own; their gradient in the start, times and parameters."""
    problem = context.problem
    instance = _on_grid(context, problem)
    state, *gradients = _if_the_root_is_clear(instance, instance.judge)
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
    yield from _if_the_root_is_clear(instance, lambda: [instance.judge_solution("state")])


@check("rollout-second-derivative", "dae_rollout", optional=True, slow=True)
def rollout_second_derivative(context: CheckContext) -> Iterator[Record]:
    """A Hessian-vector product through several steps is right or refused: a loop can lose what a step has."""
    starts = consistent(PARABOLA, [1.0, 0.75])
    yield from DaeSteps(context, PARABOLA, *starts, np.array([0.0, 0.3, 0.7])).judge_second_derivative()
