"""The equilibrium layer as a careful user of jaxopt writes it."""

import functools
import math
from typing import Any

import jaxopt

from silva_bench.measuring.peers.settings import MAX_ITER, MAX_RESTARTS, RIDGE, SLOW
from silva_bench.measuring.workloads.base import Array, Arrays, Ops
from silva_bench.measuring.workloads.equilibrium import Equilibrium


def choices(cell: Equilibrium) -> dict[str, list[str]]:
    histories = (5, 10, 20) if cell.contraction >= SLOW else (2, 5)
    return {
        "solver": ["plain", *(f"Anderson {history}" for history in histories)],
        "linear": ["BiCGStab", "plain", "GMRES"],
    }


def equilibrium(
    cell: Equilibrium, ops: Ops, arrays: Arrays, *, tol: float, solver: str, linear: str
) -> Array:
    def transition(z: Array, arrays: Arrays) -> Array:
        return cell.transition(ops, z, arrays)

    size = math.sqrt(cell.width * cell.batch)
    linear_solvers = {
        "BiCGStab": functools.partial(jaxopt.linear_solve.solve_bicgstab, tol=tol, maxiter=MAX_ITER),
        "GMRES": functools.partial(jaxopt.linear_solve.solve_gmres, tol=tol, maxiter=MAX_RESTARTS),
        "plain": functools.partial(_iterate_linear, tol=tol * size),
    }
    shared = {
        "maxiter": MAX_ITER,
        "tol": tol * size * cell.state_scale,
        "implicit_diff_solve": linear_solvers[linear],
    }
    if solver == "plain":
        method = jaxopt.FixedPointIteration(transition, **shared)
    else:
        history = int(solver.removeprefix("Anderson "))
        method = jaxopt.AndersonAcceleration(transition, history_size=history, ridge=RIDGE, **shared)
    return cell.objective(method.run(arrays["start"], arrays).params, arrays)


def _iterate_linear(matvec: Any, b: Array, tol: float) -> Array:
    """jaxopt's operator is J - I, so adding the residual is a step of the Neumann series."""
    method = jaxopt.FixedPointIteration(
        lambda u: u + matvec(u) - b, MAX_ITER, tol, implicit_diff=False, unroll=False
    )
    return method.run(-b).params
