"""The constructions that are functions, bound to JAX."""

from functools import partial

import jax

from silva_bench.backends import Array, Map, jax_ops
from silva_bench.constructions import adversarial, datasets, equilibrium, linear
from silva_bench.errors import InputError

solve_equilibrium = partial(equilibrium.solve_equilibrium, jax_ops)
gmres = partial(linear.gmres, jax_ops)
make_linear_ivp_dataset = partial(datasets.linear_ivp, jax_ops)
make_linear_dae_dataset = partial(datasets.linear_dae, jax_ops)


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

    return adversarial.adversarial_loss(jax_ops, discriminator, residual, reference, instance_noise, normal)
