"""Plain fixed-point steps, each one tested."""

from typing import Any

from silva_bench.backends import Array
from silva_bench.solvers.driver import Method, State


class Picard(Method):
    accelerated = False

    def __init__(self, damping: float = 1.0) -> None:
        self.damping = damping

    def step(self, state: State, memory: Any, budget: Array) -> tuple[Array, Any, Array]:
        return state.x + self.damping * state.residual, memory, 1
