"""Check the physics loss of a custom transition, then train it on y' = -y/2, in JAX."""

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

import silva_bench
from silva_bench.jax import SILVAPhysicsInformedEquilibrium, make_linear_ivp_dataset

jax.config.update("jax_enable_x64", True)


class Transition(eqx.Module):
    source: eqx.nn.Linear
    field: eqx.nn.Linear

    def __init__(self, width, key):
        first, second = jax.random.split(key)
        self.source = eqx.nn.Linear(1, width, key=first)
        self.field = eqx.nn.Linear(width, width, use_bias=False, key=second)

    def __call__(self, state, times):
        return jnp.tanh(jax.vmap(self.source)(times) + 0.3 * jax.vmap(self.field)(state))


def loss(model):
    start = {"initial_time": data.times[:1], "initial_state": data.initial_state}
    return model.physics_loss(data.times, data.dynamics, **start).total


@eqx.filter_jit
def step(model, state):
    change, state = optimiser.update(eqx.filter_grad(loss)(model), state)
    return eqx.apply_updates(model, change), state


data = make_linear_ivp_dataset(points=11, dtype=jnp.float64)
model = SILVAPhysicsInformedEquilibrium(
    4, 1, transition=Transition(4, jax.random.key(0)), key=jax.random.key(1)
)
silva_bench.check_gradient(loss, model).raise_if_failed()

optimiser = optax.adam(0.03)
state = optimiser.init(eqx.filter(model, eqx.is_inexact_array))
for _ in range(150):
    model, state = step(model, state)

error = float(jnp.abs(eqx.filter_jit(model)(data.times) - data.target).max())
print(f"largest error: {error:.1e}")
