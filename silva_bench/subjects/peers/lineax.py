"""lineax's iterative solvers and its LU factorisation, on a matrix-free operator."""

from functools import partial
from typing import Any

import jax
import lineax

from silva_bench.subjects import Mode, subject
from silva_bench.subjects.modes import POSITIVE_DEFINITE


def linear_solve(
    matvec: Any, params: Any, b: Any, *, tol: float, max_iter: int, solver: Any = None, tags: Any = ()
) -> Any:
    operator = lineax.FunctionLinearOperator(partial(matvec, params), jax.eval_shape(lambda: b), tags)
    method = solver(rtol=tol, atol=tol, max_steps=max_iter) if solver else lineax.LU()
    return lineax.linear_solve(operator, b, method).value


SUBJECT = subject(
    name="lineax",
    backend="jax",
    linear_solve=linear_solve,
    modes={
        "linear_solve": {
            "gmres": {"solver": lineax.GMRES},
            "bicgstab": {"solver": lineax.BiCGStab},
            "cg": Mode(
                {"solver": lineax.CG, "tags": lineax.positive_semidefinite_tag}, traits=[POSITIVE_DEFINITE]
            ),
            "lu": {},
        }
    },
)
