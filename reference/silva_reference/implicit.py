"""Exact gradients of any NumPy computation that solves equations on its way.

A *model* is a function `model(solve, *inputs)`, where `solve(residual, start)` gives a root. It runs once
with Newton's method. To differentiate it, it is replayed with a complex step in an input, and each solve is
one Newton step from the known root, which is the implicit function theorem.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from silva_reference.complex_step import basis, directional
from silva_reference.fixed_points import NoRootFound

Function = Callable[[np.ndarray], np.ndarray]
Solve = Callable[[Function, np.ndarray], np.ndarray]
Blocks = Mapping[str, np.ndarray]
EPS = np.finfo(float).eps
NEWTON_STEPS = 50
# Below this, a Newton step that does not shrink is rounding error.
SETTLED = 1e-9
DIFFERENCE_STEP = 5e-4
# Shifts and weights of the central difference of fourth order.
STENCIL = ((-2, 1 / 12), (-1, -8 / 12), (1, 8 / 12), (2, -1 / 12))


def jacobian(function: Function, point: np.ndarray) -> np.ndarray:
    """Outputs by inputs, both flattened."""
    columns = [directional(lambda moved: function(*moved), [point], 0, unit) for unit in basis(point)]
    return np.array([np.ravel(column) for column in columns]).T


def newton(residual: Function, start: np.ndarray) -> np.ndarray:
    """Goes on while the steps shrink, so that components far below the norm are resolved too."""
    point, previous = start, np.inf
    for _ in range(NEWTON_STEPS):
        step = np.linalg.solve(jacobian(residual, point), residual(point).ravel())
        point = point - step.reshape(point.shape)
        # The second term lets a root at zero be reached.
        size, scale = np.linalg.norm(step), np.linalg.norm(point) + EPS * np.linalg.norm(start)
        if size <= EPS * scale or previous / 2 <= size <= SETTLED * scale:
            return point
        previous = float(size)
    raise NoRootFound("the reference found no root")


class Solved:
    """A model at real inputs: its `output`, and the derivatives of that."""

    def __init__(self, model: Callable[..., np.ndarray], inputs: Mapping[str, np.ndarray]) -> None:
        self.model = model
        self.inputs = {name: np.asarray(value, float) for name, value in inputs.items()}
        self.roots: list[np.ndarray] = []
        self.inverses: list[np.ndarray] = []
        self.output = model(self._solve, *self.inputs.values())

    def _solve(self, residual: Function, start: np.ndarray) -> np.ndarray:
        self.roots.append(newton(residual, start))
        self.inverses.append(np.linalg.inv(jacobian(residual, self.roots[-1])))
        return self.roots[-1]

    @property
    def condition(self) -> float:
        """The most that a unit residual moves one of the roots."""
        return max((float(np.linalg.norm(inverse, 2)) for inverse in self.inverses), default=1.0)

    def _replay(self, inverses: list[np.ndarray], inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        known = zip(self.roots, inverses, strict=True)

        def solve(residual: Function, start: np.ndarray) -> np.ndarray:
            root, inverse = next(known)
            return root - 1j * (inverse @ residual(root).imag.ravel()).reshape(root.shape)

        return self.model(solve, *inputs.values())

    def gradient(
        self, cotangent: np.ndarray, names: Iterable[str] = (), mistake: Function = np.asarray
    ) -> dict[str, np.ndarray]:
        """Of <cotangent, output>, in `names` or all inputs. `mistake` alters each inverse Jacobian."""
        inverses = [mistake(inverse) for inverse in self.inverses]

        def pairing(name: str, value: np.ndarray) -> np.ndarray:
            return np.sum(cotangent * self._replay(inverses, self.inputs | {name: value}))

        return {
            name: jacobian(partial(pairing, name), self.inputs[name]).reshape(self.inputs[name].shape)
            for name in names or self.inputs
        }

    def tangent(self, direction: Mapping[str, np.ndarray]) -> np.ndarray:
        def along(distance: np.ndarray) -> np.ndarray:
            return self._replay(self.inverses, _moved(self.inputs, distance, direction))

        return jacobian(along, np.zeros(())).reshape(self.output.shape)

    def hessian_product(
        self, cotangent: np.ndarray, direction: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        return difference_of_gradients(
            lambda moved: Solved(self.model, moved).gradient(cotangent), self.inputs, direction
        )


def _moved(inputs: Blocks, distance: Any, direction: Blocks) -> dict[str, np.ndarray]:
    return {name: value + distance * direction[name] for name, value in inputs.items()}


def difference_of_gradients(
    gradient: Callable[[dict[str, np.ndarray]], Blocks], inputs: Blocks, direction: Blocks
) -> dict[str, np.ndarray]:
    """The Hessian times `direction`: about 12 digits for exact gradients and inputs near unit size."""
    product = {name: np.zeros_like(value) for name, value in inputs.items()}
    for shift, weight in STENCIL:
        for name, block in gradient(_moved(inputs, shift * DIFFERENCE_STEP, direction)).items():
            product[name] += weight * block / DIFFERENCE_STEP
    return product
