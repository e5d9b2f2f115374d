"""Recover k = 1 and c = 1/2 in y' = -k y + z, 0 = z - c y through `rollout`, in JAX."""

import jax
import jax.numpy as jnp
import scipy.optimize

from silva_bench.jax import SILVAImplicitDAEStep

jax.config.update("jax_enable_x64", True)

times = jnp.linspace(0, 1, 6)
y = jnp.exp(-times / 2)[:, None, None]
z = y / 2
layer = SILVAImplicitDAEStep("radau-iia-3")


@jax.jit
@jax.value_and_grad
def misfit(guess):
    k, c = guess
    path = layer.rollout(y[0], z[0], times, lambda y, z: z - k * y, lambda y, z: z - c * y)
    return jnp.sum((path.differential - y) ** 2 + (path.algebraic - z) ** 2)


guess = scipy.optimize.minimize(misfit, [0.6, 0.2], jac=True, tol=1e-9).x
error = abs(guess - [1.0, 0.5]).max()
print(f"k, c = {guess.tolist()}; largest error: {error:.1e}")
