"""The trained model as a physics-informed equilibrium of one backend."""

from typing import Any, NamedTuple

import numpy as np

from silva_bench.frameworks import Array, Arrays
from silva_bench.subjects.ours import public_module
from silva_bench.training.model import Model
from silva_bench.training.program import on_numpy

# Far below the errors that training reaches, so that the solves do not limit it.
TOLERANCE = {"float64": 1e-13, "float32": 1e-6}
MAX_ITER = 300
# A fixed number of plain steps cannot promise that, only that they have all but arrived.
UNROLLED = {"max_iter": 100, "tol": 1e-6}
# A trained map contracts slowly, so up to this width factoring beats iterating to so tight a tolerance.
DENSE_WIDTH = 10


class Trace(NamedTuple):
    """One row for each time, which is NaN if a solve failed there."""

    output: np.ndarray
    output_rate: np.ndarray
    state: np.ndarray
    state_rate: np.ndarray


class Network:
    """Use it inside `arrays.scope`."""

    def __init__(self, model: Model, backend: str, arrays: Arrays, backward: str = "implicit") -> None:
        self.model, self.arrays, self.api = model, arrays, public_module(backend)
        self.tol = TOLERANCE[arrays.dtype]
        budget = UNROLLED if backward == "unrolled" else {"max_iter": MAX_ITER, "tol": self.tol}
        solver = "dense" if model.width <= DENSE_WIDTH else "auto"
        self.config = self.api.SolverConfig(
            backward_mode=backward, backward_solver=solver, on_failure="ignore", **budget
        )
        self._trace = on_numpy(arrays, self.values_and_rates)

    def layer(self, weights: Array) -> Any:
        return self.api.SILVAPhysicsInformedEquilibrium(
            self.model.width,
            self.model.outputs,
            derivative_tol=self.tol,
            dense_derivative_threshold=DENSE_WIDTH,
            config=self.config,
            **self.model.functions(self.arrays.xp, weights),
        )

    def values_and_rates(self, weights: Array, times: Array) -> tuple[tuple[Array, ...], Array]:
        """The fields of a `Trace`, and in which rows both solves converged."""
        layer = self.layer(weights)
        result = layer(times, return_result=True)
        rate = layer.implicit_time_derivative(times, result.state, return_result=True)
        values = result.output, rate.output, result.state, rate.state
        return values, result.solver_result.converged & rate.converged

    def trace(self, weights: np.ndarray, times: np.ndarray) -> Trace:
        values, converged = self._trace(weights, times[:, None])
        return Trace(*(np.where(converged[:, None], each, np.nan) for each in values))
