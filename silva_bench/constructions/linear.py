"""GMRES as one differentiable operation."""

from typing import NamedTuple

from silva_bench.backends import Array, Backend, Map
from silva_bench.constructions.config import SolverConfig
from silva_bench.constructions.layout import Layout
from silva_bench.constructions.validation import require_like, require_real
from silva_bench.solvers import gmres as krylov
from silva_bench.solvers.status import Outcome, Supervisor, no_rows, publish


class LinearResult(NamedTuple):
    x: Array
    converged: Array
    status: Array
    residual: Array
    iterations: Array


def transpose(be: Backend, operator: Map | None, like: Array) -> Map | None:
    return None if operator is None else be.vjp(operator, be.xp.zeros_like(like))[1]


def gmres(
    be: Backend,
    matvec: Map,
    b: Array,
    *,
    tol: float | None = None,
    max_iter: int = 1000,
    restart: int = 30,
    preconditioner: Map | None = None,
    batch_dims: int = 0,
    on_failure: str = "raise",
) -> LinearResult:
    """Solve `matvec(x) = b`. `preconditioner` is a linear map that approximates the inverse."""
    SolverConfig(
        tol=tol, max_iter=max_iter, restart=restart, anderson_batch_dims=batch_dims, on_failure=on_failure
    )
    require_real(be, "b", b)
    layout = Layout(b.shape, batch_dims)
    rhs, settings = layout.flatten(b), (tol, max_iter, restart)
    checked = layout.on_rows(lambda x: require_like(be, "the value of matvec", matvec(x), x))
    operator = be.user_function(checked, be.xp.zeros_like(rhs))
    if not len(rhs):
        return LinearResult(layout.restore(operator(rhs) + rhs), *publish(be, no_rows(be), rhs, (0,)))
    inverse = None if preconditioner is None else layout.on_rows(preconditioner)
    remedy = "Raise restart or max_iter, or give a preconditioner."

    def adjoint(product: Map, cotangent: Array, transposed: bool) -> Array:
        approximate = transpose(be, inverse, cotangent) if transposed else inverse
        solved = krylov.gmres(
            be, be.specialize(lambda v: -product(v), cotangent), cotangent, *settings, approximate
        )
        return Supervisor("adjoint", remedy, on_failure).review(be, *solved)

    def solve(rhs: Array) -> tuple[Array, Outcome]:
        x, outcome = krylov.gmres(be, be.specialize(operator, rhs), rhs, *settings, inverse)
        return Supervisor("linear", remedy, on_failure).review(be, x, outcome), outcome

    x, outcome = be.linear_solve(operator, rhs, solve, adjoint)
    return LinearResult(layout.restore(x), *publish(be, outcome, x, layout.batch_shape))
