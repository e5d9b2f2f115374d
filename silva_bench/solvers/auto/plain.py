"""Plain iteration with few checks, extrapolated where it is slow."""

from typing import NamedTuple

from silva_bench.backends import Array, Backend
from silva_bench.solvers.auto import constants
from silva_bench.solvers.auto.extrapolation import TRIAL_STRIDES, cycle
from silva_bench.solvers.criteria import ROUNDING_FLOOR, STALLED_FLOOR
from silva_bench.solvers.driver import Method, State, shortfall
from silva_bench.solvers.stopping import FAST_CONDITION, FixedPoint


class _LastCheck(NamedTuple):
    norm: Array
    steps: Array
    pace: Array
    """The fall of each row's log residual per step."""
    cycled: Array
    extrapolated: Array


def _stride(be: Backend, spent: Array, budget: Array) -> Array:
    """The steps between a cycle's points. Even ones make it a whole number of periods 2, 3, 4, 6 and 12."""
    control = be.control
    even = control.minimum(control.maximum(spent // constants.STRIDE_PACE * 2, 2), constants.LONGEST_STRIDE)
    wanted = control.where(spent < constants.SINGLE_STRIDES, 1, even)
    return control.minimum(wanted, budget // (constants.DIFFERENCES + TRIAL_STRIDES))


class PlainIteration(Method):
    """Runs of unchecked iterations, each as long as the observed contraction says that it must be."""

    accelerated = False

    def __init__(self, system: FixedPoint, patience: Array) -> None:
        self.system, self.patience = system, patience

    def start(self, state: State) -> _LastCheck:
        never = self.system.be.control.zeros((), bool)
        return _LastCheck(state.norm, 0 * state.spent, 0 * state.norm, never, never)

    def _plain_step(self, x: Array) -> Array:
        damping = self.system.options.damping
        return self.system.f(x) if damping == 1 else x + damping * self.system.residual(x)

    def _forecast(self, state: State, last: _LastCheck) -> tuple[Array, Array]:
        """The steps that each row needs, infinite if it does not contract; and its pace."""
        system, be, control = self.system, self.system.be, self.system.be.control
        pace = control.log(last.norm / state.norm) / control.maximum(last.steps, 1).astype(state.norm.dtype)
        # Once the norm is down to its rounding, its fall says little about the entries that are left.
        small = state.norm <= system.allowed(state.rounding / system.eps)
        pace = control.where(small, control.fmax(pace, last.pace / 2), pace)
        aim = control.where(system.by_entry & ~small, constants.ENTRY_AIM, constants.AIM).astype(pace.dtype)
        needed = control.where(pace > 0, control.log(aim * shortfall(be, state)) / pace, control.inf)
        return control.where(state.active, needed, 0), pace

    def step(self, state: State, last: _LastCheck, budget: Array) -> tuple[Array, _LastCheck, Array]:
        system, be, control = self.system, self.system.be, self.system.be.control
        needed, pace = self._forecast(state, last)
        (most_needed,) = be.across_rows(maxima=[needed])
        at_floor = state.norm <= system.stalled_floor / system.eps * state.rounding
        # Rounding can hold a mode near -1 on a cycle of two, whose middle is far nearer to the root.
        cycling = (state.idle > 0) & at_floor
        # Rows that rounding keeps just short of the tolerance wait for checks, not for steps.
        arrived = (
            at_floor
            & (state.error_ratio <= STALLED_FLOOR / ROUNDING_FLOOR)
            & (state.condition <= FAST_CONDITION)
        )
        travelled = control.where(be.any_row(state.active & ~arrived), state.spent, constants.SINGLE_STRIDES)
        stride = _stride(be, travelled, budget)
        # After a cycle that did not repay its cost, plain steps double the count before the next one.
        in_vain = last.cycled & ~last.extrapolated & ~be.any_row(state.active & at_floor)

        def unchecked() -> tuple[Array, Array, Array]:
            longest = control.maximum(
                control.where(in_vain, 1, constants.GROWTH) * travelled, constants.FIRST_STEPS
            )
            count = control.minimum(
                control.fmax(control.ceil(most_needed), 1), control.minimum(budget, longest)
            )
            first = state.x + be.select(cycling, state.residual / 2, system.options.damping * state.residual)
            steps = count.astype("int32")
            return be.repeat(steps - 1, self._plain_step, first), steps, control.zeros((), bool)

        def extrapolated() -> tuple[Array, Array, Array]:
            start = state._replace(x=be.select(cycling, state.x + state.residual / 2, state.x))
            slowest = needed >= constants.SLOWEST_SHARE * control.minimum(most_needed, budget)
            return cycle(system, self._plain_step, start, stride, slowest)

        # After a cycle, the pace is already the extrapolated one.
        least = control.where(last.cycled, stride * constants.DIFFERENCES, constants.PLAIN_STEPS)
        slow = (most_needed > least) & (stride > 0) & (last.steps > 0) & ~in_vain
        x, count, jumped = be.cond(slow, extrapolated, unchecked)
        return x, _LastCheck(state.norm, count, pace, slow, jumped), count

    def abandons(self, before: State, after: State) -> Array:
        """Rows that diverge past all recovery, have settled on a periodic orbit, or would finish too late."""
        system, be = self.system, self.system.be
        diverged = system.eps**2 * after.norm > system.scale + system.first_norm
        above_noise = after.norm > system.options.rounding_unit**0.5 / system.eps * after.rounding
        stuck = after.active & (2 * after.norm > before.norm) & above_noise
        left = system.options.max_iter - after.spent
        short = (left <= constants.SHORT_BUDGET) & (left >= constants.FIRST_STEPS)

        def periodic_or_late() -> Array:
            periodic = stuck & (system.sizes(after.x - before.x)[0] < constants.PERIODIC * after.norm)
            fall = be.control.log(before.norm / after.norm)
            contracting = after.active & (fall > 0) & short
            runs_left = (left / (after.spent - before.spent)).astype(fall.dtype)
            late = be.control.log(after.error_ratio) > constants.SPARE_SHARE * runs_left * fall
            return periodic | (contracting & be.any_row(contracting & late))

        return diverged | be.cond(be.any_row(stuck | short), periodic_or_late, lambda: stuck)
