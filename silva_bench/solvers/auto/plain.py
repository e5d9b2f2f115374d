"""Plain iteration with few checks, extrapolated where it is slow."""

from typing import NamedTuple

from silva_bench.backends import Array
from silva_bench.solvers.auto import constants
from silva_bench.solvers.auto.extrapolation import TRIAL_STRIDES, cycle
from silva_bench.solvers.driver import REQUIRED_FALL, Method, State
from silva_bench.solvers.stopping import FixedPoint


class _LastCheck(NamedTuple):
    norm: Array
    error_ratio: Array
    steps: Array


class PlainIteration(Method):
    """Runs of unchecked iterations, each as long as the observed contraction says that it must be."""

    def __init__(self, system: FixedPoint, damping: float, patience: Array) -> None:
        self.system, self.damping, self.patience = system, damping, patience

    def start(self, state: State) -> _LastCheck:
        return _LastCheck(state.norm, state.error_ratio, 0 * state.spent)

    def _steps_needed(self, state: State, last: _LastCheck) -> Array:
        """For the slowest row; infinite if one does not contract."""
        control = self.system.be.control
        fall = control.log(control.fmax(last.norm / state.norm, last.error_ratio / state.error_ratio))
        left = control.log(
            constants.AIM * control.fmax(state.error_ratio, state.norm / (REQUIRED_FALL * state.peak))
        )
        needed = control.where(fall > 0, last.steps.astype(fall.dtype) * left / fall, control.inf)
        return control.where(state.active, needed, 0).max()

    def step(self, state: State, last: _LastCheck, budget: Array) -> tuple[Array, _LastCheck, Array]:
        be, control, step = self.system.be, self.system.be.control, self.system.relaxed(self.damping)
        needed = control.where(last.steps == 0, constants.FIRST_STEPS, self._steps_needed(state, last))
        # Even strides make a cycle a whole number of periods 2, 3, 4, 6 and 12.
        stride = control.clip(state.spent // (2 * constants.STRIDE_PACE) * 2, 2, constants.LONGEST_STRIDE)
        stride = control.minimum(stride, budget // (constants.DIFFERENCES + TRIAL_STRIDES))

        def unchecked() -> tuple[Array, Array]:
            longest = control.minimum(
                budget, control.maximum(constants.GROWTH * state.spent, constants.FIRST_STEPS)
            )
            count = control.clip(control.ceil(needed), 1, longest).astype("int32")
            return be.repeat(count - 1, step, state.x + self.damping * state.residual), count

        slow = (needed > control.minimum(constants.PLAIN_STEPS, budget)) & (stride > 0) & (last.steps > 0)
        x, count = be.cond(slow, lambda: cycle(self.system, step, state, stride), unchecked)
        return x, _LastCheck(state.norm, state.error_ratio, count), count

    def abandons(self, before: State, after: State) -> Array:
        """Rows that diverge past all recovery, or that have settled on a periodic orbit."""
        system = self.system
        stuck = after.active & (2 * after.norm > before.norm)

        def periodic() -> Array:
            above_rounding = after.norm > system.rounding_unit**0.5 * system.size(after.x)
            return (
                stuck & above_rounding & (system.size(after.x - before.x) < constants.PERIODIC * after.norm)
            )

        diverged = system.eps**2 * after.norm > system.scale + system.first_norm
        return diverged | system.be.cond(stuck.any(), periodic, lambda: stuck)
