"""Broyden's "good" method (Broyden 1965), in limited memory and restarted when that is full.

It steps by H r, and after a step s that lowers the residual by y it adds (s - H y) s^T H / (s^T H y) to H.
"""

from typing import NamedTuple

from silva_bench.backends import Array, Backend
from silva_bench.solvers.basis import DEPENDENT
from silva_bench.solvers.driver import Method, State, column
from silva_bench.solvers.stopping import FixedPoint

DEFAULT_HISTORY = 30
"""A restart discards the inverse, which SHINE needs, so most solves should end before one."""
TOLERATED_GROWTH = 1e3
"""Broyden's residual often rises on the way; a rise beyond this comes from a nearly singular update."""


class Inverse(NamedTuple):
    """I + sum of `left[k] right[k]^T` over each row's first `rank` slots, an estimate of inv(I - J)."""

    left: Array
    right: Array
    rank: Array

    def apply(self, be: Backend, vector: Array, transposed: bool = False) -> Array:
        left, right = (self.right, self.left) if transposed else (self.left, self.right)
        weights = be.project(right, vector, be.across_rows(maxima=[self.rank])[0])
        live = be.control.arange(len(weights))[:, None] < self.rank
        return vector + be.combine(left, weights * be.constant(live, weights))


class Memory(NamedTuple):
    inverse: Inverse
    slot: Array
    x: Array
    residual: Array
    norm: Array


class Broyden(Method):
    def __init__(self, system: FixedPoint, damping: float, history: int | None) -> None:
        self.system, self.damping, self.history = system, damping, history or DEFAULT_HISTORY

    def start(self, state: State) -> Memory:
        left, right = (self.system.be.zeros((self.history, *state.x.shape), state.x) for _ in range(2))
        return Memory(
            Inverse(left, right, 0 * state.idle), 0 * state.spent - 1, state.x, state.residual, state.norm
        )

    def _update(self, state: State, memory: Memory, kept: Array) -> Inverse:
        be, xp, control = self.system.be, self.system.be.xp, self.system.be.control
        old, slot = memory.inverse, control.maximum(memory.slot, 0)
        base = old._replace(rank=control.minimum(old.rank, slot) * kept)
        moved = state.x - memory.x
        unit = column(be, 1 / self.system.norm(moved), moved)
        moved, predicted = moved * unit, base.apply(be, (memory.residual - state.residual) * unit)
        (curvature,) = be.along_rows(sums=[moved * predicted])
        usable = kept & (abs(curvature) > DEPENDENT * self.system.eps)
        pair = (moved - predicted) / column(be, curvature, moved), base.apply(be, moved, transposed=True)
        # Finished rows keep their factors, which SHINE reuses.
        left, right = (
            be.store(
                buffer,
                slot,
                be.select(state.active, be.select(usable, new, xp.zeros_like(new)), buffer[slot]),
            )
            for buffer, new in zip((old.left, old.right), pair, strict=True)
        )
        return Inverse(
            left, right, control.where(state.active, control.where(usable, slot + 1, base.rank), old.rank)
        )

    def step(self, state: State, memory: Memory, budget: Array) -> tuple[Array, Memory, Array]:
        be, control = self.system.be, self.system.be.control
        # After a wild step, go back and start again from the identity.
        wild = ~(state.norm <= TOLERATED_GROWTH * memory.norm) & (memory.inverse.rank > 0)
        inverse = self._update(state, memory, ~wild)
        x, residual = be.select(wild, memory.x, state.x), be.select(wild, memory.residual, state.residual)
        slot = be.any_row(~(wild & state.active)) * ((memory.slot + 1) % self.history)
        memory = Memory(inverse, slot, x, residual, control.where(wild, memory.norm, state.norm))
        return x + self.damping * inverse.apply(be, residual), memory, 1
