"""`solver="auto"`: plain iteration, so that the answer is its limit, then other methods where it has none."""

from typing import Any

from silva_bench.backends import Array
from silva_bench.solvers.anderson import Anderson
from silva_bench.solvers.auto import constants
from silva_bench.solvers.auto.plain import PlainIteration
from silva_bench.solvers.broyden import Broyden
from silva_bench.solvers.driver import Method, State, iterate
from silva_bench.solvers.gmres import gmres
from silva_bench.solvers.options import Options
from silva_bench.solvers.resolvent import Resolvent
from silva_bench.solvers.status import NON_FINITE, STALLED
from silva_bench.solvers.stopping import FixedPoint
from silva_bench.solvers.warm_start import iterate_from_start


class _Either(Method):
    """One of two methods, chosen at run time, so that they share one compiled loop."""

    def __init__(self, system: FixedPoint, first: Method, second: Method, use_second: Array) -> None:
        self.be, self.first, self.second, self.use_second = system.be, first, second, use_second

    def start(self, state: State) -> tuple[Any, Any]:
        return self.first.start(state), self.second.start(state)

    def step(self, state: State, memory: tuple[Any, Any], budget: Array) -> tuple[Array, Any, Array]:
        def first() -> tuple[Array, Any]:
            x, kept, _ = self.first.step(state, memory[0], budget)
            return x, (kept, memory[1])

        def second() -> tuple[Array, Any]:
            x, kept, _ = self.second.step(state, memory[1], budget)
            return x, (memory[0], kept)

        return *self.be.cond(self.use_second, second, first), 1


def _plain(system: FixedPoint, options: Options, patience: Array) -> State:
    patience = system.be.control.minimum(patience, max(options.max_iter // 3, constants.FIRST_STEPS))
    return iterate_from_start(system, PlainIteration(system, options.damping, patience), options.max_iter)[0]


def _given_up(system: FixedPoint, state: State) -> Array:
    failed = (state.status == STALLED) | (state.status == NON_FINITE)
    return failed & system.be.control.isfinite(system.first_norm)


def _budget_left(system: FixedPoint, state: State, options: Options) -> Array:
    return options.max_iter - system.be.control.where(_given_up(system, state), state.iterations, 0).max()


def _merge(system: FixedPoint, rows: Array, chosen: State, otherwise: State) -> State:
    be = system.be
    arrays = (be.select(rows, *pair) for pair in zip(chosen[:2], otherwise[:2], strict=True))
    controls = (be.control.where(rows, *pair) for pair in zip(chosen[2:-1], otherwise[2:-1], strict=True))
    return State(*arrays, *controls, otherwise.spent)  # type: ignore[call-arg]


def _rescue(system: FixedPoint, options: Options, state: State, turn: Array) -> State:
    """Start the rows that were given up again: Anderson with half of what is left, then Broyden."""
    control, given_up = system.be.control, _given_up(system, state)
    first = _merge(system, given_up, system.begin()._replace(iterations=state.iterations), state)
    # Rows that ran out of budget must not take up this one.
    first = first._replace(status=control.where(state.active, STALLED, first.status), spent=0 * state.spent)
    anderson = Anderson(system, options.damping, options.history)
    broyden = Broyden(system, options.damping, options.history or constants.RESCUE_HISTORY)
    budget = _budget_left(system, state, options) // (2 - turn)
    end = iterate(system, _Either(system, anderson, broyden, turn == 1), first, budget)[0]
    end = system.refuse_plateaus(end, given_up)
    end = end._replace(status=control.where(end.active, STALLED, end.status))
    better = end.converged | (end.norm < state.norm) | ~control.isfinite(state.norm)
    # A row that had converged is taken as it was last judged, in case its neighbours moved it.
    return _merge(
        system, (given_up & better) | state.converged, end, state._replace(iterations=end.iterations)
    )


def solve_nonlinear(system: FixedPoint, options: Options) -> tuple[State, Array]:
    """Also whether plain iteration failed in any row, which the linear systems there are told."""
    state = _plain(system, options, constants.PATIENCE)
    rescued, _ = system.be.while_loop(
        lambda at: _given_up(system, at[0]).any() & (at[1] < 2),
        lambda at: (_rescue(system, options, *at), at[1] + 1),
        (state, 0 * state.spent),
    )
    return rescued, _given_up(system, state).any()


def solve_linear(system: Resolvent, options: Options, plain_failed: Array) -> State:
    """With only one root to find, the rows that plain iteration gives up go straight to GMRES."""
    be, control = system.be, system.be.control
    state = _plain(
        system, options, control.where(plain_failed, constants.PATIENCE_AFTER_RESCUE, constants.PATIENCE)
    )
    given_up = _given_up(system, state)

    def rescue() -> State:
        rhs = be.select(given_up, system.rhs, system.start)
        budget, restart = _budget_left(system, state, options), min(options.restart, constants.RESCUE_RESTART)
        x, outcome = gmres(be, lambda v: v - system.product(v), rhs, options.tol, budget, restart)
        # If the rows are coupled in a way that went unseen, each was solved against the wrong neighbours.
        x = be.select(given_up, x, state.x)
        residual = system.residual(x)
        norm = system.norm(residual)
        claimed = control.where(given_up, outcome.residual, state.norm)
        consistent = system.is_small(norm - 2 * claimed, system.norm(x)) | ~control.isfinite(norm)
        status = control.where(consistent, control.where(given_up, outcome.status, state.status), STALLED)
        iterations = state.iterations + outcome.iterations * given_up
        return state._replace(x=x, residual=residual, norm=norm, status=status, iterations=iterations)

    return be.cond(given_up.any(), rescue, lambda: state)
