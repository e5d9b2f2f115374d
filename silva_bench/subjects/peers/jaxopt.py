"""jaxopt's fixed-point solvers with implicit differentiation."""

import math
from functools import partial
from typing import Any

import jaxopt

from silva_bench.subjects import subject
from silva_bench.subjects.modes import ACCELERATED, Mode
from silva_bench.subjects.peers.tuning import GMRES_RESTARTS, RIDGE, Choices, Difficulty, tuned_modes

TUNED_SOLVERS = {
    "plain": jaxopt.FixedPointIteration,
    **{
        f"anderson-{m}": partial(jaxopt.AndersonAcceleration, history_size=m, ridge=RIDGE)
        for m in (2, 5, 10, 20)
    },
}
SOLVERS = TUNED_SOLVERS | {"anderson": jaxopt.AndersonAcceleration}
TUNED_LINEAR = ("bicgstab", "plain", "gmres")


def fixed_point(
    f: Any,
    params: Any,
    z0: Any,
    *,
    tol: float,
    max_iter: int,
    solver: str,
    linear: str = "normal_cg",
    per_entry: bool = False,
    scale: float = 1.0,
) -> Any:
    """The library's tolerance bounds the whole residual's norm. `per_entry` and `scale` make it relative."""
    size = math.sqrt(z0.size) if per_entry else 1.0
    steps = min(max_iter, GMRES_RESTARTS) if linear == "gmres" else max_iter
    # The default adjoint solve has a tolerance of its own, 1e-5.
    adjoint = (
        partial(_iterate_linear, tol=tol * size, maxiter=max_iter)
        if linear == "plain"
        else partial(getattr(jaxopt.linear_solve, f"solve_{linear}"), tol=tol, maxiter=steps)
    )
    method = SOLVERS[solver](
        lambda z, params: f(params, z), maxiter=max_iter, tol=tol * size * scale, implicit_diff_solve=adjoint
    )
    z, state = method.run(z0, params)
    return z, state.error <= method.tol


def _iterate_linear(matvec: Any, b: Any, tol: float, maxiter: int) -> Any:
    """jaxopt's operator is J - I, so adding the residual is a step of the Neumann series."""
    method = jaxopt.FixedPointIteration(
        lambda u: u + matvec(u) - b, maxiter, tol, implicit_diff=False, unroll=False
    )
    return method.run(-b).params


def choices(function: str, cell: Difficulty) -> Choices:
    histories = (5, 10, 20) if cell.slow else (2, 5)
    return {"solver": ["plain", *(f"anderson-{m}" for m in histories)], "linear": TUNED_LINEAR}


SUBJECT = subject(
    name="jaxopt",
    backend="jax",
    fixed_point=fixed_point,
    modes={
        "fixed_point": {
            "picard": {"solver": "plain"},
            "anderson": Mode({"solver": "anderson"}, traits=[ACCELERATED]),
            **tuned_modes({"per_entry": True}, solver=[*TUNED_SOLVERS], linear=TUNED_LINEAR),
        }
    },
)
