"""Fixed points by solver name, and the linear systems `x = rhs + J x` that their derivatives need."""

from dataclasses import dataclass

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.anderson import Anderson
from silva_bench.solvers.broyden import Broyden, Inverse
from silva_bench.solvers.criteria import FixedPoint
from silva_bench.solvers.dense import solve_dense
from silva_bench.solvers.driver import Method, State, advance, begin, iterate
from silva_bench.solvers.gmres import gmres
from silva_bench.solvers.newton import DenseNewton, Krylov, KrylovNewton
from silva_bench.solvers.picard import Bursts, Picard
from silva_bench.solvers.status import Outcome, Status

SOLVERS = ("auto", "picard", "anderson", "broyden", "newton", "newton_krylov")
LINEAR_SOLVERS = ("auto", "gmres", "picard", "dense")
PLAIN_STEPS = 60
"""`auto` accelerates once it expects to need more plain steps than this."""


@dataclass(frozen=True)
class Options:
    solver: str
    tol: float
    max_iter: int
    damping: float = 1.0
    history: int | None = None
    restart: int = 30


def _method(system: FixedPoint, options: Options) -> Method:
    match options.solver:
        case "picard":
            return Picard(options.damping)
        case "broyden":
            return Broyden(system, options.damping, options.history)
        case "newton":
            return DenseNewton(system, options.damping)
        case "newton_krylov":
            return KrylovNewton(system, options.damping, 0.0, Krylov(restart=options.restart))
    return Anderson(system, options.damping, options.history)


def _begin(
    be: Backend, f: Map, x: Array, residual: Array, tol: float, linear: bool
) -> tuple[FixedPoint, State]:
    system = FixedPoint(be, f, x, residual, tol, linear)
    return system, begin(
        be, x, residual, system.gauge(system.norm(residual), system.start_norm), system.start_norm
    )


def _run(
    be: Backend, f: Map, x: Array, residual: Array, options: Options, linear: bool
) -> tuple[State, Array]:
    system, state = _begin(be, f, x, residual, options.tol, linear)
    if options.solver == "auto":
        bursts = Bursts(system, options.damping, min(PLAIN_STEPS, options.max_iter // 2))
        state, _ = iterate(system, bursts, state, options.max_iter)
        method = _method(system, options)
        return be.cond(
            state.active.any(), lambda: iterate(system, method, state, options.max_iter)[0], lambda: state
        ), ()
    return iterate(system, _method(system, options), state, options.max_iter)


def solve_fixed_point(
    be: Backend, f: Map, start: Array, options: Options
) -> tuple[Array, Outcome, Inverse | None]:
    """The fixed point of each row, and Broyden's inverse if that was the solver."""
    state, memory = _run(be, f, start, f(start) - start, options, linear=False)
    return state.x, state.outcome, memory.inverse if options.solver == "broyden" else None


def solve_resolvent(be: Backend, product: Map, rhs: Array, options: Options) -> tuple[Array, Outcome]:
    """Solve `x = rhs + product(x)` in each row."""
    if options.solver == "dense":
        return solve_dense(be, lambda v: v - product(v), rhs, options.tol)
    if options.solver == "gmres":
        return gmres(be, lambda v: v - product(v), rhs, options.tol, options.max_iter, options.restart)
    state, _ = _run(be, lambda v: rhs + product(v), be.xp.zeros_like(rhs), rhs, options, linear=True)
    return state.x, state.outcome


def judge_fixed_point(be: Backend, f: Map, start: Array, x: Array, tol: float, steps: int) -> Outcome:
    """The outcome of `steps` steps that someone else took from `start` to `x`."""
    system, state = _begin(be, f, start, f(start) - start, tol, linear=False)
    # No further step will come, so a residual at the rounding floor is accepted at once.
    method = Picard()
    method.floor_patience = 0
    running = state._replace(status=be.control.full_like(state.status, Status.MAX_ITER))
    return advance(system, method, running, x, steps).outcome
