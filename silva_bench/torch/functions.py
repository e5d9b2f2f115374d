"""The constructions that are functions, bound to torch."""

from functools import partial
from typing import cast

import torch

from silva_bench.backends import Array, Backend, Map, torch_ops
from silva_bench.constructions import adversarial, datasets, equilibrium, linear

BACKEND = cast(Backend, torch_ops)

solve_equilibrium = partial(equilibrium.solve_equilibrium, BACKEND)
gmres = partial(linear.gmres, BACKEND)
make_linear_ivp_dataset = partial(datasets.linear_ivp, BACKEND)
make_linear_dae_dataset = partial(datasets.linear_dae, BACKEND)


def silva_adversarial_residual_loss(
    discriminator: Map, residual: Array, *, reference: Array = None, instance_noise: float = 0.0
) -> adversarial.AdversarialLoss:
    """The generator term reaches the model through `residual`; the discriminator term does not."""

    def normal(shape: tuple[int, ...]) -> Array:
        return torch.randn(shape, dtype=residual.dtype, device=residual.device)

    return adversarial.adversarial_loss(BACKEND, discriminator, residual, reference, instance_noise, normal)
