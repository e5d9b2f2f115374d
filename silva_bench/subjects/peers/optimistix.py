"""optimistix with its default adjoint: the control for false alarms."""

from typing import Any

import jax
import jax.numpy as jnp
import optimistix

from silva_bench.subjects import subject
from silva_bench.subjects.modes import ACCELERATED, Mode


def fixed_point(
    f: Any, params: Any, z0: Any, *, tol: float, max_iter: int, solver: Any = optimistix.FixedPointIteration
) -> Any:
    method = solver(rtol=tol, atol=tol)
    return optimistix.fixed_point(
        lambda z, params: f(params, z), method, z0, params, max_steps=max_iter
    ).value


def physics_loss(
    transition: Any,
    readout: Any,
    params: Any,
    times: Any,
    dynamics: Any,
    *,
    z0: Any,
    initial_time: Any,
    initial_state: Any,
    physics_weight: float,
    jacobian_weight: float,
    tol: float,
    max_iter: int,
) -> dict[str, Any]:
    """The time derivative is forward mode through the solve, so the gradient is of second order."""

    def predict(times: Any) -> Any:
        def step(inputs: Any, z: Any) -> Any:
            return transition(inputs[0], z, inputs[1])

        return readout(
            params, fixed_point(step, (params, times), z0[: len(times)], tol=tol, max_iter=max_iter)
        )

    prediction, derivative = jax.jvp(predict, (times,), (jnp.ones_like(times),))
    initial = jnp.sum((predict(initial_time) - initial_state) ** 2)
    residual = jnp.sum((derivative - dynamics(times, prediction).reshape(derivative.shape)) ** 2) / len(times)
    return {
        "initial": initial,
        "residual": residual,
        "total": initial + physics_weight * residual,
        "prediction": prediction,
        "time_derivative": derivative,
    }


SUBJECT = subject(
    name="optimistix",
    backend="jax",
    fixed_point=fixed_point,
    physics_loss=physics_loss,
    modes={
        "fixed_point": {"picard": {}, "newton": Mode({"solver": optimistix.Newton}, traits=[ACCELERATED])}
    },
)
