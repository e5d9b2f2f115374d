"""Implicit Runge-Kutta steps for y' = f(params, t, y, z), 0 = g(params, t, y, z)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from silva_reference.implicit import Solve
from silva_reference.tableaux import Tableau

Field = Callable[..., np.ndarray]


@dataclass(frozen=True)
class RungeKutta:
    """`step` and `rollout` are models for `implicit.Solved`; their states are y and z side by side."""

    dynamics: Field
    constraint: Field
    tableau: Tableau
    batched: bool = False
    """Whether the fields take all samples at once, which are then solved as one system."""

    def step(
        self, solve: Solve, y: np.ndarray, z: np.ndarray, time: float, step_size: float, *params: np.ndarray
    ) -> np.ndarray:
        if self.batched:
            return self._advance(solve, y, z, time, step_size, params)
        rows = zip(y, z, strict=True)
        return np.array([self._advance(solve, *row, time, step_size, params) for row in rows])

    def rollout(
        self, solve: Solve, y: np.ndarray, z: np.ndarray, times: np.ndarray, *params: np.ndarray
    ) -> np.ndarray:
        """The states after each step."""
        states = []
        for start, end in zip(times[:-1], times[1:], strict=True):
            states.append(self.step(solve, y, z, start, end - start, *params))
            y, z = np.split(states[-1], [y.shape[-1]], axis=-1)
        return np.array(states)

    def equations(
        self, y: np.ndarray, time: float, step_size: float, params: Sequence[np.ndarray], stages: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The residual at `stages` (s, ..., n + m), and the y that they lead to."""
        a, b, c = self.tableau.a, self.tableau.b, self.tableau.c
        ys, zs = stages[..., : y.shape[-1]], stages[..., y.shape[-1] :]
        points = list(zip(time + c * step_size, ys, zs, strict=True))
        increments = step_size * np.array([self.dynamics(params, *point) for point in points])
        violations = np.array([self.constraint(params, *point) for point in points])
        # Where the last stage is the endpoint, summing the increments would only amplify rounding errors.
        end = ys[-1] if np.array_equal(a[-1], b) else y + (increments.T @ b).T
        return np.concatenate([ys - y - (increments.T @ a.T).T, violations], axis=-1), end

    def _advance(
        self,
        solve: Solve,
        y: np.ndarray,
        z: np.ndarray,
        time: float,
        step_size: float,
        params: Sequence[np.ndarray],
    ) -> np.ndarray:
        state = np.concatenate([y, z], axis=-1)
        start = np.array([state] * len(self.tableau.b))

        def evaluate(unknowns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            stages, end_z = (
                unknowns[: start.size].reshape(start.shape),
                unknowns[start.size :].reshape(z.shape),
            )
            residual, end_y = self.equations(y, time, step_size, params, stages)
            violation = self.constraint(params, time + step_size, end_y, end_z)
            return np.append(residual, violation), np.concatenate([end_y, end_z], axis=-1)

        return evaluate(solve(lambda unknowns: evaluate(unknowns)[0], np.append(start, z)))[1]
