"""Recover a DAE's parameters from its trajectory, by gradients through `rollout`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg

from silva_bench.frameworks import Array, arrays_for
from silva_bench.subjects.ours import public_module
from silva_bench.training import optimisers
from silva_bench.training.model import unpack
from silva_bench.training.network import TOLERANCE
from silva_bench.training.optimisers import Vector, Watch
from silva_bench.training.program import on_numpy, with_gradient
from silva_bench.training.settings import Settings
from silva_problems.daes import DaeProblem
from silva_reference.implicit import Solved

TABLEAU = "radau-iia-3"
OBSERVATIONS = 10
# The data come from the independent reference on a finer grid, so the fit does not share their errors.
REFINEMENT = 4
# A parameter is fitted if its own effect on the data is at least this share of the strongest one's.
IDENTIFIABLE = 0.01


class DaeFit:
    """The weights are the logarithms of the unknown parameters over their true values.

    The unknowns are the non-zero parameters that one trajectory can tell apart; the rest stay known.
    """

    def __init__(
        self, problem: DaeProblem, settings: Settings, backend: str, dtype: str, device: str
    ) -> None:
        self.problem, self.settings = problem, settings
        self.arrays = arrays = arrays_for(backend, dtype, device)
        self.layer = public_module(backend).SILVAImplicitDAEStep(
            TABLEAU, tol=TOLERANCE[dtype], on_failure="ignore"
        )
        self.shapes = {name: np.shape(value) for name, value in problem.parameters.items()}
        self.truth = np.concatenate([np.ravel(value) for value in problem.parameters.values()]).astype(float)
        self.start = np.array([problem.differential], float), np.array([problem.algebraic], float)
        self.times = np.linspace(0, problem.end, OBSERVATIONS * REFINEMENT + 1)
        self.reference = np.concatenate([np.hstack(self.start), self._reference(self.times).output[:, 0]])
        self.unknown = self._identifiable()
        self.predict = on_numpy(arrays, partial(self._rollout, self.times))
        self.terms = on_numpy(arrays, lambda weights: {"total": self._misfit(weights)[0]})
        self.misfit = with_gradient(arrays, self._misfit)

    def _reference(self, times: np.ndarray) -> Solved:
        method = self.problem.equations.reference(TABLEAU)

        def model(solve: Any, flat: np.ndarray) -> np.ndarray:
            return method.rollout(solve, *self.start, times, *unpack(flat, self.shapes).values())

        return Solved(model, {"parameters": self.truth})

    def _identifiable(self) -> np.ndarray:
        observed, candidates = self._reference(self.times[::REFINEMENT]), np.flatnonzero(self.truth)
        effects = [
            observed.tangent({"parameters": change}).ravel() for change in np.diag(self.truth)[candidates]
        ]
        triangle, order = scipy.linalg.qr(np.transpose(effects), mode="r", pivoting=True)
        own = np.abs(np.diag(triangle))
        return np.sort(candidates[order[: np.sum(own >= IDENTIFIABLE * own[0])]])

    def draw(self, rng: np.random.Generator) -> Vector:
        """Each unknown starts between 0.7 and 1.4 times its true value."""
        return rng.uniform(-0.35, 0.35, len(self.unknown))

    def optimiser(self, start: Vector, rng: np.random.Generator) -> Callable[[Watch], Vector]:
        self.misfit(start)
        return partial(optimisers.bfgs, self.misfit, start, self.settings.steps)

    def recovery(self, start: Vector, weights: Vector) -> dict[str, Any]:
        names = [
            f"{name}{list(index) if index else ''}"
            for name, shape in self.shapes.items()
            for index in np.ndindex(shape)
        ]
        recovered = {
            names[index]: {"true": true, "start": true * np.exp(first), "fitted": true * np.exp(last)}
            for index, true, first, last in zip(
                self.unknown, self.truth[self.unknown], start, weights, strict=True
            )
        }
        return {"recovered": recovered, "parameter_error": float(np.abs(np.expm1(weights)).max())}

    def _rollout(self, times: np.ndarray, weights: Array) -> Array:
        xp, native, equations = self.arrays.xp, self.arrays.native, self.problem.equations
        flat = native(self.truth) * xp.exp(weights @ native(np.eye(len(self.truth))[self.unknown]))
        params = tuple(unpack(flat, self.shapes).values())
        dynamics, constraint = (
            field and partial(field, xp, params) for field in (equations.dynamics, equations.constraint)
        )
        y0, z0 = native(self.start)
        path = self.layer.rollout(
            y0, z0 if constraint else None, native(times), dynamics, constraint, time_dependent=True
        )
        states = xp.concat([path.differential, path.algebraic], axis=-1)[:, 0]
        return xp.where(xp.all(path.converged), states, np.nan)

    def _misfit(self, weights: Array) -> tuple[Array, Array]:
        observed = self.arrays.native(self.reference[::REFINEMENT])
        misfit = (
            self.arrays.xp.sum((self._rollout(self.times[::REFINEMENT], weights) - observed) ** 2)
            / OBSERVATIONS
        )
        return misfit, misfit
