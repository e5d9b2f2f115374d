"""Newton-Armijo for fixed points; its linear systems are solved densely or by GMRES.

C. T. Kelley, Solving Nonlinear Equations with Newton's Method (SIAM, 2003): chapter 1 for the halving line
search, 2 for reusing a factorisation, 3 for Newton-Krylov. One full step uphill is allowed, as in the
watchdog technique of Chamberlain, Powell, Lemarechal and Pedersen (1982).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from silva_bench.backends import Array
from silva_bench.solvers.dense import jacobians, require_dense_size
from silva_bench.solvers.driver import Method, State, System, column
from silva_bench.solvers.gmres import gmres

SHORTEST_STEP = 1 / 16
"""Below this share of a step, a larger but finite residual is accepted: Newton need not be monotone."""
REUSE_STEPS = 6
"""An old factorisation is kept while it promises to finish within this many steps."""
KRYLOV_BUDGET = 1000
"""Products for one Newton step. GMRES stops sooner when it stagnates, and any step is judged afterwards."""


class Memory(NamedTuple):
    x: Array
    """The last accepted point."""
    residual: Array
    norm: Array
    error_ratio: Array
    length: Array
    exact: Array
    """Whether the step from `x` used the Jacobian at `x`."""
    wandering: Array
    """Whether the last step went on from a worse point than `x`."""
    factors: Any


class Newton(Method):
    floor_patience = 2
    patience = 20
    retreats = 10

    def __init__(self, system: System, damping: float) -> None:
        self.system, self.be, self.damping = system, system.be, damping

    def first_factors(self, state: State) -> Any:
        return ()

    def direction(self, state: State, base: Memory, stale: Array) -> tuple[Array, Array, Any]:
        """The Newton step from `base.x`, which rows used the current Jacobian, and the factors to keep."""
        raise NotImplementedError

    def start(self, state: State) -> Memory:
        unknown = self.be.control.full_like(state.norm, np.inf)
        length = self.be.control.ones_like(state.norm)
        return Memory(
            state.x,
            state.residual,
            unknown,
            unknown,
            length,
            state.active,
            state.idle < 0,
            self.first_factors(state),
        )

    def _moved(self, memory: Memory, state: State, rows: Array) -> Memory:
        be, where = self.be, self.be.control.where
        return memory._replace(
            x=be.select(rows, state.x, memory.x),
            residual=be.select(rows, state.residual, memory.residual),
            norm=where(rows, state.norm, memory.norm),
            error_ratio=where(rows, state.error_ratio, memory.error_ratio),
        )

    def step(self, state: State, memory: Memory, budget: Array) -> tuple[Array, Memory, Array]:
        be, control = self.be, self.be.control
        finite = control.isfinite(state.norm)
        better = (state.norm < memory.norm) | (state.error_ratio < memory.error_ratio)
        kept = finite & (better | (memory.exact & (memory.length <= SHORTEST_STEP)))
        # On stiff equations a full step often raises the residual and the next one lands: try that first.
        wandering = ~kept & finite & memory.exact & (memory.length == 1) & ~memory.wandering
        shorter = control.where(memory.exact & ~wandering, memory.length / 2, memory.length)
        length = control.where(kept, 1, shorter).astype(state.norm.dtype)
        rate = state.error_ratio / memory.error_ratio
        slow = ~(
            state.error_ratio * rate ** control.minimum(REUSE_STEPS, budget // 2).astype(rate.dtype) <= 1
        )

        memory = self._moved(memory, state, kept)
        base = self._moved(memory, state, wandering)
        direction, exact, factors = self.direction(state, base, state.active & (slow | ~kept))
        x = base.x + column(be, self.damping * length, state.x) * direction
        return x, memory._replace(length=length, exact=exact, wandering=wandering, factors=factors), 1


class DenseNewton(Newton):
    """Keeps its factorisation while that converges fast."""

    def first_factors(self, state: State) -> Any:
        """A zero pivot, which asks for a factorisation."""
        be, (rows, width) = self.be, require_dense_size(state.x)
        return be.zeros((rows, width, width), state.x), be.xp.ones_like(state.x, dtype=be.xp.int32)

    def direction(self, state: State, base: Memory, stale: Array) -> tuple[Array, Array, Any]:
        be = self.be
        stale = stale | (state.active & be.to_control(base.factors[0][:, 0, 0] == 0))

        def refresh() -> tuple[Array, ...]:
            matrices = -jacobians(be, self.system.residual, base.x)
            return tuple(
                be.select(stale, *pair) for pair in zip(be.lu_factor(matrices), base.factors, strict=True)
            )

        factors: Any = be.cond(be.any_row(stale), refresh, lambda: base.factors)
        step = be.lu_solve(factors, base.residual)
        # Singular factors must not end the solve while a fresh Jacobian may still serve.
        return be.xp.where(be.xp.isfinite(step), step, 0), stale, factors


class KrylovNewton(Newton):
    def __init__(self, system: System, damping: float, restart: int) -> None:
        super().__init__(system, damping)
        self.restart = restart

    def direction(self, state: State, base: Memory, stale: Array) -> tuple[Array, Array, Any]:
        be = self.be
        product: Callable[[Array], Array] = be.linearize(self.system.residual, base.x)[1]
        # No more accuracy is asked of the last step than the tolerance still needs.
        forcing = be.control.clip(0.1 / base.error_ratio, 1e-4, 1e-2)
        rhs = be.select(state.active, base.residual, be.xp.zeros_like(state.x))
        return (
            gmres(be, lambda v: -product(v), rhs, forcing, KRYLOV_BUDGET, self.restart)[0],
            state.active,
            (),
        )
