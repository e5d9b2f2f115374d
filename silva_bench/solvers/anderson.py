"""Anderson acceleration by Gram-Schmidt, restarted when its memory is full.

There is no least-squares solve and so no ridge, which would tie the method to one scale.
"""

from typing import NamedTuple

from silva_bench.backends import Array
from silva_bench.solvers.basis import Basis, empty_basis, extend
from silva_bench.solvers.criteria import FixedPoint
from silva_bench.solvers.driver import Method, State, column

TOLERATED_GROWTH = 2


class Memory(NamedTuple):
    basis: Basis
    slot: Array
    image: Array
    """The plain step from the last accepted point."""
    residual: Array
    norm: Array
    extrapolated: Array


class Anderson(Method):
    def __init__(self, system: FixedPoint, damping: float, history: int | None) -> None:
        self.system, self.damping, self.history = system, damping, history

    def start(self, state: State) -> Memory:
        width = state.x.shape[1]
        # A memory as large as the state solves a linear problem exactly; on wide states a short one is cheaper.
        slots = min(width, self.history or (10 if width <= 32 else 5))
        image = state.x + self.damping * state.residual
        basis = empty_basis(self.system.be, slots, state.x)
        return Memory(basis, 0 * state.spent - 1, image, state.residual, state.norm, state.idle < 0)

    def step(self, state: State, memory: Memory, budget: Array) -> tuple[Array, Memory, Array]:
        be, control = self.system.be, self.system.be.control
        image = state.x + self.damping * state.residual
        slot = control.maximum(memory.slot, 0)
        unit = column(be, 1 / memory.norm, image)
        noise = column(be, self.system.eps * self.system.norm(image) / memory.norm, image)
        differences = (state.residual - memory.residual) * unit, (image - memory.image) * unit
        basis, _, _ = extend(be, memory.basis, slot, *differences, noise / 4)
        proposal = image - be.combine(basis.steps, be.project(basis.directions, state.residual, slot + 1))

        # An extrapolation that made things worse is replaced by the plain step that it displaced.
        ceiling = control.maximum(memory.norm, TOLERATED_GROWTH * state.best_norm)
        kept = ~memory.extrapolated | (state.norm <= ceiling)
        return (
            be.select(kept, proposal, memory.image),
            Memory(
                basis,
                (memory.slot + 1) % len(basis.steps),
                be.select(kept, image, memory.image),
                be.select(kept, state.residual, memory.residual),
                control.where(kept, state.norm, memory.norm),
                kept & (memory.slot >= 0),
            ),
            1,
        )
