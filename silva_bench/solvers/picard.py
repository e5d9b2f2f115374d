"""Plain fixed-point steps."""

from typing import Any

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.driver import Method, State

FIRST_BURST = 3


class Picard(Method):
    def __init__(self, damping: float = 1.0) -> None:
        self.damping = damping

    def step(self, state: State, memory: Any, budget: Array) -> tuple[Array, Any, Array]:
        return state.x + self.damping * state.residual, memory, 1


class Bursts(Method):
    """Steps `x + gain(residual(x))` with no test between them, as many as their contraction says are left.

    `advance` is that step as a function of x. The method gives way once more than `limit` would be needed.
    Its memory is an earlier residual norm and the number of steps since.
    """

    def __init__(self, be: Backend, gain: Map, advance: Map, limit: int) -> None:
        self.be, self.gain, self.advance, self.limit = be, gain, advance, limit

    def start(self, state: State) -> tuple[Array, Array]:
        return state.norm, 0 * state.spent

    def needed(self, state: State, memory: tuple[Array, Array]) -> Array:
        """The further steps that each row needs: below zero if it took too many."""
        control = self.be.control
        earlier_norm, count = memory
        fall = control.log(earlier_norm / state.norm)
        return control.where(fall > 0, count * control.log(state.excess) / fall, control.inf)

    def length(self, state: State, memory: tuple[Array, Array]) -> Array:
        control = self.be.control
        longest = control.where(state.active, self.needed(state, memory), 0).max()
        return control.where(memory[1] == 0, FIRST_BURST, longest)

    def wanted(self, state: State, memory: tuple[Array, Array]) -> Array:
        return self.length(state, memory) <= self.limit

    def step(self, state: State, memory: tuple[Array, Array], budget: Array) -> tuple[Array, Any, Array]:
        control = self.be.control
        # Early steps contract faster than late ones: so allow for more, and look again before going far.
        length = control.ceil(self.length(state, memory) * 1.1 - 0.3).astype("int32")
        longest = control.minimum(FIRST_BURST + 4 * state.spent, budget)
        x, count = self.burst(state, control.minimum(control.maximum(length, 1), longest))
        return x, (state.norm, count), count

    def burst(self, state: State, count: Array) -> tuple[Array, Array]:
        """The point after at most `count` steps, and how many were taken."""
        return self.be.repeat(count - 1, self.advance, state.x + self.gain(state.residual)), count
