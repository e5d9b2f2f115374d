"""Solving a factor's residual r(x) = 0 for its input: as a root, by least squares, or regularised."""

from typing import NamedTuple

from silva_bench.backends import Array, Backend, Map
from silva_bench.constructions.config import SolverConfig
from silva_bench.constructions.validation import require_number
from silva_bench.errors import InputError, require_choice
from silva_bench.solvers.criteria import probe_vector, tolerance
from silva_bench.solvers.dense import jacobians, solve_dense
from silva_bench.solvers.newton import DenseNewton, find_root
from silva_bench.solvers.roots import Root
from silva_bench.solvers.status import Supervisor, publish

METHODS = ("root", "least_squares", "regularized")
REMEDY = "Check that the state is reachable and depends on every input, or give a warm_start."


class InputResult(NamedTuple):
    """`residual` belongs to the equations solved: for least squares, to the optimality condition."""

    x: Array
    converged: Array
    status: Array
    residual: Array
    iterations: Array


def require_well_posed(method: str, regularization: float, input_dim: int, state_dim: int) -> None:
    require_choice("method", method, METHODS)
    require_number("regularization", regularization)
    if regularization and method != "regularized":
        raise InputError("regularization needs method='regularized'")
    suited = "least_squares" if state_dim > input_dim else "regularized"
    if state_dim != input_dim and method != suited and not regularization:
        kind = "over" if state_dim > input_dim else "under"
        raise InputError(
            f"{state_dim} equations in {input_dim} unknowns are {kind}-determined; use method={suited!r}"
        )


def _equations(
    be: Backend, mismatch: Map, z: Array, x: Array, method: str, weight: float, tol: float
) -> tuple[Root, Map | None]:
    """The square system of a method, and Gauss-Newton matrices where those are safer."""
    xp, width = be.xp, x.shape[1]
    size = xp.linalg.vector_norm(z, axis=1, keepdims=True)
    if method == "root":
        return Root(be, mismatch, x, tol, fixed_terms=lambda _: size), None

    if method == "least_squares":

        def descent(x: Array) -> Array:
            value, pullback = be.vjp(mismatch, x)
            return -pullback(value)

        def gauss_newton(x: Array) -> Array:
            matrices = jacobians(be, mismatch, x)
            return matrices.mT @ matrices

        def pulled_size(x: Array) -> Array:
            return abs(be.vjp(mismatch, x)[1](size * probe_vector(be, z)))

        return Root(be, descent, x, tol, fixed_terms=pulled_size), gauss_newton

    def stationarity(unknowns: Array) -> Array:
        # With multipliers r / weight the system stays well conditioned down to weight 0.
        x, multipliers = unknowns[:, :width], unknowns[:, width:]
        value, pullback = be.vjp(mismatch, x)
        return -xp.concat([x + pullback(multipliers), value - weight * multipliers], axis=1)

    sizes = xp.concat([xp.zeros_like(x), size * xp.ones_like(z)], axis=1)
    start = xp.concat([x, xp.zeros_like(z)], axis=1)
    return Root(be, stationarity, start, tol, width, lambda _: sizes), None


def solve_input(
    be: Backend,
    mismatch: Map,
    z: Array,
    start: Array,
    method: str,
    regularization: float,
    config: SolverConfig,
) -> InputResult:
    tol = tolerance(be, config.tol, z)
    root, matrices = _equations(be, mismatch, z, be.stop_gradient(start), method, regularization, tol)

    def adjoint(product: Map, rhs: Array, transposed: bool) -> Array:
        supervisor = Supervisor("adjoint", REMEDY, config.on_failure, config.monitor)
        return supervisor.review(be, *solve_dense(be, lambda v: -product(v), rhs, tol))

    newton = DenseNewton(root, min(config.alpha, 1), matrices=matrices)
    state = be.detached(lambda: find_root(newton, root.start, config.max_iter))
    found = Supervisor("input", REMEDY, config.on_failure, config.monitor).review(be, state.x, state.outcome)
    found = be.implicit(root.residual, found, adjoint, fixed_point=False)
    return InputResult(found[:, : start.shape[1]], *publish(be, state.outcome, z, (len(z),)))
