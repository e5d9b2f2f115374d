"""Dense matrices from products, and direct solves that are checked against those products."""

from typing import Any

from silva_bench.backends import Array, Backend, Map
from silva_bench.errors import InputError
from silva_bench.solvers.driver import Method, State
from silva_bench.solvers.linear import Linear
from silva_bench.solvers.status import Outcome

MAX_DENSE_ENTRIES = 2**29
MAX_REFINEMENTS = 50


def require_dense_size(like: Array) -> tuple[int, int]:
    rows, width = like.shape
    if rows * width * width > MAX_DENSE_ENTRIES:
        raise InputError(
            f"{rows} dense matrices of width {width} pass the limit of {MAX_DENSE_ENTRIES} entries; "
            "use the matrix-free mode"
        )
    return rows, width


def transposed_matrices(be: Backend, product: Map, like: Array) -> Array:
    """The transpose of each row's matrix, for a linear `product` that keeps rows apart."""
    rows, width = require_dense_size(like)
    units = be.xp.broadcast_to(be.eye(width, width, like)[:, None], (width, rows, width))
    return be.xp.permute_dims(be.vmap(product)(units), (1, 0, 2))


def jacobians(be: Backend, function: Map, x: Array) -> Array:
    """Each row's Jacobian, `(rows, outputs, inputs)`."""
    value, pullback = be.vjp(function, x)
    return transposed_matrices(be, pullback, value)


class Refinement(Method):
    """Iterative refinement with one factorisation; the first step is the direct solve."""

    floor_patience = 0
    patience = 3

    def __init__(self, system: Linear) -> None:
        self.be = system.be
        self.factors = self.be.lu_factor(transposed_matrices(self.be, system.product, system.rhs).mT)

    def step(self, state: State, memory: Any, budget: Array) -> tuple[Array, Any, Array]:
        return state.x + self.be.lu_solve(self.factors, state.residual), memory, 1


def solve_dense(be: Backend, product: Map, rhs: Array, tol: float | None) -> tuple[Array, Outcome]:
    """Solve `product(x) = rhs` in each row."""
    system = Linear(be, product, rhs, tol)
    return system.solve(Refinement(system), MAX_REFINEMENTS)
