"""torchopt's `custom_root` and its conjugate gradients.

`custom_root` brings no solver, so the iteration here is ours, and what is judged is its derivative.
"""

from functools import partial
from typing import Any

import torchopt

from silva_bench.subjects import subject
from silva_bench.subjects.modes import POSITIVE_DEFINITE
from silva_bench.subjects.peers.stopping import row_errors


def fixed_point(
    f: Any, params: Any, z0: Any, *, tol: float, max_iter: int, backward_max_iter: int | None = None
) -> Any:
    def residual(z: Any, params: Any) -> Any:
        return f(params, z) - z

    adjoint = torchopt.linear_solve.solve_normal_cg(rtol=tol, maxiter=backward_max_iter or max_iter)

    @torchopt.diff.implicit.custom_root(residual, argnums=1, solve=adjoint)
    def picard(z: Any, params: Any) -> Any:
        for _ in range(max_iter):
            step = residual(z, params)
            z = z + step
            if not (row_errors(z, step) > tol).any():
                break
        return z

    z = picard(z0, params)
    return z, row_errors(z, residual(z, params)) <= tol


def linear_solve(matvec: Any, params: Any, b: Any, *, tol: float, max_iter: int) -> Any:
    x = torchopt.linalg.cg(partial(matvec, params), b, rtol=tol, maxiter=max_iter)
    # It has no status, so NaN in the solution is its only report.
    return x, x.isfinite().all()


SUBJECT = subject(
    name="torchopt",
    backend="torch",
    fixed_point=fixed_point,
    linear_solve=linear_solve,
    traits=[POSITIVE_DEFINITE],
)
