"""Plain fixed-point steps."""

from typing import Any

from silva_bench.backends import Array
from silva_bench.solvers.criteria import FixedPoint
from silva_bench.solvers.driver import Method, State

FIRST_BURST = 3


class Picard(Method):
    def __init__(self, damping: float = 1.0) -> None:
        self.damping = damping

    def step(self, state: State, memory: Any, budget: Array) -> tuple[Array, Any, Array]:
        return state.x + self.damping * state.residual, memory, 1


class Bursts(Method):
    """Plain steps with no test between them, as many as the observed contraction says are left.

    It gives way as soon as more than `limit` would be needed.
    """

    def __init__(self, system: FixedPoint, damping: float, limit: int) -> None:
        self.system, self.damping, self.limit = system, damping, limit

    def start(self, state: State) -> tuple[Array, Array]:
        return state.norm, 0 * state.spent

    def _needed(self, state: State, memory: tuple[Array, Array]) -> Array:
        control = self.system.be.control
        earlier_norm, count = memory
        fall = control.log(earlier_norm / state.norm)
        needed = control.where(fall > 0, count * control.log(state.excess) / fall, control.inf)
        return control.where(count == 0, FIRST_BURST, control.where(state.active, needed, 0).max())

    def wanted(self, state: State, memory: tuple[Array, Array]) -> Array:
        return self._needed(state, memory) <= self.limit

    def step(self, state: State, memory: tuple[Array, Array], budget: Array) -> tuple[Array, Any, Array]:
        be, f, damping = self.system.be, self.system.f, self.damping
        needed = be.control.ceil(self._needed(state, memory)).astype("int32")
        count = be.control.minimum(be.control.maximum(needed, 1), budget)
        if damping == 1:
            x = be.repeat(count - 1, f, state.x + state.residual)
        else:
            x = be.repeat(count - 1, lambda x: x + damping * (f(x) - x), state.x + damping * state.residual)
        return x, (state.norm, count), count
