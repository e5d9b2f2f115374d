"""How far a model is from the solution, estimated from the equation alone."""

import numpy as np

from silva_bench.frameworks import Array, Arrays
from silva_bench.training.program import on_numpy
from silva_problems import OdeProblem


class Equation:
    """An initial-value problem's dynamics on one backend, with their Jacobian in the state."""

    def __init__(self, problem: OdeProblem, arrays: Arrays) -> None:
        self.problem, self.arrays = problem, arrays
        self.start = np.array(problem.initial_state, float)
        self.linearised = on_numpy(arrays, self._linearised)

    def _linearised(self, times: Array, states: Array) -> tuple[Array, Array]:
        """Each component gets a copy of the batch, so that one backward pass gives all rows."""
        xp, (points, size) = self.arrays.xp, states.shape

        def rates(copies: Array) -> tuple[Array, Array]:
            values = self.problem.dynamics(xp, xp.tile(times[:, None], (size, 1)), copies)
            # The zero term gives dynamics that ignore the state a gradient too.
            return values + 0 * copies, values[:points]

        component = self.arrays.native(np.repeat(np.eye(size), points, axis=0))
        values, (rows,) = self.arrays.pullback(rates, (xp.tile(states, (size, 1)),), component)
        return values, xp.permute_dims(xp.reshape(rows, (size, points, size)), (1, 0, 2))

    def error(
        self, times: np.ndarray, states: np.ndarray, rates: np.ndarray, start: np.ndarray
    ) -> np.ndarray:
        """The distance of `states` from the solution through `start`, to first order in their residual r.

        It solves e' = J e + r by backward Euler. A small residual alone would not do: an unstable
        equation amplifies it, and a stiff one damps it.
        """
        values, jacobians = self.linearised(times, states)
        residuals, steps = rates - values, np.diff(times)
        if not (np.isfinite(residuals).all() and np.isfinite(jacobians).all()):
            return np.full_like(states, np.inf)
        inverses = np.linalg.pinv(np.eye(len(start)) - steps[:, None, None] * jacobians[1:])
        errors = [states[0] - start]
        for step, inverse, residual in zip(steps, inverses, residuals[1:], strict=True):
            errors.append(inverse @ (errors[-1] + step * residual))
        return np.nan_to_num(np.abs(errors), nan=np.inf, posinf=np.inf)
