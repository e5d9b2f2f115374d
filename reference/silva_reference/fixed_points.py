"""Roots of z = f(params, z) with independent rows, and the gradient that each backward policy defines."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from silva_reference import complex_step
from silva_reference.complex_step import Inputs

Transition = Callable[[Inputs, np.ndarray], np.ndarray]
NEWTON_STEPS = 60
HALVINGS = 30


class NoRootFound(Exception):
    """The reference cannot decide."""


def row_jacobians(f: Transition, params: Inputs, z: np.ndarray) -> np.ndarray:
    """df/dz for each row, (batch, n, n)."""
    columns = [
        complex_step.directional(lambda at: f(params, at[0]), [z], 0, unit) for unit in np.eye(z.shape[-1])
    ]
    return np.stack(columns, axis=-1)


def solve_rows(matrices: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.linalg.solve(matrices, rows[..., None])[..., 0]


def find_root(f: Transition, params: Inputs, z: np.ndarray) -> np.ndarray:
    """Newton's method with backtracking, to rounding."""

    def size(rows: np.ndarray) -> np.ndarray:
        return np.linalg.norm(rows, axis=-1, keepdims=True)

    for _ in range(NEWTON_STEPS):
        residual = f(params, z) - z
        try:
            step = solve_rows(np.eye(z.shape[-1]) - row_jacobians(f, params, z), residual)
        except np.linalg.LinAlgError as error:
            raise NoRootFound("the reference met a singular Jacobian") from error
        unsolved = ~(size(residual) <= 1e-13 * size(z))
        if not unsolved.any():
            return z + step
        for _ in range(HALVINGS):
            worse = unsolved & ~(size(f(params, z + step) - z - step) < size(residual))
            if not worse.any():
                break
            step = np.where(worse, step / 2, step)
        z = z + step
    raise NoRootFound("the reference found no root from this start")


class Equilibrium:
    """A root with its linearisation. Adjoints and cotangents are (batch, n), like `z`."""

    def __init__(self, f: Transition, params: Inputs, start: np.ndarray) -> None:
        self.f, self.params = f, params
        self.z = find_root(f, params, start)
        self.jacobian = row_jacobians(f, params, self.z)
        self.inverse = np.linalg.inv(np.eye(start.shape[-1]) - self.jacobian)
        self.condition = float(np.linalg.norm(self.inverse, 2, axis=(1, 2)).max())

    @property
    def contraction(self) -> float:
        return float(np.linalg.norm(self.jacobian, 2, axis=(1, 2)).max())

    @cached_property
    def _partials(self) -> list[np.ndarray]:
        """df/dparams at the root: for each block, an array shaped (*block.shape, batch, n)."""
        return complex_step.jacobian(lambda params: self.f(params, self.z), self.params)

    def pull_back(self, adjoint: np.ndarray) -> list[np.ndarray]:
        """The parameter gradients that an adjoint gives through one application of f."""
        return [np.tensordot(partial, adjoint, 2) for partial in self._partials]

    def uncancelled_sizes(self, adjoint: np.ndarray) -> list[float]:
        """For each block of `pull_back`, the 2-norm of the products that are summed to make it."""
        return [float(np.linalg.norm(partial * adjoint)) for partial in self._partials]

    def adjoint(self, cotangent: np.ndarray) -> np.ndarray:
        return np.einsum("bji,bj->bi", self.inverse, cotangent)

    def untransposed_adjoint(self, cotangent: np.ndarray) -> np.ndarray:
        return np.einsum("bij,bj->bi", self.inverse, cotangent)

    def adjoint_residual(self, adjoint: np.ndarray, cotangent: np.ndarray) -> np.ndarray:
        return cotangent + np.einsum("bji,bj->bi", self.jacobian, adjoint) - adjoint

    def truncated_adjoint(self, cotangent: np.ndarray, terms: int, tau: float = 1.0) -> np.ndarray:
        """Phantom: tau * sum over k < terms of ((1 - tau) I + tau J^T)^k g. Neumann and JFB have tau = 1."""
        damped = (1 - tau) * np.eye(self.z.shape[-1]) + tau * self.jacobian
        series = sum(np.linalg.matrix_power(damped, power) for power in range(terms))
        return tau * np.einsum("bji,bj->bi", series, cotangent)

    def tangent(self, directions: Inputs) -> np.ndarray:
        """How the root moves as the parameters move along `directions`."""
        pairs = zip(directions, self._partials, strict=True)
        push = sum(np.tensordot(direction, partial, direction.ndim) for direction, partial in pairs)
        return np.einsum("bij,bj->bi", self.inverse, push)


def unrolled_gradient(
    f: Transition, params: Inputs, start: np.ndarray, steps: int, cotangent: np.ndarray
) -> list[np.ndarray]:
    """The gradient through exactly `steps` Picard steps."""

    def loss(moved: Inputs) -> np.ndarray:
        z = start
        for _ in range(steps):
            z = f(moved, z)
        return np.sum(cotangent * z)

    return complex_step.jacobian(loss, params)


def quadratic_hessian_product(params: Inputs, root: np.ndarray, along: Inputs) -> list[np.ndarray]:
    """For z = Wz + q z^2 + sinh x with params (W, q, x): the Hessian of |z|^2 / 2 times `along`.

    The complex step cannot be nested, so the first derivative is written out.
    """

    def slope(moved: Inputs) -> np.ndarray:
        matrix, q, x = moved

        def system(z: np.ndarray) -> np.ndarray:
            return np.eye(len(matrix)) * (1 - 2 * q * z)[..., None] - matrix

        # From the real root, one Newton step finds the imaginary part to rounding.
        z = root + solve_rows(system(root), root @ matrix.T + q * root**2 + np.sinh(x) - root)
        return np.sum(z * solve_rows(system(z), z @ along[0].T + along[1] * z**2 + along[2] * np.cosh(x)))

    return complex_step.jacobian(slope, params)
