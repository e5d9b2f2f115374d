"""Judging a point that has no history: one plain step from it stands in for the point before."""

from silva_bench.backends import Array
from silva_bench.solvers.driver import Advance, Method, State, System, advance
from silva_bench.solvers.picard import Picard
from silva_bench.solvers.status import MAX_ITER, Outcome
from silva_bench.solvers.stopping import FixedPoint


def _one_step_on(system: FixedPoint, state: State, rows: Array) -> State:
    be = system.be

    def stepped() -> tuple[Array, Array]:
        x = be.select(rows, state.x + state.residual, state.x)
        return x, system.residual(x)

    x, residual = be.cond(be.any_row(rows), stepped, lambda: (state.x, state.residual))
    return state._replace(x=x, residual=residual)


def from_start(system: FixedPoint) -> tuple[State, Advance]:
    """The first state, and an `advance` under which a start that proves to be the answer takes no iteration.

    Such rows spend the first step on being judged, so that the stopping rule is compiled only once.
    """
    be, state = system.be, system.begin()
    if system.has_one_root:
        return state, advance
    warm = state.active & (state.norm <= system.allowed(system.scale))

    def back_to_start(_: System, method: Method, state: State, proposal: Array, count: Array) -> State:
        on_trial = warm & (state.spent == 0) & (state.iterations == 0)
        after = advance(system, method, state, be.select(on_trial, system.start, proposal), count)
        return after._replace(iterations=after.iterations * ~(on_trial & after.converged))

    return _one_step_on(system, state, warm), back_to_start


def judge(system: FixedPoint, x: Array, steps: int) -> Outcome:
    """The outcome of `steps` steps that someone else took from the system's start to `x`."""
    first = system.begin()
    there = first._replace(
        x=x, residual=system.residual(x), status=0 * first.status + MAX_ITER, idle=first.idle + 1
    )
    # No further step will come, so a residual at the rounding floor is accepted at once.
    method = Picard()
    method.floor_patience, method.patience = 0, steps + 1
    state = advance(system, method, _one_step_on(system, there, there.active), x, first.spent + steps)
    return Outcome(state.status, system.norm(state.residual), state.iterations)
