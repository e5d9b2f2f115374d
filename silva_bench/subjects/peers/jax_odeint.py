"""`jax.experimental.ode.odeint`: Dormand-Prince with a continuous adjoint."""

from typing import Any

import jax.numpy as jnp
from jax.experimental.ode import odeint

from silva_bench.subjects import subject
from silva_bench.subjects.modes import CONTINUOUS_ADJOINT, SUBLINEAR_MEMORY


def ode_solve(dynamics: Any, params: Any, y0: Any, times: Any, *, tol: float, max_iter: int) -> Any:
    states = odeint(
        lambda y, t, params: dynamics(params, t, y), y0, times, params, rtol=tol, atol=tol, mxstep=max_iter
    )
    # It has no status, so NaN in the states is its only report.
    return states, jnp.isfinite(states).all()


SUBJECT = subject(
    name="jax-odeint", backend="jax", ode_solve=ode_solve, traits=[CONTINUOUS_ADJOINT, SUBLINEAR_MEMORY]
)
