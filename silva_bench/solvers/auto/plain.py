"""Plain iteration with few checks, extrapolated where it is slow."""

from typing import NamedTuple

from silva_bench.backends import Array
from silva_bench.solvers.auto import constants
from silva_bench.solvers.auto.extrapolation import TRIAL_STRIDES, cycle
from silva_bench.solvers.driver import REQUIRED_FALL, Method, State
from silva_bench.solvers.options import Options
from silva_bench.solvers.stopping import FixedPoint


class _LastCheck(NamedTuple):
    norm: Array
    steps: Array
    pace: Array
    """The fall of each row's log residual per step."""
    cycled: Array


class PlainIteration(Method):
    """Runs of unchecked iterations, each as long as the observed contraction says that it must be."""

    def __init__(self, system: FixedPoint, options: Options, patience: Array) -> None:
        self.system, self.options, self.patience = system, options, patience

    def start(self, state: State) -> _LastCheck:
        return _LastCheck(state.norm, 0 * state.spent, 0 * state.norm, state.spent < 0)

    def _forecast(self, state: State, last: _LastCheck) -> tuple[Array, Array]:
        """The steps that the slowest row needs, infinite if it does not contract; and each row's pace."""
        system, control = self.system, self.system.be.control
        steps = control.maximum(last.steps, 1).astype(state.norm.dtype)
        pace = control.log(last.norm / state.norm) / steps
        # Once the norm is down to its rounding, its fall says little about the entries that are left.
        small = state.norm <= system.allowed(state.rounding / system.eps)
        pace = control.where(small, control.fmax(pace, last.pace / 2), pace)
        aim = control.where(system.by_entry & ~small, constants.ENTRY_AIM, constants.AIM).astype(pace.dtype)
        left = control.log(aim * control.fmax(state.error_ratio, state.norm / (REQUIRED_FALL * state.peak)))
        needed = control.where(pace > 0, left / pace, control.inf)
        return control.where(state.active, needed, 0).max(), pace

    def step(self, state: State, last: _LastCheck, budget: Array) -> tuple[Array, _LastCheck, Array]:
        be, control, damping = self.system.be, self.system.be.control, self.options.damping
        step, (needed, pace) = self.system.relaxed(damping), self._forecast(state, last)
        # Rounding can hold a mode near -1 on a cycle of two, whose middle is far nearer to the root.
        cycling = (state.idle > 0) & (
            state.norm <= self.system.stalled_floor / self.system.eps * state.rounding
        )
        start = state._replace(x=be.select(cycling, state.x + state.residual / 2, state.x))
        first = be.select(cycling, start.x, state.x + damping * state.residual)
        # Even strides make a cycle a whole number of periods 2, 3, 4, 6 and 12.
        stride = control.clip(state.spent // constants.STRIDE_PACE * 2, 2, constants.LONGEST_STRIDE)
        stride = control.minimum(stride, budget // (constants.DIFFERENCES + TRIAL_STRIDES))

        def unchecked() -> tuple[Array, Array]:
            longest = control.minimum(
                budget, control.maximum(constants.GROWTH * state.spent, constants.FIRST_STEPS)
            )
            count = control.clip(control.ceil(needed), 1, longest).astype("int32")
            return be.repeat(count - 1, step, first), count

        # After a cycle, the pace is already the extrapolated one.
        least = control.where(last.cycled, stride * constants.DIFFERENCES, constants.PLAIN_STEPS)
        slow = (needed > least) & (stride > 0) & (last.steps > 0)
        x, count = be.cond(slow, lambda: cycle(self.system, step, start, stride), unchecked)
        return x, _LastCheck(state.norm, count, pace, slow), count

    def abandons(self, before: State, after: State) -> Array:
        """Rows that diverge past all recovery, have settled on a periodic orbit, or would finish too late."""
        system, control = self.system, self.system.be.control
        diverged = system.eps**2 * after.norm > system.scale + system.first_norm
        stuck = (
            after.active
            & (2 * after.norm > before.norm)
            & (after.norm > system.rounding_unit**0.5 * after.rounding / system.eps)
        )
        periodic = system.be.cond(
            stuck.any(),
            lambda: stuck & (system.size(after.x - before.x) < constants.PERIODIC * after.norm),
            lambda: stuck,
        )
        left, fall = self.options.max_iter - after.spent, control.log(before.norm / after.norm)
        contracting = (
            after.active & (fall > 0) & (left <= constants.SHORT_BUDGET) & (left >= constants.FIRST_STEPS)
        )
        runs_left = (left / (after.spent - before.spent)).astype(fall.dtype)
        late = contracting & (control.log(after.error_ratio) > constants.SPARE_SHARE * runs_left * fall)
        return diverged | periodic | (contracting & late.any())
