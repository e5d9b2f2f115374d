"""xitorch's `equilibrium`, `solve` and `solve_ivp`."""

import warnings
from typing import Any

import torch
import xitorch
from xitorch import integrate, linalg, optimize

from silva_bench.subjects import Mode, subject
from silva_bench.subjects.modes import ACCELERATED, CONTINUOUS_ADJOINT, POSITIVE_DEFINITE, SUBLINEAR_MEMORY

# By default Broyden's method keeps every update, and its memory grows with the iterations.
MAX_RANK = 30


def _krylov(tol: float, max_iter: int, method: str = "bicgstab") -> dict[str, Any]:
    # With its default absolute tolerance, a small right-hand side would be taken for zero.
    return {"method": method, "rtol": tol, "atol": 0.0, "max_niter": max_iter}


def fixed_point(
    f: Any, params: Any, z0: Any, *, tol: float, max_iter: int, backward_max_iter: int | None = None
) -> Any:
    # A warning is its only report.
    with warnings.catch_warnings(action="error", category=xitorch.ConvergenceWarning):
        return optimize.equilibrium(
            lambda z, *params: f(params, z),
            z0,
            params,
            bck_options=_krylov(tol, backward_max_iter or max_iter),
            method="broyden1",
            # The first inverse Jacobian is then the identity, as suits z - f(z).
            alpha=-1.0,
            max_rank=MAX_RANK,
            f_tol=tol,
            x_tol=tol,
            maxiter=max_iter,
        )


class Operator(xitorch.LinearOperator):
    def __init__(self, matvec: Any, params: Any, b: Any, symmetric: bool) -> None:
        super().__init__((len(b), len(b)), is_hermitian=symmetric, dtype=b.dtype, device=b.device)
        self.matvec, self.params = matvec, list(params)

    def _mv(self, x: Any) -> Any:
        products = [self.matvec(tuple(self.params), vector) for vector in x.reshape(-1, x.shape[-1])]
        return torch.stack(products).reshape(x.shape)

    def _rmv(self, x: Any) -> Any:
        return torch.func.vjp(self._mv, torch.zeros_like(x))[1](x)[0]

    def _getparamnames(self, prefix: str = "") -> list[str]:
        return [f"{prefix}params[{index}]" for index in range(len(self.params))]


def linear_solve(matvec: Any, params: Any, b: Any, *, tol: float, max_iter: int, method: str) -> Any:
    options = _krylov(tol, max_iter, method)
    operator = Operator(matvec, params, b, symmetric=method == "cg")
    return linalg.solve(operator, b[:, None], bck_options=options, **options)[:, 0]


def ode_solve(
    dynamics: Any, params: Any, y0: Any, times: Any, *, tol: float, max_iter: int, method: str
) -> Any:
    """`max_iter` goes nowhere: the library takes no budget of steps."""
    states = integrate.solve_ivp(
        lambda t, y, *params: dynamics(params, t, y), times, y0, params, method=method, rtol=tol, atol=tol
    )
    # It has no status, so NaN in the states is its only report.
    return states, states.isfinite().all()


SUBJECT = subject(
    name="xitorch",
    backend="torch",
    fixed_point=fixed_point,
    linear_solve=linear_solve,
    ode_solve=ode_solve,
    modes={
        "fixed_point": {"broyden": Mode(traits=[ACCELERATED])},
        "linear_solve": {
            "bicgstab": {"method": "bicgstab"},
            "cg": Mode({"method": "cg"}, traits=[POSITIVE_DEFINITE]),
        },
        "ode_solve": {
            "rk45": Mode({"method": "rk45"}, traits=[CONTINUOUS_ADJOINT, SUBLINEAR_MEMORY]),
            "rk4": Mode({"method": "rk4"}, order=4, traits=[CONTINUOUS_ADJOINT]),
        },
    },
)
