"""The Krylov solvers of `jax.scipy.sparse.linalg`."""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax.scipy.sparse import linalg

from silva_bench.subjects import Mode, subject
from silva_bench.subjects.modes import POSITIVE_DEFINITE


def linear_solve(matvec: Any, params: Any, b: Any, *, tol: float, max_iter: int, solver: Any) -> Any:
    x, _ = solver(partial(matvec, params), b, tol=tol, maxiter=max_iter)
    # Its `info` is a placeholder, so NaN in the solution is its only report.
    return x, jnp.isfinite(x).all()


SUBJECT = subject(
    name="jax-scipy",
    backend="jax",
    linear_solve=linear_solve,
    relative=True,
    modes={
        "linear_solve": {
            "gmres": {"solver": linalg.gmres},
            "bicgstab": {"solver": linalg.bicgstab},
            "cg": Mode({"solver": linalg.cg}, traits=[POSITIVE_DEFINITE]),
        }
    },
)
