"""jaxopt's fixed-point solvers with implicit differentiation."""

from functools import partial
from typing import Any

import jaxopt

from silva_bench.subjects import subject
from silva_bench.subjects.modes import ACCELERATED, Mode


def fixed_point(f: Any, params: Any, z0: Any, *, tol: float, max_iter: int, solver: Any) -> Any:
    # The default adjoint solve has a tolerance of its own, 1e-5.
    adjoint = partial(jaxopt.linear_solve.solve_normal_cg, tol=tol, maxiter=max_iter)
    method = solver(lambda z, params: f(params, z), maxiter=max_iter, tol=tol, implicit_diff_solve=adjoint)
    z, state = method.run(z0, params)
    return z, state.error <= tol


SUBJECT = subject(
    name="jaxopt",
    backend="jax",
    fixed_point=fixed_point,
    modes={
        "fixed_point": {
            "picard": {"solver": jaxopt.FixedPointIteration},
            "anderson": Mode({"solver": jaxopt.AndersonAcceleration}, traits=[ACCELERATED]),
        }
    },
)
