"""Every registered DAE and ODE over an uneven grid, against the same tableau in NumPy."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from silva_bench.checks.catalogue import check
from silva_bench.checks.dae.posed import TIMES, Posed, Y, consistent, not_offered
from silva_bench.checks.dae.probes import PARABOLA
from silva_bench.checks.trial import Trial
from silva_bench.records import DTYPES, Record
from silva_problems import OdeProblem
from silva_problems.daes import DaeProblem, as_dae

STEPS = 4
BATCH = 3


def _pose(trial: Trial, problem: DaeProblem) -> Posed:
    ticks = np.cumsum([0, *trial.rng.permutation(np.linspace(0.6, 1.4, STEPS))])
    starts = np.outer([1, *trial.rng.uniform(0.7, 0.95, BATCH - 1)], problem.differential)
    return Posed(trial, problem, *consistent(problem, starts), problem.end * ticks / ticks[-1])


@check("rollout", "dae_rollout", form=DaeProblem, dtypes=DTYPES, cross="cover", slow=True)
def rollout(trial: Trial) -> Iterator[Record]:
    """States on an uneven grid, and their gradient in the start, the times and each parameter."""
    problem = trial.problem
    if missing := not_offered(trial, problem):
        yield from missing
        return
    posed = _pose(trial, problem)
    state, *gradients = posed.judge()
    if problem.solution:
        distance = np.abs(posed.reference.output[:, 0] - problem.solution(posed.inputs[TIMES][1:])).max()
        state = replace(state, details={"tableau": trial.mode.method.name, "discretisation_error": distance})
    yield state
    yield trial.compare("first row", posed.result["differential"][0], posed.inputs[Y], trial.bound(tol=0))
    yield from gradients


@check("ode-rollout", "dae_rollout", form=OdeProblem, slow=True)
def ode_rollout(trial: Trial) -> Iterator[Record]:
    """The states of initial-value problems, which have no algebraic part, on an uneven grid."""
    problem = as_dae(trial.problem)
    posed = _pose(trial, problem)
    yield from not_offered(trial, problem) or posed.judge_value("", posed.evaluate())


@check("rollout-second-derivative", "dae_rollout", optional=True, slow=True)
def rollout_second_derivative(trial: Trial) -> Iterator[Record]:
    """A Hessian-vector product through several steps is right or refused: a loop can lose what a step has."""
    starts = consistent(PARABOLA, [1.0, 0.75])
    yield from Posed(trial, PARABOLA, *starts, np.array([0.0, 0.3, 0.7])).judge_second_derivative()
