"""Findings in `odeint` of JAX 0.10.2, shown with nothing but JAX. Each gives (expected, observed)."""

import math

import jax
import jax.numpy as jnp
from jax.experimental.ode import odeint


def spent_budget():
    """y' = cos t from 0 with five steps allowed: y(10), or an error."""
    return math.sin(10), odeint(lambda y, t: jnp.cos(t), 0.0, jnp.array([0.0, 10.0]), mxstep=5)[-1].item()


def nan_on_the_way():
    """y' = sqrt(1 - t) has no real solution after t = 1: whether y(2) is finite."""
    return False, bool(jnp.isfinite(odeint(lambda y, t: jnp.sqrt(1 - t), 0.0, jnp.array([0.0, 2.0]))[-1]))


def adjoint_of_fast_decay():
    """u' = 60(1 - u), v' = au from 0: dv(1)/da, which is the integral of u."""

    def field(y, t, a):
        return jnp.stack([60 * (1 - y[0]), a * y[0]])

    return 59 / 60, jax.grad(lambda a: odeint(field, jnp.zeros(2), jnp.array([0.0, 1.0]), a)[-1, 1])(
        1.0
    ).item()


FINDINGS = [spent_budget, nan_on_the_way, adjoint_of_fast_decay]

if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    for finding in FINDINGS:
        print("{}: expected {}, observed {}".format(finding.__name__, *finding()))
