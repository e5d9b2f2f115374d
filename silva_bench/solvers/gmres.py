"""Restarted GMRES (Saad and Schultz 1986) with right preconditioning.

This is the adaptive "simpler GMRES" (Jiránek and Rozložník 2010): it orthonormalises the images of the search
directions, so the minimiser is updated in place and no Hessenberg system has to be solved for each row.
"""

from typing import Any, NamedTuple

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.basis import Basis, empty_basis, extend
from silva_bench.solvers.criteria import ScaledNorm, epsilon
from silva_bench.solvers.driver import REQUIRED_FALL, Method, State, column
from silva_bench.solvers.linear import Linear
from silva_bench.solvers.status import Outcome

PROGRESS = 0.9
"""The residual is the next search direction only if it fell below this share: the paper's threshold."""


class Cycle(NamedTuple):
    basis: Basis
    slot: Array
    correction: Array
    residual: Array
    norm: Array
    search: Array


class Gmres(Method):
    """Each step is one cycle on the residual of `product(x) = rhs`."""

    floor_patience = 0

    def __init__(self, be: Backend, product: Map, slots: int, preconditioner: Map | None = None) -> None:
        self.be, self.product, self.slots = be, product, slots
        self.preconditioner = preconditioner or (lambda vector: vector)
        self.patience = 3 * slots

    def step(self, state: State, memory: Any, budget: Array) -> tuple[Array, Any, Array]:
        be, xp, control = self.be, self.be.xp, self.be.control
        # The cycle works on a unit residual, and aims a little low because its own estimate drifts.
        goal = control.clip(0.5 / state.error_ratio, epsilon(be, state.x), 0.9 * REQUIRED_FALL)
        zero, length = xp.zeros_like(state.x), ScaledNorm(be, state.residual)(state.residual)
        working = state.active & (length > 0)
        residual = be.select(working, state.residual / column(be, length, zero), zero)

        def unfinished(cycle: Cycle) -> Array:
            return be.any_row((cycle.norm > goal) & (cycle.slot < control.minimum(self.slots, budget)))

        def advance(cycle: Cycle) -> Cycle:
            step = self.preconditioner(cycle.search)
            image = self.product(step)
            unit = ScaledNorm(be, image).inverse_unit
            basis, direction, step = extend(be, cycle.basis, cycle.slot, image * unit, step * unit, passes=2)
            overlap = be.along_rows(sums=[direction * cycle.residual])[0]
            weight = column(be, control.where(cycle.norm > goal, overlap, 0), zero)
            residual = cycle.residual - weight * direction
            norm = control.sqrt(be.along_rows(squares=[residual])[0])
            # A residual that barely moved is nearly in the span already; the new direction is not.
            moved = (norm < PROGRESS * cycle.norm) & (norm > 0)
            search = be.select(moved, residual / column(be, norm, zero), direction)
            return Cycle(basis, cycle.slot + 1, cycle.correction + weight * step, residual, norm, search)

        basis, norm = empty_basis(be, self.slots, zero), working.astype(length.dtype)
        last = be.while_loop(
            unfinished, advance, Cycle(basis, 0 * state.spent, zero, residual, norm, residual)
        )
        return state.x + last.correction * column(be, length, zero), memory, control.maximum(last.slot, 1)


def gmres(
    be: Backend,
    product: Map,
    rhs: Array,
    tol: float | Array | None,
    max_iter: int,
    restart: int,
    preconditioner: Map | None = None,
    guess: Array = None,
) -> tuple[Array, Outcome]:
    """Solve `product(x) = rhs` in each row."""
    method = Gmres(be, product, min(restart, rhs.shape[1]), preconditioner)
    return Linear(be, product, rhs, tol).solve(method, max_iter, guess)
