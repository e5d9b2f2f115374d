"""Findings in diffrax 0.7.2, shown with nothing but it and JAX. Each gives (expected, observed)."""

import math

import diffrax
import jax
import jax.numpy as jnp

CONTROLLER = diffrax.PIDController(rtol=1e-8, atol=1e-8)


def solve(field, start, args=None, t0=0.0, controller=CONTROLLER, solver=diffrax.Tsit5, **options):
    """The state at t = 2."""
    term = diffrax.ODETerm(field)
    return diffrax.diffeqsolve(
        term, solver(), t0, 2.0, None, start, args, stepsize_controller=controller, **options
    ).ys[-1]


def gradient_at_rest():
    """y' = -5y from 0 with the default adjoint: dy(2)/dy(0)."""
    return math.exp(-10), jax.grad(lambda start: solve(lambda t, y, _: -5 * y, start))(0.0).item()


def backsolve_of_fast_decay():
    """u' = 30(1 - u), v' = au from 0: dv(2)/da, which is the integral of u."""

    def end(a):
        return solve(
            lambda t, y, a: jnp.stack([30 * (1 - y[0]), a * y[0]]),
            jnp.zeros(2),
            a,
            adjoint=diffrax.BacksolveAdjoint(),
        )[1]

    return 59 / 30, jax.grad(end)(1.0).item()


def start_time_with_clipped_steps():
    """y' = cos 2t - y from 2, with steps clipped to four times: dy(2)/dt0."""
    clipped = diffrax.ClipStepSizeController(CONTROLLER, step_ts=jnp.array([0.3, 0.7, 1.0, 1.6]))
    slope = jax.grad(
        lambda t0: solve(
            lambda t, y, _: jnp.cos(2 * t) - y, 2.0, t0=t0, controller=clipped, solver=diffrax.Kvaerno5
        )
    )
    return math.exp(-2), slope(0.0).item()


FINDINGS = [gradient_at_rest, backsolve_of_fast_decay, start_time_with_clipped_steps]

if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    for finding in FINDINGS:
        print("{}: expected {}, observed {}".format(finding.__name__, *finding()))
