"""The methods for rows that plain iteration gives up, in runs that hold their memory only while they last."""

from typing import Any

from silva_bench.backends import Array
from silva_bench.solvers.auto import constants
from silva_bench.solvers.criteria import ROUNDING_FLOOR
from silva_bench.solvers.driver import Method, State, shortfall
from silva_bench.solvers.gmres import Gmres
from silva_bench.solvers.resolvent import Resolvent
from silva_bench.solvers.status import CONVERGED, MAX_ITER
from silva_bench.solvers.stopping import FixedPoint

Move = tuple[State, Array, Array]
"""The state that a proposal is compared with, the proposal, and the iterations between them."""


def run(system: FixedPoint, method: Method, state: State, budget: Array, limit: Array) -> Move:
    """Steps that watch only the norm. Each row's last is left to the stopping rule, which needs a near pair.

    `limit` holds the iterations at which each row must end.
    """
    be, control = system.be, system.be.control
    goal = state.norm / (constants.AIM * shortfall(be, state))
    last = state.spent + control.minimum(budget, constants.RESCUE_RUN) - 1

    def step(carry: tuple[State, Any, Array]) -> tuple[State, Any, Array]:
        at, memory, proposal = carry
        following, memory, _ = method.step(at, memory, budget)
        proposal = be.select(at.active, following, proposal)
        residual = system.residual(proposal)
        norm, size = system.sizes(residual, proposal)
        idle = (at.idle + 1) * ~(norm < at.best_norm)
        resting = (idle % method.floor_patience == 1) & (idle > 1) & (norm <= system.eps**0.5 * size)
        lost = ~(control.isfinite(norm) | control.isfinite(at.norm))
        ends = (norm <= goal) | resting | lost | (at.iterations + 1 >= limit) | (at.spent >= last)
        moves = at.active & ~ends
        moved = at._replace(
            x=be.select(moves, proposal, at.x),
            residual=be.select(moves, residual, at.residual),
            norm=control.where(moves, norm, at.norm),
            best_norm=control.where(moves & (idle == 0), norm, at.best_norm),
            idle=control.where(moves, idle, at.idle),
            iterations=at.iterations + moves,
            status=control.where(moves, MAX_ITER, CONVERGED).astype("int32"),
            spent=at.spent + be.any_row(moves),
        )
        return moved, memory, proposal

    end, _, proposal = be.while_loop(
        lambda carry: be.any_row(carry[0].active), step, (state, method.start(state), state.x)
    )
    return end._replace(status=state.status), proposal, control.ones_like(state.spent)


def krylov_cycle(system: Resolvent, method: Gmres, state: State, budget: Array, limit: Array) -> Move:
    be = system.be
    # The rounding of the large equations is no part of what is left to solve.
    unsolved = abs(state.residual) > ROUNDING_FLOOR * system.eps * abs(state.x)
    left = state._replace(residual=be.xp.where(unsolved, state.residual, 0))
    (most_used,) = be.across_rows(maxima=[be.control.where(state.active, state.iterations - limit, -budget)])
    proposal, _, count = method.step(left, (), -most_used)
    return state, proposal, count
