"""torchdiffeq's `odeint`, differentiated through its steps, and `odeint_adjoint`."""

from functools import partial
from typing import Any

import torchdiffeq

from silva_bench.subjects import Mode, subject
from silva_bench.subjects.modes import CONTINUOUS_ADJOINT, SUBLINEAR_MEMORY


def ode_solve(
    dynamics: Any,
    params: Any,
    y0: Any,
    times: Any,
    *,
    tol: float,
    max_iter: int,
    method: str = "dopri5",
    adjoint: bool = False,
    adaptive: bool = True,
) -> Any:
    solve = partial(torchdiffeq.odeint_adjoint, adjoint_params=params) if adjoint else torchdiffeq.odeint
    options = {"max_num_steps": max_iter} if adaptive else {}
    states = solve(partial(dynamics, params), y0, times, rtol=tol, atol=tol, method=method, options=options)
    # Fixed steps have no error estimate, so NaN in the states is their only report.
    return states if adaptive else (states, states.isfinite().all())


RK4 = {"method": "rk4", "adaptive": False}
SUBJECT = subject(
    name="torchdiffeq",
    backend="torch",
    ode_solve=ode_solve,
    modes={
        "ode_solve": {
            "dopri5": {},
            "dopri5-adjoint": Mode({"adjoint": True}, traits=[CONTINUOUS_ADJOINT, SUBLINEAR_MEMORY]),
            "dopri8": {"method": "dopri8"},
            "rk4": Mode(RK4, order=4),
            "rk4-adjoint": Mode(RK4 | {"adjoint": True}, order=4, traits=[CONTINUOUS_ADJOINT]),
        }
    },
)
