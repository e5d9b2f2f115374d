"""Restarted GMRES (Saad and Schultz 1986) with right preconditioning.

This is the adaptive "simpler GMRES" (Jiránek and Rozložník 2010): it orthonormalises the images of the search
directions, so the minimiser is updated in place and no Hessenberg system has to be solved for each row.
"""

from typing import Any, NamedTuple

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.basis import Basis, empty_basis, extend
from silva_bench.solvers.criteria import Linear, ScaledNorm
from silva_bench.solvers.driver import REQUIRED_FALL, Method, State, begin, column, iterate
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
    floor_patience = 0

    def __init__(self, system: Linear, restart: int, preconditioner: Map | None) -> None:
        self.system, self.preconditioner = system, preconditioner or (lambda vector: vector)
        self.slots = min(restart, system.rhs.shape[1])
        self.patience = 3 * self.slots

    def step(self, state: State, memory: Any, budget: Array) -> tuple[Array, Any, Array]:
        be, xp = self.system.be, self.system.be.xp
        # The cycle works on a unit residual, and aims a little low because its own estimate drifts.
        goal = column(
            be, be.control.clip(0.5 / state.error_ratio, self.system.eps, 0.9 * REQUIRED_FALL), state.x
        )
        zero = xp.zeros_like(state.x)
        length = column(be, self.system.norm(state.residual), state.x)
        residual = be.select(state.active, state.residual / length, zero)

        def unfinished(cycle: Cycle) -> Array:
            return (cycle.slot < be.control.minimum(self.slots, budget)) & be.to_control(
                xp.any(cycle.norm > goal)
            )

        def advance(cycle: Cycle) -> Cycle:
            step = self.preconditioner(cycle.search)
            image = self.system.product(step)
            unit = ScaledNorm(be, image).inverse_unit
            basis, direction, step = extend(be, cycle.basis, cycle.slot, image * unit, step * unit, passes=2)
            weight = xp.where(cycle.norm > goal, xp.sum(direction * cycle.residual, axis=1, keepdims=True), 0)
            residual = cycle.residual - weight * direction
            norm = xp.linalg.vector_norm(residual, axis=1, keepdims=True)
            # A residual that barely moved is nearly in the span already; the new direction is not.
            search = xp.where((norm < PROGRESS * cycle.norm) & (norm > 0), residual / norm, direction)
            return Cycle(basis, cycle.slot + 1, cycle.correction + weight * step, residual, norm, search)

        norm = column(be, state.active, state.x)
        first = Cycle(empty_basis(be, self.slots, zero), 0 * state.spent, zero, residual, norm, residual)
        last = be.while_loop(unfinished, advance, first)
        return (
            state.x + last.correction * length,
            memory,
            be.control.maximum(last.slot, 1),
        )


def solve_linear(system: Linear, method: Method, max_iter: int, guess: Array = None) -> tuple[Array, Outcome]:
    be = system.be
    if guess is None:
        x, residual = be.xp.zeros_like(system.rhs), system.rhs
        statistics = system.statistics(system.scale, 0 * system.scale)
    else:
        x, (residual, statistics) = guess, system.evaluate(guess)
    state, _ = iterate(system, method, begin(be, x, residual, statistics, system.scale), max_iter)
    return state.answer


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
    system = Linear(be, product, rhs, tol)
    return solve_linear(system, Gmres(system, restart, preconditioner), max_iter, guess)
