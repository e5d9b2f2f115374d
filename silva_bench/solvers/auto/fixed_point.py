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
from silva_bench.solvers.status import MAX_ITER, NON_FINITE, STALLED
from silva_bench.solvers.stopping import FixedPoint
from silva_bench.solvers.warm_start import iterate_from_start


class _Either(Method):
    """One of two methods, chosen at run time, so that they share one compiled loop."""

    def __init__(
        self, system: FixedPoint, first: Method, second: Method, use_second: Array, limit: Array
    ) -> None:
        """`limit` holds the iterations at which each row is given up."""
        self.be, self.first, self.second, self.use_second = system.be, first, second, use_second
        self.limit = limit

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

    def abandons(self, before: State, after: State) -> Array:
        return after.iterations >= self.limit


def _plain(system: FixedPoint, options: Options, patience: Array) -> State:
    patience = system.be.control.minimum(patience, max(options.max_iter // 3, constants.FIRST_STEPS))
    if options.max_iter >= constants.PROBES_WAIT * (constants.GROWTH + 2):
        system.probes_wait = constants.PROBES_WAIT
    return iterate_from_start(system, PlainIteration(system, options, patience), options.max_iter)[0]


def _given_up(system: FixedPoint, state: State) -> Array:
    failed = (state.status == STALLED) | (state.status == NON_FINITE)
    return failed & system.be.control.isfinite(system.first_norm)


def _merge(system: FixedPoint, rows: Array, chosen: State, otherwise: State) -> State:
    be = system.be
    arrays = (be.select(rows, *pair) for pair in zip(chosen[:2], otherwise[:2], strict=True))
    controls = (be.control.where(rows, *pair) for pair in zip(chosen[2:-1], otherwise[2:-1], strict=True))
    return State(*arrays, *controls, otherwise.spent)  # type: ignore[call-arg]


def _rescue(system: FixedPoint, options: Options, state: State, turn: Array) -> State:
    """Give the rows that were given up to Anderson, with half of what each has left, or then to Broyden."""
    control = system.be.control
    left = options.max_iter - state.iterations
    given_up = _given_up(system, state) & (left > 0)
    # A row goes on from where it is only if it was still improving, or has all but arrived.
    arrived = state.norm < state.rounding / system.eps**0.5
    resumed = state._replace(status=0 * state.status + MAX_ITER, idle=0 * state.idle)
    first = _merge(system, arrived | ((state.idle == 0) & (turn == 0)), resumed, system.begin())
    # Rows that ran out of budget must not take up this one.
    waiting = state._replace(status=control.where(state.active, STALLED, state.status))
    first = _merge(system, given_up, first._replace(iterations=state.iterations), waiting)
    kept_back = control.clip(left - constants.SHORT_BUDGET, 0, left // 2) * (1 - turn)
    anderson = Anderson(system, options.damping, options.history)
    broyden = Broyden(system, options.damping, options.history or constants.RESCUE_HISTORY)
    method = _Either(system, anderson, broyden, turn == 1, options.max_iter - kept_back)
    end = iterate(system, method, first._replace(spent=0 * state.spent), options.max_iter)[0]
    end = system.refuse_plateaus(end, given_up)
    better = end.converged | (end.norm < state.norm) | ~control.isfinite(state.norm)
    # A row that had converged is taken as it was last judged, in case its neighbours moved it.
    taken = (given_up & better) | state.converged
    return _merge(system, taken, end, state._replace(iterations=end.iterations))


def solve_nonlinear(system: FixedPoint, options: Options) -> tuple[State, Array]:
    """Also whether plain iteration failed in any row, which the linear systems there are told."""
    control, state = system.be.control, _plain(system, options, constants.PATIENCE)
    system.accelerated = True
    rescued, _ = system.be.while_loop(
        lambda at: (_given_up(system, at[0]) & (at[0].iterations < options.max_iter)).any() & (at[1] < 2),
        lambda at: (_rescue(system, options, *at), at[1] + 1),
        (state, 0 * state.spent),
    )
    spent = (rescued.status == STALLED) & (rescued.iterations >= options.max_iter)
    rescued = rescued._replace(status=control.where(spent, MAX_ITER, rescued.status))
    return rescued, (_given_up(system, state) & (state.idle > 0)).any()


def solve_linear(system: Resolvent, options: Options, plain_failed: Array) -> State:
    """With only one root to find, the rows that plain iteration gives up go straight to GMRES."""
    be, control = system.be, system.be.control
    state = _plain(
        system, options, control.where(plain_failed, constants.PATIENCE_AFTER_RESCUE, constants.PATIENCE)
    )
    given_up = _given_up(system, state)

    def rescue() -> State:
        rhs = be.select(given_up, system.rhs, system.start)
        guess = be.select(given_up & (state.idle == 0), state.x, system.start)
        budget = options.max_iter - control.where(given_up, state.iterations, 0).max()
        short = options.max_iter <= constants.SHORT_BUDGET
        restart = min(options.restart, constants.SHORT_RESTART if short else constants.RESCUE_RESTART)
        x, outcome = gmres(
            be, lambda v: v - system.product(v), rhs, options.tol, budget, restart, guess=guess
        )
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
