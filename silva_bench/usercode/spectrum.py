"""The spectral radius and norm of a Jacobian known only by its products."""

from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import ArpackError, LinearOperator, eigs, eigsh

Product = Callable[[np.ndarray], np.ndarray]

DENSE_SIZE = 64


def radius_and_norm(product: Product, transposed: Product, start: np.ndarray) -> tuple[float, float]:
    """To about three digits; NaN where Arnoldi's method does not settle. `start` is a random vector."""
    size = len(start)
    if size <= DENSE_SIZE:
        matrix = np.array([transposed(unit) for unit in np.eye(size)])
        return float(np.abs(np.linalg.eigvals(matrix)).max()), float(np.linalg.norm(matrix, 2))
    if not product(start).any():
        return 0.0, 0.0

    def largest(method: Callable[..., np.ndarray], apply: Product, count: int) -> float:
        operator = LinearOperator((size, size), apply, dtype=float)
        try:
            found = method(
                operator, k=count, v0=start, ncv=40, tol=1e-3, maxiter=100, return_eigenvectors=False
            )
        except ArpackError:
            return np.nan
        return float(np.abs(found).max())

    # Asked for one eigenvalue of a crowded spectrum, Arnoldi can settle on a smaller one.
    return largest(eigs, product, 4), largest(eigsh, lambda vector: transposed(product(vector)), 1) ** 0.5
