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
    steps: str = "free",
) -> Any:
    """`steps` are "free", or adaptive but "clipped" to the output times, or "fixed" to them."""
    solve = partial(torchdiffeq.odeint_adjoint, adjoint_params=params) if adjoint else torchdiffeq.odeint
    budget = {"max_num_steps": max_iter}
    options = {"free": budget, "clipped": budget | {"step_t": times[1:].detach()}, "fixed": {}}[steps]
    states = solve(partial(dynamics, params), y0, times, rtol=tol, atol=tol, method=method, options=options)
    # Fixed steps have no error estimate, so NaN in the states is their only report.
    return (states, states.isfinite().all()) if steps == "fixed" else states


RK4 = {"method": "rk4", "steps": "fixed"}
SUBJECT = subject(
    name="torchdiffeq",
    backend="torch",
    ode_solve=ode_solve,
    # It reports a spent budget and a vanishing step with `assert`.
    errors=[AssertionError],
    modes={
        "ode_solve": {
            "dopri5": {},
            "dopri5-adjoint": Mode({"adjoint": True}, traits=[CONTINUOUS_ADJOINT, SUBLINEAR_MEMORY]),
            # Between its steps it interpolates at fourth order only.
            "dopri8": {"method": "dopri8", "steps": "clipped"},
            "rk4": Mode(RK4, order=4),
            "rk4-adjoint": Mode(RK4 | {"adjoint": True}, order=4, traits=[CONTINUOUS_ADJOINT]),
        }
    },
)
