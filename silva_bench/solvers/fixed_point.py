"""Fixed points by solver name, and the linear systems `x = rhs + J x` that their derivatives need."""

from typing import Any, NamedTuple

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.anderson import Anderson
from silva_bench.solvers.auto import fixed_point as auto
from silva_bench.solvers.auto.small_systems import solve_small
from silva_bench.solvers.broyden import Broyden, Inverse
from silva_bench.solvers.dense import solve_dense
from silva_bench.solvers.driver import Method, State, iterate
from silva_bench.solvers.gmres import gmres
from silva_bench.solvers.newton import DenseNewton, KrylovNewton
from silva_bench.solvers.options import Options
from silva_bench.solvers.picard import Picard
from silva_bench.solvers.resolvent import Resolvent
from silva_bench.solvers.status import Outcome
from silva_bench.solvers.stopping import FixedPoint
from silva_bench.solvers.warm_start import from_start, judge


class Hints(NamedTuple):
    """What a forward solve learned that serves the linear systems at its fixed point."""

    inverse: Inverse | None = None
    """Broyden's estimate of inv(I - J)."""
    plain_failed: Array = False


def _method(system: FixedPoint, options: Options) -> Method:
    match options.solver:
        case "anderson":
            return Anderson(system, options.damping, options.history)
        case "broyden":
            return Broyden(system, options.damping, options.history)
        case "newton":
            return DenseNewton(system, options.damping)
        case "newton_krylov":
            return KrylovNewton(system, options.damping, options.restart)
    return Picard(options.damping)


def _iterate(system: FixedPoint, method: Method) -> tuple[State, Any]:
    first, advance = from_start(system)
    return iterate(system, method, first, system.options.max_iter, advance)


def solve_fixed_point(be: Backend, f: Map, start: Array, options: Options) -> tuple[Array, Outcome, Hints]:
    f = be.specialize(f, start)
    if options.solver == "auto":
        system = FixedPoint(be, f, start, f(start), auto.tuned(options))
        state, plain_failed = auto.solve_nonlinear(system)
        return *system.answer(state), Hints(plain_failed=plain_failed)
    system = FixedPoint(be, f, start, f(start), options)
    method = _method(system, options)
    state, memory = _iterate(system, method)
    if method.accelerated:
        state = system.refuse_plateaus(state, state.converged)
    return *system.answer(state), Hints(memory.inverse if options.solver == "broyden" else None)


def solve_resolvent(
    be: Backend, product: Map, rhs: Array, options: Options, hints: Hints
) -> tuple[Array, Outcome]:
    """Solve `x = rhs + product(x)` in each row."""
    if options.solver == "dense":
        return solve_dense(be, lambda v: v - product(v), rhs, options.tol)
    product = be.specialize(product, rhs)
    if options.solver == "gmres":
        return gmres(be, lambda v: v - product(v), rhs, options.tol, options.max_iter, options.restart)
    if options.solver == "auto":
        if direct := solve_small(be, product, rhs, options):
            return direct
        system = Resolvent(be, product, rhs, auto.tuned(options))
        return system.answer(auto.solve_linear(system, hints.plain_failed))
    system = Resolvent(be, product, rhs, options)
    return system.answer(_iterate(system, Picard())[0])


def judge_fixed_point(be: Backend, f: Map, start: Array, x: Array, options: Options) -> Outcome:
    """The outcome of `options.max_iter` steps that someone else took from `start` to `x`."""
    return judge(FixedPoint(be, f, start, f(start), options), x, options.max_iter)
