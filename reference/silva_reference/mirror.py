"""The fixed point of the Burg mirror step with the regulariser's gradient r(x) = weight * x."""

import numpy as np

from silva_reference.implicit import Solve


def equilibrium(
    solve: Solve,
    operator: np.ndarray,
    observation: np.ndarray,
    weight: np.ndarray,
    near: np.ndarray,
    step_size: float,
) -> np.ndarray:
    """The root next to `near`, row by row. The residual is x - step(x), so its conditioning is the map's."""

    def row(counts: np.ndarray, start: np.ndarray) -> np.ndarray:
        def residual(x: np.ndarray) -> np.ndarray:
            slope = operator.T @ (1 - counts / (operator @ x)) + weight * x
            return x - x / (1 + step_size * x * slope)

        return solve(residual, start)

    return np.array([row(*pair) for pair in zip(observation, near, strict=True)])
