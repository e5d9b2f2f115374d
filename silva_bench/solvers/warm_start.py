"""Judging a point that has no history: one plain step from it stands in for the point before."""

from typing import Any

from silva_bench.backends import Array
from silva_bench.solvers.driver import Method, State, System, advance, iterate
from silva_bench.solvers.status import MAX_ITER, Outcome
from silva_bench.solvers.stopping import FixedPoint


def _one_step_on(system: FixedPoint, state: State, rows: Array) -> State:
    be = system.be
    x = be.select(rows, state.x + state.residual, state.x)
    return state._replace(
        x=x, residual=be.cond(rows.any(), lambda: system.residual(x), lambda: state.residual)
    )


def iterate_from_start(system: FixedPoint, method: Method, max_iter: int) -> tuple[State, Any]:
    """`iterate`, in which a start that proves to be the answer takes no iteration.

    Such rows spend the first step on being judged, so that the stopping rule is compiled only once.
    """
    be, state = system.be, system.begin()
    if system.has_one_root:
        return iterate(system, method, state, max_iter)
    warm = state.active & (state.norm <= system.allowed(system.scale))

    def back_to_start(_: System, method: Method, state: State, proposal: Array, count: Array) -> State:
        on_trial = warm & (state.spent == 0)
        after = advance(system, method, state, be.select(on_trial, system.start, proposal), count)
        return after._replace(iterations=after.iterations * ~on_trial)

    return iterate(system, method, _one_step_on(system, state, warm), max_iter, advance=back_to_start)


def judge(system: FixedPoint, x: Array, steps: int) -> Outcome:
    """The outcome of `steps` steps that someone else took from the system's start to `x`."""
    first = system.begin()
    there = first._replace(
        x=x, residual=system.residual(x), status=0 * first.status + MAX_ITER, idle=first.idle + 1
    )
    # No further step will come, so a residual at the rounding floor is accepted at once.
    method = Method()
    method.floor_patience, method.patience = 0, steps + 1
    state = advance(system, method, _one_step_on(system, there, there.active), x, first.spent + steps)
    return Outcome(state.status, system.norm(state.residual), state.iterations)
