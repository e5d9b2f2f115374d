"""The one loop behind every solver: step, evaluate the true residual, judge each row."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from silva_bench.backends import Array, Backend
from silva_bench.solvers.status import CONVERGED, DRIFTING, MAX_ITER, NON_FINITE, STALLED, Outcome

REQUIRED_FALL = 0.01
"""A residual must fall to this share of its peak. Otherwise x = x + 1 passes once x is large enough."""
RATIO_PROGRESS = 0.9
"""The error ratio is an estimate that wavers, so only a fall to this share of its best counts as progress."""


class ResidualStatistics(NamedTuple):
    """The size of a residual, as control values per row."""

    norm: Array
    error_ratio: Array
    """The residual in multiples of what the tolerance allows."""
    rounding: Array
    """The residual that rounding alone leaves at this point."""
    at_floor: Array = False
    """Whether the residual would be accepted if it could not be lowered."""
    condition: Array = None
    """How many times the error exceeds the residual, if that has been estimated."""
    drifting: Array = None
    """Whether the residual is small although no solution is near."""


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
    def answer(self) -> tuple[Array, Outcome]:
        return self.x, Outcome(self.status, self.norm, self.iterations)


class Method:
    """A way to propose the next point."""

    accelerated: Array = True
    """Whether its points are other than plain iteration's."""
    floor_patience: Array = 10
    """Idle iterations after which a residual at the rounding floor is accepted."""
    patience: Array = 500
    """Idle iterations after which a row is given up."""
    retreats = 0
    """Idle iterations for which the method may keep stepping back from non-finite points."""

    def start(self, state: State) -> Any:
        return ()

    def step(self, state: State, memory: Any, budget: Array) -> tuple[Array, Any, Array]:
        """The next point, the new memory, and how many of the `budget` iterations that took."""
        raise NotImplementedError

    def move(self, state: State, memory: Any, budget: Array) -> tuple[State, Array, Any, Array]:
        """The state that the next point is compared with, then what `step` returns."""
        return state, *self.step(state, memory, budget)

    def abandons(self, before: State, after: State) -> Array:
        """The rows that the last step showed to be beyond this method."""
        return False


class System(Protocol):
    """Equations `residual(x) = 0`, signed like `f(x) - x`: a plain step adds the residual."""

    @property
    def be(self) -> Backend: ...

    def residual(self, x: Array) -> Array: ...

    def evaluate(self, x: Array, earlier: State, method: Method) -> tuple[Array, ResidualStatistics]:
        """The residual at `x`, which `method` reached from `earlier`, and its size."""


def begin(be: Backend, x: Array, residual: Array, statistics: ResidualStatistics, scale: Array) -> State:
    """The state at a start point; `scale` is its size in the residual's units."""
    control, (norm, error_ratio, rounding, *_) = be.control, statistics
    peak = control.maximum(norm, scale)
    met = (error_ratio <= 1) & (control.maximum(norm, rounding) <= REQUIRED_FALL * peak)
    status = control.where(control.isfinite(norm), control.where(met, CONVERGED, MAX_ITER), NON_FINITE)
    none = control.zeros(len(norm), "int32")
    return State(
        x=x,
        residual=residual,
        norm=norm,
        error_ratio=error_ratio,
        best_norm=norm,
        best_ratio=error_ratio,
        peak=peak,
        condition=control.ones_like(norm),
        rounding=rounding,
        idle=none,
        iterations=none,
        status=status.astype("int32"),
        spent=control.zeros((), "int32"),
    )


def advance(system: System, method: Method, state: State, proposal: Array, count: Array) -> State:
    """Move the active rows to `proposal`, which took `count` iterations, and judge the result."""
    be, control, active = system.be, system.be.control, state.active
    x = be.select(active, proposal, state.x)
    # Finished rows are evaluated and judged again, so rows that turn out to be coupled cannot pass wrongly.
    residual, (norm, error_ratio, rounding, at_floor, condition, drifting) = system.evaluate(x, state, method)
    finite = control.isfinite(norm)
    improved = (norm < state.best_norm) | (error_ratio < RATIO_PROGRESS * state.best_ratio)
    idle = (state.idle + count) * ~improved
    peak = control.where(finite & (norm > state.peak), norm, state.peak)
    after = State(
        x=x,
        residual=residual,
        norm=norm,
        error_ratio=error_ratio,
        best_norm=control.fmin(state.best_norm, norm),
        best_ratio=control.fmin(state.best_ratio, error_ratio),
        peak=peak,
        condition=state.condition if condition is None else condition,
        rounding=rounding,
        idle=idle,
        iterations=state.iterations + count * active,
        status=state.status,
        spent=state.spent + count,
    )
    small = (error_ratio <= 1) | (at_floor & (idle >= method.floor_patience))
    met = small & finite & (control.maximum(norm, rounding) <= REQUIRED_FALL * peak)
    broken = ~(finite | control.isfinite(state.norm)) & ((idle >= method.retreats) | ~active)
    stalled = (idle >= method.patience) | (state.status == STALLED)
    stalled = stalled | method.abandons(state, after._replace(status=control.where(met, CONVERGED, MAX_ITER)))
    status = control.where(
        met, CONVERGED, control.where(broken, NON_FINITE, control.where(stalled, STALLED, MAX_ITER))
    )
    if drifting is not None:
        status = control.where(drifting, DRIFTING, status)
    return after._replace(status=status.astype("int32"))


Advance = Callable[[System, Method, State, Array, Array], State]


def iterate(
    system: System, method: Method, state: State, max_iter: int, advance: Advance = advance
) -> tuple[State, Any]:
    """Run `method` until every row is done or the budget is spent."""
    be = system.be

    def unfinished(carry: tuple[State, Any]) -> Array:
        state = carry[0]
        return be.any_row(state.active & (state.spent < max_iter))

    def step(carry: tuple[State, Any]) -> tuple[State, Any]:
        state, proposal, memory, count = method.move(*carry, max_iter - carry[0].spent)
        return advance(system, method, state, proposal, be.control.asarray(count, dtype="int32")), memory

    return be.while_loop(unfinished, step, (state, method.start(state)))


def shortfall(be: Backend, state: State) -> Array:
    """By how many times each row's residual has still to fall."""
    return be.control.fmax(state.error_ratio, state.norm / (REQUIRED_FALL * state.peak))


def column(be: Backend, values: Array, like: Array) -> Array:
    """Control values as a `(rows, 1)` array that scales the rows of `like`."""
    return be.constant(values[:, None], like)
