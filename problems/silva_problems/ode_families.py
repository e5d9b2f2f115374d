"""ODEs with parameters, as `equation(xp, params, t, y)` for one vector.

One equation with different arrays is many problems, which a compiling subject runs as one program.
"""

import numpy as np

from silva_problems.registry import Array, Namespace

Params = dict[str, np.ndarray]


def forced(xp: Namespace, params: tuple[Array, ...], t: Array, y: Array) -> Array:
    """y' = Ay + Qy^2 + c cos(wt), with y squared entry by entry."""
    linear, quadratic, amplitude, frequency = params
    return linear @ y + quadratic @ (y * y) + amplitude * xp.cos(frequency * t)


def forced_params(linear: Array, quadratic: Array = 0.0, amplitude: Array = 0.0) -> Params:
    """The parameters of `forced` for two states, by their names."""
    return {
        "A": linear + np.zeros((2, 2)),
        "Q": quadratic + np.zeros((2, 2)),
        "c": amplitude + np.zeros(2),
        "w": np.array([2.0]),
    }


def forced_oscillator(rng: np.random.Generator) -> tuple[Params, np.ndarray]:
    """Parameters and a start for `forced`: a lightly damped, slightly nonlinear oscillator."""

    def near(values: Array) -> np.ndarray:
        return values + rng.uniform(-0.1, 0.1, np.shape(values))

    params = forced_params(near([[-0.4, 1.5], [-1.2, -0.2]]), near(np.zeros((2, 2))), near([0.5, -0.7]))
    return params, near([1.0, -0.5])


def kaps_params(stiffness: float) -> Params:
    """Kaps' problem as `forced`. From (1, 1) its solution is (exp(-2t), exp(-t)) at any stiffness."""
    return forced_params([[-2 - stiffness, 0.0], [1.0, -1.0]], [[0.0, stiffness], [0.0, -1.0]])


def singular(xp: Namespace, params: tuple[Array, ...], t: Array, y: Array) -> Array:
    """y' = qy^2 + sqrt(T - t): it blows up if q is large, and is NaN after T."""
    growth, last = params
    return growth * y * y + xp.sqrt(last - t)


def swaying(xp: Namespace, params: tuple[Array, ...], t: Array, y: Array) -> Array:
    """y' = a cos(2t) cos(y), at any width. It is periodic, so the steps are in proportion to the span."""
    return params[0] * xp.cos(2 * t) * xp.cos(y)
