"""An equilibrium layer under a squared-error loss."""

import inspect
import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from silva_bench.checks.bounds import convention_slack
from silva_bench.frameworks import Array
from silva_bench.measuring.workloads.base import (
    MAX_ITER,
    Named,
    Params,
    Solve,
    Workload,
    solution_of,
    squared_error,
)
from silva_problems import FixedPointProblem
from silva_problems.cells import Cell
from silva_problems.registry import Namespace, numpy_namespace

SEEN_REDUCTION = 1e-6


def sizes_taken(problem: FixedPointProblem) -> list[str]:
    """Which of the keywords `width` and `batch` its `draw` has."""
    return [size for size in ("width", "batch") if size in inspect.signature(problem.draw).parameters]


@dataclass(frozen=True)
class Equilibrium(Workload):
    function = "fixed_point"
    form = FixedPointProblem

    @property
    def condition(self) -> float:
        return 1 / (1 - self.contraction) if isinstance(self.equations, Cell) else self.reference.condition

    @property
    def slack(self) -> float:
        return (
            super().slack if isinstance(self.equations, Cell) else convention_slack(self.reference.roots[0])
        )

    @cached_property
    def contraction(self) -> float:
        """By how much plain iteration shrinks the error in a step: as declared, or as seen; 1 if it fails."""
        if isinstance(self.equations, Cell):
            return self.equations.contraction
        (params, inputs), root = self.data, self.reference.roots[0]
        z = inputs["start"]
        with np.errstate(all="ignore"):
            for steps in range(1, MAX_ITER):
                z = self.equations.transition(numpy_namespace(), params, z)
                if np.linalg.norm(z - root) <= SEEN_REDUCTION * np.linalg.norm(inputs["start"] - root):
                    return SEEN_REDUCTION ** (1 / steps)
        return 1.0

    def ample_iterations(self, tol: float) -> int:
        """Enough for plain iteration. A rate that was only seen is a mean, and one row may be far slower."""
        if self.contraction == 1:
            return 4 * MAX_ITER
        spare = 1.2 if isinstance(self.equations, Cell) else 3
        return 5 + math.ceil(spare * math.log(tol) / math.log(self.contraction))

    def draw(self, rng: np.random.Generator) -> tuple[Named, Named]:
        sizes = {size: getattr(self, size) for size in sizes_taken(self.equations)}
        params, start = self.equations.draw(rng, **sizes)
        params = {name: np.asarray(value, float) for name, value in params.items()}
        return params, {"start": np.asarray(start, float), "target": rng.normal(size=np.shape(start))}

    def transition(self, xp: Namespace, params: Params, inputs: Named) -> Array:
        """One bare evaluation."""
        return self.equations.transition(xp, params, inputs["start"])

    def loss(self, xp: Namespace, solve: Solve, params: Params, inputs: Named) -> Array:
        returned = solve(partial(self.equations.transition, xp), params, inputs["start"])
        return squared_error(solution_of(returned), inputs)
