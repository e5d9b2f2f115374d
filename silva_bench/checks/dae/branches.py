"""Of the roots of a step's equations, the one that continues from a step of size zero."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.dae.instance import DaeSteps, Y, one_step
from silva_bench.checks.dae.probes import DECAY, PARABOLA
from silva_bench.records import Record
from silva_bench.subjects.modes import PRINCIPAL_ROOT
from silva_problems.daes import CIRCLE, DaeProblem, Equations, scalar_dae
from silva_reference.implicit import newton

DECLARED: dict[str, Any] = {"modes": lambda mode: PRINCIPAL_ROOT in mode.traits, "slow": True}
LOGISTIC = scalar_dae("y' = z, z = y(1 - y)", {"z": 1}, {"z": 1, "y": -1, "y^2": 1}, 0.01, 0.0099)
# z folds back at y = -2/3, and its other outer branch starts there at z = -2.
FOLDED = DaeProblem(
    name="y' = -1, y = z^3/3 - z",
    equations=Equations(lambda xp, p, t, y, z: 0 * y - 1, lambda xp, p, t, y, z: y - z**3 / 3 + z),
    differential=(2 / 3,),
    algebraic=(2.0,),
)
HOMOTOPY_POINTS = 100


def _continued(instance: DaeSteps, y: np.ndarray, z: np.ndarray, step_size: float) -> np.ndarray:
    """The new y, by growing the step in small parts."""
    params = [instance.inputs[name] for name in instance.parameters]
    stages = np.array([np.r_[y, z]] * len(instance.method.tableau.b))
    for size in np.linspace(0, step_size, HOMOTOPY_POINTS):

        def equations(flat: np.ndarray, size: float = size, shape: tuple = stages.shape) -> np.ndarray:
            return instance.method.equations(y, 0.0, size, params, flat.reshape(shape))[0].ravel()

        stages = newton(equations, stages.ravel()).reshape(stages.shape)
    return instance.method.equations(y, 0.0, step_size, params, stages)[1]


@check("branch", "dae_step", cross="modes", **DECLARED)
def branch(context: CheckContext) -> Iterator[Record]:
    """Logistic growth that is too fast for the step ends on the root that continues from h = 0."""
    instance = one_step(context, LOGISTIC, 3.0, y=[0.01, 0.05])
    expected = np.array([_continued(instance, y, y * (1 - y), 3.0) for y in instance.inputs[Y]])
    yield context.compare("state", instance.solve()["differential"], expected, instance.bound(), by_row=True)


@check("small-increment", "dae_step", cross="modes", **DECLARED)
def small_increment(context: CheckContext) -> Iterator[Record]:
    """An increment far below the tolerance is still taken, so that a slow state moves."""
    step_size = context.tol / 20
    instance = one_step(context, DECAY, step_size)
    y = instance.inputs[Y]
    yield context.compare("increment", instance.solve()["differential"] - y, -step_size * y, 0.1, by_row=True)


@check("impasse", "dae_step", costly=True, **DECLARED)
def impasse(context: CheckContext) -> Iterator[Record]:
    """A step across a fold of the constraint fails, and does not land on the branch beyond it."""
    yield one_step(context, FOLDED, 12.0).must_fail("past the fold", one_step(context, FOLDED, 0.1))


@check("fold", "dae_rollout", **DECLARED)
def fold(context: CheckContext) -> Iterator[Record]:
    """A rollout that runs into a fold of the constraint follows the solution through, or fails."""

    def over(problem: DaeProblem, *times: float) -> DaeSteps:
        return DaeSteps(context, problem, [problem.differential], [problem.algebraic], np.array(times))

    ordinary = over(PARABOLA, 0, 0.1, 0.2, 0.4, 0.6)

    def falls_again() -> Record:
        y = over(CIRCLE, 0, 1.5, 1.8, 2.4, 3.0).solve()["differential"][-1, 0, 0]
        return context.at_most("y at t = 3", float(y), 0.5, "it sticks at the fold, where sin t turns back")

    yield context.right_or_loud("y at t = 3", falls_again, ordinary.judge_solution)
