"""The one loop behind every solver: step, evaluate the true residual, judge each row."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.status import CONVERGED, DRIFTING, MAX_ITER, NON_FINITE, STALLED, Outcome

REQUIRED_FALL = 0.01
"""A residual must fall to this share of its peak. Otherwise x = x + 1 passes once x is large enough."""


class ResidualStatistics(NamedTuple):
    """The size of a residual, as control values per row."""

    norm: Array
    error_ratio: Array
    """The residual in multiples of what the tolerance allows."""
    rounding: Array
    """The residual that rounding alone leaves at this point."""
    at_floor: Callable[[], Array] = lambda: False
    """Whether the residual would be accepted if it could not be lowered."""
    look_closer: "Callable[[State], ResidualStatistics] | None" = None
    """Stricter statistics, from a comparison with an earlier state."""
    condition: Array = None
    """How many times the error exceeds the residual, if that has been estimated."""
    drifting: Array = False
    """Whether the residual is small although no solution is near."""


class System(Protocol):
    """Equations `residual(x) = 0`, signed like `f(x) - x`: a plain step adds the residual."""

    @property
    def be(self) -> Backend: ...

    @property
    def scale(self) -> Array:
        """The size of the start, in the residual's units."""

    @property
    def residual(self) -> Map: ...

    @property
    def evaluate(self) -> Callable[[Array], tuple[Array, ResidualStatistics]]: ...


class State(NamedTuple):
    x: Array
    residual: Array
    norm: Array
    error_ratio: Array
    best_norm: Array
    best_ratio: Array
    peak: Array
    condition: Array
    rounding: Array
    idle: Array
    """Iterations since the last improvement."""
    iterations: Array
    status: Array
    spent: Array
    """Iterations of the whole batch."""

    @property
    def active(self) -> Array:
        return self.status == MAX_ITER

    @property
    def converged(self) -> Array:
        return self.status == CONVERGED

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.status, self.norm, self.iterations)

    @property
    def answer(self) -> tuple[Array, Outcome]:
        return self.x, self.outcome


class Method:
    """A way to propose the next point."""

    floor_patience = 10
    """Idle iterations after which a residual at the rounding floor is accepted."""
    patience = 500
    """Idle iterations after which a row is given up."""
    retreats = 0
    """Idle iterations for which the method may keep stepping back from non-finite points."""

    def start(self, state: State) -> Any:
        return ()

    def step(self, state: State, memory: Any, budget: Array) -> tuple[Array, Any, Array]:
        """The next point, the new memory, and how many of the `budget` iterations that took."""
        raise NotImplementedError

    def abandons(self, before: State, after: State) -> Array:
        """The rows that the last step showed to be beyond this method."""
        return False


def _status(be: Backend, met: Array, broken: Array, stalled: Array) -> Array:
    where = be.control.where
    unmet = where(broken, NON_FINITE, where(stalled, STALLED, MAX_ITER))
    return where(met, CONVERGED, unmet).astype("int32")


def begin(
    be: Backend, x: Array, residual: Array, statistics: ResidualStatistics, scale: Array, spent: Array = 0
) -> State:
    """The state at a start point; `scale` is its size in the residual's units."""
    control = be.control
    peak = control.maximum(statistics.norm, scale)
    met = (statistics.error_ratio <= 1) & (
        control.maximum(statistics.norm, statistics.rounding) <= REQUIRED_FALL * peak
    )
    finite = control.isfinite(statistics.norm)
    status = _status(be, met & finite, ~finite, False)
    idle = control.zeros_like(status)
    spent = control.asarray(spent, dtype="int32")
    norm, error_ratio = statistics.norm, statistics.error_ratio
    bests, condition = (norm, error_ratio), control.ones_like(norm)
    return State(
        x,
        residual,
        norm,
        error_ratio,
        *bests,
        peak,
        condition,
        statistics.rounding,
        idle,
        idle + spent,
        status,
        spent,
    )


def advance(system: System, method: Method, state: State, proposal: Array, count: Array) -> State:
    """Move the active rows to `proposal`, which took `count` iterations, and judge the result."""
    be, control = system.be, system.be.control
    x = be.select(state.active, proposal, state.x)
    # Finished rows are evaluated and judged again, so rows that turn out to be coupled cannot pass wrongly.
    residual, statistics = system.evaluate(x)
    if statistics.look_closer is not None:
        statistics = statistics.look_closer(state)
    norm, error_ratio = statistics.norm, statistics.error_ratio
    finite = control.isfinite(norm)
    improved = (norm < state.best_norm) | (error_ratio < 0.9 * state.best_ratio)
    idle = (state.idle + count) * ~improved
    peak = control.where(finite, control.maximum(state.peak, norm), state.peak)
    small = (error_ratio <= 1) | (statistics.at_floor() & (idle >= method.floor_patience))
    met = small & finite & (control.maximum(norm, statistics.rounding) <= REQUIRED_FALL * peak)
    broken = ~(finite | control.isfinite(state.norm)) & ((idle >= method.retreats) | ~state.active)
    status = _status(be, met, broken, idle >= method.patience)
    bests = control.fmin(state.best_norm, norm), control.fmin(state.best_ratio, error_ratio)
    iterations = state.iterations + count * state.active
    condition = state.condition if statistics.condition is None else statistics.condition
    after = State(
        x,
        residual,
        norm,
        error_ratio,
        *bests,
        peak,
        condition,
        statistics.rounding,
        idle,
        iterations,
        status,
        state.spent + count,
    )
    given_up = (state.status == STALLED) | method.abandons(state, after)
    status = control.where(after.active & given_up, STALLED, status)
    return after._replace(status=control.where(statistics.drifting, DRIFTING, status))


def iterate(
    system: System,
    method: Method,
    state: State,
    max_iter: int,
    memory: Any = None,
    advance: Callable[[System, Method, State, Array, Array], State] = advance,
) -> tuple[State, Any]:
    """Run `method` until every row is done or the budget is spent."""
    be = system.be

    def unfinished(carry: tuple[State, Any]) -> Array:
        state = carry[0]
        return state.active.any() & (state.spent < max_iter)

    def step(carry: tuple[State, Any]) -> tuple[State, Any]:
        state, memory = carry
        proposal, memory, count = method.step(state, memory, max_iter - state.spent)
        return advance(system, method, state, proposal, be.control.asarray(count, dtype="int32")), memory

    return be.while_loop(unfinished, step, (state, method.start(state) if memory is None else memory))


def column(be: Backend, values: Array, like: Array) -> Array:
    """Control values as a `(rows, 1)` array that scales the rows of `like`."""
    return be.constant(values[:, None], like)
