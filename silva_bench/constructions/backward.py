"""Backward policies: what stands in for inv(I - J^T) in the gradient of an equilibrium."""

from silva_bench.backends import AdjointSolve, Array, Backend, Map
from silva_bench.constructions.config import SolverConfig
from silva_bench.solvers.broyden import Inverse
from silva_bench.solvers.criteria import tolerance
from silva_bench.solvers.fixed_point import Hints, solve_resolvent
from silva_bench.solvers.gmres import gmres
from silva_bench.solvers.options import Options
from silva_bench.solvers.status import Supervisor


def _exact(be: Backend, config: SolverConfig, options: Options, hints: Hints) -> AdjointSolve:
    supervisor = config.supervisor(
        "adjoint", "Raise backward_max_iter or try backward_solver='gmres' or 'dense'."
    )
    return lambda product, rhs, _: supervisor.review(be, *solve_resolvent(be, product, rhs, options, hints))


def _series(be: Backend, terms: int, tau: float) -> AdjointSolve:
    """tau times the sum of ((1 - tau) I + tau J)^k over k < terms."""

    def solve(product: Map, rhs: Array, transposed: bool) -> Array:
        product = be.specialize(product, rhs)
        return tau * be.repeat(terms - 1, lambda u: rhs + (1 - tau) * u + tau * product(u), rhs)

    return solve


def _shine(be: Backend, config: SolverConfig, options: Options, inverse: Inverse) -> AdjointSolve:
    # An approximation by choice: it reports its residual and never fails.
    supervisor = Supervisor("adjoint", "", "ignore", config.monitor)

    def solve(product: Map, rhs: Array, transposed: bool) -> Array:
        def estimate(vector: Array) -> Array:
            return inverse.apply(be, vector, transposed)

        steps, tol = config.shine_refine_steps, tolerance(be, options.tol, rhs)
        if steps == 0 and config.monitor is None:
            return estimate(rhs)
        # GMRES minimises the residual, so no refinement step can raise it.
        restart = max(1, min(steps, config.restart))
        refined = gmres(be, lambda v: v - product(v), rhs, tol, steps, restart, estimate, estimate(rhs))
        return supervisor.review(be, *refined)

    return solve


def adjoint_policy(be: Backend, config: SolverConfig, rounding_unit: float, hints: Hints) -> AdjointSolve:
    options = config.linear_options(
        config.backward_solver, config.backward_tol, config.backward_max_iter, rounding_unit
    )
    match config.backward_mode:
        case "jfb":
            return lambda product, rhs, transposed: rhs
        case "neumann":
            return _series(be, config.neumann_terms, 1.0)
        case "phantom":
            return _series(be, config.phantom_steps, config.phantom_tau)
        case "shine" if hints.inverse is not None:
            return _shine(be, config, options, hints.inverse)
    return _exact(be, config, options, hints)
