"""The constructions that are functions, bound to JAX."""

from typing import cast

import jax

from silva_bench.backends import Array, Backend, Map, jax_ops
from silva_bench.constructions import adversarial, datasets, equilibrium, linear
from silva_bench.errors import InputError
from silva_bench.interface import bound, documented
from silva_bench.jax.entry import entry

BACKEND = cast(Backend, jax_ops)

solve_equilibrium = entry(bound(equilibrium.solve_equilibrium, BACKEND, __name__, "solve_equilibrium"))
gmres = entry(bound(linear.gmres, BACKEND, __name__, "gmres"))
make_linear_ivp_dataset = bound(datasets.linear_ivp, BACKEND, __name__, "make_linear_ivp_dataset")
make_linear_dae_dataset = bound(datasets.linear_dae, BACKEND, __name__, "make_linear_dae_dataset")


def require_key(key: Array, purpose: str) -> Array:
    if key is None:
        raise InputError(f"pass key=jax.random.key(seed) to draw {purpose}")
    return key


@documented
def silva_adversarial_residual_loss(
    discriminator: Map,
    residual: Array,
    *,
    reference: Array = None,
    instance_noise: float = 0.0,
    key: Array = None,
) -> adversarial.AdversarialLoss:
    def normal(shape: tuple[int, ...]) -> Array:
        return jax.random.normal(require_key(key, "the instance noise"), shape, residual.dtype)

    return adversarial.adversarial_loss(BACKEND, discriminator, residual, reference, instance_noise, normal)
