"""Learn a trajectory and the unknown damping in x'' + c x' + 4 x = 0 from noisy positions, in JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jax.flatten_util import ravel_pytree

from silva_bench.jax import SILVAPhysicsInformedEquilibrium

jax.config.update("jax_enable_x64", True)
TRUE_DAMPING, GUESS, END, NOISE, WIDTH = 0.6, 2.0, 2.0, 0.005, 6


def position(times):
    frequency = np.sqrt(4 - TRUE_DAMPING**2 / 4)
    wave = np.cos(frequency * times) + TRUE_DAMPING / (2 * frequency) * np.sin(frequency * times)
    return np.exp(-TRUE_DAMPING * times / 2) * wave


def network(weights):
    # Of norm 1/2, so that there is an equilibrium wherever the line search goes.
    inner = weights["inner"] / (2 * jnp.linalg.norm(weights["inner"]))
    return SILVAPhysicsInformedEquilibrium(
        WIDTH,
        2,
        transition=lambda z, t: jnp.tanh(z @ inner + t * weights["source"] + weights["bias"]),
        readout=lambda z: z @ weights["outer"],
    )


def loss(weights, learning):
    """The equation holds at all the times, and the data at some. The speed is never observed."""

    damping = jnp.where(learning, weights["damping"], GUESS)

    # The coefficient is captured, and gets its gradient like any weight.
    def dynamics(times, state):
        x, v = state.T
        return jnp.stack([v, -damping * v - 4 * x], -1)

    start = {"initial_time": times[:1], "initial_state": jnp.array([1.0, 0.0])}
    physics = network(weights).physics_loss(times, dynamics, **start)
    misfit = physics.prediction[-len(observed) :, 0] - observed
    return physics.total + jnp.mean(misfit**2)


rng = np.random.default_rng(0)
observed_times = rng.uniform(0, END, 12)
observed = position(observed_times) + rng.normal(0, NOISE, 12)
# The observed times join the collocation points, so that one solve serves both terms.
times = jnp.concat([jnp.linspace(0, END, 24), observed_times])[:, None]

shapes = {"inner": (WIDTH, WIDTH), "source": (WIDTH,), "bias": (WIDTH,), "outer": (WIDTH, 2)}
drawn = {name: rng.normal(0, 0.5, shape) for name, shape in shapes.items()}
flat, unravel = ravel_pytree(drawn | {"damping": GUESS})
objective = jax.jit(jax.value_and_grad(lambda flat, learning: loss(unravel(flat), learning)))
# The coefficient is held at first, or it would run off to explain a trajectory that is still random.
for learning in (False, True):
    flat = scipy.optimize.minimize(objective, flat, learning, "BFGS", jac=True, options={"maxiter": 500}).x

weights = unravel(flat)
damping = weights["damping"]
unseen = jnp.linspace(0, END, 201)
error = jnp.abs(network(weights)(unseen[:, None])[:, 0] - position(unseen)).max()
print(f"damping: {damping:.3f}, truly {TRUE_DAMPING}")
print(f"largest error: {max(error, abs(damping - TRUE_DAMPING)):.1e}")
