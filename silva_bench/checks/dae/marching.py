"""Long integrations as a chain of short rollouts, so that a grid of any length needs one compilation."""

from dataclasses import dataclass

import numpy as np

from silva_bench.checks.context import CheckContext
from silva_bench.checks.dae.instance import DaeSteps
from silva_problems.daes import DaeProblem

STEPS_PER_CALL = 4
# Tighter than usual, to leave sixth-order errors visible and to resolve components far below the norm.
TIGHT_TOLERANCE = 1e-13


@dataclass(frozen=True)
class March:
    states: np.ndarray
    """After each step, (steps, n + m)."""
    endpoint_constraint: float
    """The largest violation, recomputed."""
    stage_residual: float | None
    newton_iterations: int | None


def march(context: CheckContext, problem: DaeProblem, times: np.ndarray, tol: float) -> March:
    y, z = np.array([problem.differential]), np.array([problem.algebraic])
    results = []
    for first in range(0, len(times) - 1, STEPS_PER_CALL):
        instance = DaeSteps(context, problem, y, z, times[first : first + STEPS_PER_CALL + 1], tol=tol)
        results.append(instance.solve())
        y, z = results[-1]["differential"][-1], results[-1]["algebraic"][-1]
    states = np.concatenate([result["output"] for result in results])
    return March(
        states[:, 0],
        float(np.abs(instance.violations(times[1:], states)).max(initial=0.0)),
        max((float(np.max(result["residual"])) for result in results if "residual" in result), default=None),
        sum(int(np.sum(result["iterations"])) for result in results) if "iterations" in results[0] else None,
    )
