"""The default solver: plain iteration, and then other methods, in turn, for the rows that it gives up.

All turns run in one loop, so that the stopping rule is compiled once.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from silva_bench.backends import Array, Backend
from silva_bench.solvers.anderson import Anderson
from silva_bench.solvers.auto import constants
from silva_bench.solvers.auto.plain import PlainIteration
from silva_bench.solvers.auto.rescue import Move, krylov_cycle, run
from silva_bench.solvers.broyden import Broyden
from silva_bench.solvers.driver import Method, State, iterate
from silva_bench.solvers.gmres import Gmres
from silva_bench.solvers.options import Options
from silva_bench.solvers.resolvent import Resolvent
from silva_bench.solvers.status import MAX_ITER, NON_FINITE, STALLED
from silva_bench.solvers.stopping import FixedPoint
from silva_bench.solvers.warm_start import from_start


class _Rescue(NamedTuple):
    """Methods of equal patience, and `move(system, method, state, budget, limit)`, which runs one."""

    methods: Sequence[Method]
    move: Callable[..., Move]


def _switch(be: Backend, index: Array, branches: Sequence[Callable[[], Any]]) -> Any:
    first, *others = branches
    return be.cond(index == 0, first, partial(_switch, be, index - 1, others)) if others else first()


class _Turn(Method):
    """Plain iteration in turn 0, then each method of the rescue. `limit` ends each row's turn."""

    def __init__(self, plain: PlainIteration, rescue: _Rescue, turn: Array, limit: Array) -> None:
        self.plain, self.rescue, self.turn, self.limit = plain, rescue, turn, limit
        self.be, self.accelerated, other = plain.system.be, turn > 0, rescue.methods[0]
        self.patience = self.be.control.where(self.accelerated, other.patience, plain.patience)
        self.floor_patience = self.be.control.where(
            self.accelerated, other.floor_patience, plain.floor_patience
        )

    def start(self, state: State) -> Any:
        return self.plain.start(state)

    def move(self, state: State, memory: Any, budget: Array) -> tuple[State, Array, Any, Array]:
        def by(method: Method) -> tuple[State, Array, Any, Array]:
            earlier, proposal, count = self.rescue.move(self.plain.system, method, state, budget, self.limit)
            return earlier, proposal, memory, count

        rescues = [partial(by, method) for method in self.rescue.methods]
        return _switch(self.be, self.turn, [partial(self.plain.move, state, memory, budget), *rescues])

    def abandons(self, before: State, after: State) -> Array:
        return self.be.cond(
            self.accelerated,
            lambda: after.iterations >= self.limit,
            partial(self.plain.abandons, before, after),
        )


def _given_up(system: FixedPoint, state: State) -> Array:
    failed = (state.status == STALLED) | (state.status == NON_FINITE)
    return (
        failed & system.be.control.isfinite(system.first_norm) & (state.iterations < system.options.max_iter)
    )


def _merge(be: Backend, rows: Array, chosen: State, otherwise: State) -> State:
    arrays = (be.select(rows, *pair) for pair in zip(chosen[:2], otherwise[:2], strict=True))
    controls = (be.control.where(rows, *pair) for pair in zip(chosen[2:-1], otherwise[2:-1], strict=True))
    return State(*arrays, *controls, otherwise.spent)  # type: ignore[call-arg]


def _reopen(system: FixedPoint, state: State, turn: Array) -> State:
    """The rows that were given up start again, unless they were at their best or had all but arrived."""
    be, control, given_up = system.be, system.be.control, _given_up(system, state)
    goes_on = (state.norm < state.rounding / system.eps**0.5) | (
        (state.norm <= state.best_norm) & (turn == 1)
    )
    # Rows that ran out of budget must not take up this one.
    status = control.where(given_up, MAX_ITER, control.where(state.active, STALLED, state.status))
    return _merge(be, given_up & ~goes_on, system.begin(), state)._replace(
        status=status, idle=state.idle * ~given_up, iterations=state.iterations, spent=0 * state.spent
    )


def _keep_better(system: FixedPoint, before: State, end: State) -> State:
    given_up = _given_up(system, before)
    if not system.has_one_root:
        end = system.refuse_plateaus(end, given_up)
    better = end.converged | (end.norm < before.norm) | ~system.be.control.isfinite(before.norm)
    # A row that had converged is taken as it was last judged, in case its neighbours moved it.
    taken = (given_up & better) | before.converged
    return _merge(system.be, taken, end, before._replace(iterations=end.iterations))


def _solve(system: FixedPoint, patience: Array, rescue: _Rescue) -> tuple[State, Array]:
    """Also the rows that were given up past their best."""
    be, control, max_iter = system.be, system.be.control, system.options.max_iter
    plain = PlainIteration(system, control.minimum(patience, max(max_iter // 3, constants.FIRST_STEPS)))
    first, advance = from_start(system)

    def unfinished(carry: tuple[State, Array, Array]) -> Array:
        state, turn, _ = carry
        return be.any_row((turn == 0) | (_given_up(system, state) & (turn <= len(rescue.methods))))

    def take_turn(carry: tuple[State, Array, Array]) -> tuple[State, Array, Array]:
        state, turn, failed = carry
        # A method leaves up to half of a row's budget to the one after it.
        left = max_iter - state.iterations
        kept_back = control.clip(left - constants.SHORT_BUDGET, 0, left // 2) * (turn < len(rescue.methods))
        opened = be.cond(turn > 0, partial(_reopen, system, state, turn), lambda: state)
        end = iterate(system, _Turn(plain, rescue, turn, max_iter - kept_back), opened, max_iter, advance)[0]
        end = be.cond(turn > 0, partial(_keep_better, system, state, end), lambda: end)
        return end, turn + 1, failed | (_given_up(system, state) & ~(state.norm <= state.best_norm))

    state, _, failed = be.while_loop(unfinished, take_turn, (first, first.spent, first.idle > 0))
    spent = (state.status == STALLED) & (state.iterations >= max_iter)
    return state._replace(status=control.where(spent, MAX_ITER, state.status)), failed


def tuned(options: Options) -> Options:
    ample = options.max_iter >= constants.PROBES_WAIT * (constants.GROWTH + 2)
    return replace(options, probes_wait=constants.PROBES_WAIT * ample)


def solve_nonlinear(system: FixedPoint) -> tuple[State, Array]:
    """Also whether plain iteration failed in any row, which the linear systems there are told."""
    damping, history = system.options.damping, system.options.history
    methods = (
        Anderson(system, damping, history),
        Broyden(system, damping, history or constants.RESCUE_HISTORY),
    )
    state, failed = _solve(system, constants.PATIENCE, _Rescue(methods, run))
    return state, system.be.any_row(failed)


def solve_linear(system: Resolvent, plain_failed: Array) -> State:
    """With only one root to find, the rows that plain iteration gives up go straight to GMRES."""
    be, options = system.be, system.options
    restart = (
        constants.SHORT_RESTART if options.max_iter <= constants.SHORT_BUDGET else constants.RESCUE_RESTART
    )
    gmres = Gmres(be, lambda v: v - system.product(v), min(options.restart, restart, system.rhs.shape[1]))
    patience = be.control.where(plain_failed, constants.PATIENCE_AFTER_RESCUE, constants.PATIENCE)
    return _solve(system, patience, _Rescue([gmres], krylov_cycle))[0]
