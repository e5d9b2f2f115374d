"""The constructions that are functions, bound to JAX."""

from functools import partial
from typing import cast

import jax

from silva_bench.backends import Array, Backend, Map, jax_ops
from silva_bench.constructions import adversarial, datasets, equilibrium, linear
from silva_bench.errors import InputError

BACKEND = cast(Backend, jax_ops)

solve_equilibrium = partial(equilibrium.solve_equilibrium, BACKEND)
gmres = partial(linear.gmres, BACKEND)
make_linear_ivp_dataset = partial(datasets.linear_ivp, BACKEND)
make_linear_dae_dataset = partial(datasets.linear_dae, BACKEND)


def require_key(key: Array, purpose: str) -> Array:
    if key is None:
        raise InputError(f"pass key=jax.random.key(seed) to draw {purpose}")
    return key


def silva_adversarial_residual_loss(
    discriminator: Map,
    residual: Array,
    *,
    reference: Array = None,
    instance_noise: float = 0.0,
    key: Array = None,
) -> adversarial.AdversarialLoss:
    """The generator term reaches the model through `residual`; the discriminator term does not."""

    def normal(shape: tuple[int, ...]) -> Array:
        return jax.random.normal(require_key(key, "the instance noise"), shape, residual.dtype)

    return adversarial.adversarial_loss(BACKEND, discriminator, residual, reference, instance_noise, normal)
