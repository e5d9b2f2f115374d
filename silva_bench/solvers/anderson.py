"""Anderson acceleration (Anderson 1965; Walker and Ni 2011), restarted when its memory is full.

Each step takes the combination of recent points whose residual is least, and one plain step from there.
Gram-Schmidt solves that least-squares problem, so there is no ridge to tie the method to one scale.
"""

from typing import NamedTuple

from silva_bench.backends import Array
from silva_bench.solvers.basis import Basis, empty_basis, extend
from silva_bench.solvers.driver import Method, State, column
from silva_bench.solvers.stopping import FixedPoint

TOLERATED_GROWTH = 2
"""A step may raise the residual to this many times its best: the method is not monotone."""


def default_history(width: int) -> int:
    """A memory as large as the state solves a linear problem exactly; wide states get a short one."""
    return 10 if width <= 16 else 5


class Memory(NamedTuple):
    basis: Basis
    slot: Array
    """-1 while there is no earlier point to compare with."""
    image: Array
    """Where the plain step from the last accepted point led."""
    residual: Array
    norm: Array
    extrapolated: Array


class Anderson(Method):
    def __init__(self, system: FixedPoint, damping: float, history: int | None) -> None:
        self.system, self.damping, self.history = system, damping, history

    def start(self, state: State) -> Memory:
        width = state.x.shape[1]
        basis = empty_basis(self.system.be, min(width, self.history or default_history(width)), state.x)
        return Memory(basis, 0 * state.spent - 1, state.x, state.residual, state.norm, state.idle < 0)

    def step(self, state: State, memory: Memory, budget: Array) -> tuple[Array, Memory, Array]:
        be, control = self.system.be, self.system.be.control
        image, slot = state.x + self.damping * state.residual, control.maximum(memory.slot, 0)
        unit = column(be, (memory.slot >= 0) / memory.norm, image)
        noise = self.system.eps * self.system.norm(image) / (2 * memory.norm)
        basis, _, _ = extend(
            be,
            memory.basis,
            slot,
            (state.residual - memory.residual) * unit,
            (image - memory.image) * unit,
            noise,
        )
        proposal = image - be.combine(basis.steps, be.project(basis.directions, state.residual, slot + 1))

        # An extrapolation that made things worse is replaced by the plain step that it displaced.
        kept = ~memory.extrapolated | (
            state.norm <= control.maximum(memory.norm, TOLERATED_GROWTH * state.best_norm)
        )
        remembered = Memory(
            basis,
            (memory.slot + 1) % len(basis.steps),
            be.select(kept, image, memory.image),
            be.select(kept, state.residual, memory.residual),
            control.where(kept, state.norm, memory.norm),
            kept & (memory.slot >= 0),
        )
        return be.select(kept, proposal, memory.image), remembered, 1
