"""The constructions that are functions, bound to torch."""

from typing import cast

import torch

from silva_bench.backends import Array, Backend, Map, torch_ops
from silva_bench.constructions import adversarial, datasets, equilibrium, linear
from silva_bench.interface import bound, documented
from silva_bench.torch.entry import entry

BACKEND = cast(Backend, torch_ops)

solve_equilibrium = entry(
    bound(equilibrium.solve_equilibrium, BACKEND, __name__, "solve_equilibrium"), keeps_autocast=True
)
gmres = entry(bound(linear.gmres, BACKEND, __name__, "gmres"))
make_linear_ivp_dataset = bound(datasets.linear_ivp, BACKEND, __name__, "make_linear_ivp_dataset")
make_linear_dae_dataset = bound(datasets.linear_dae, BACKEND, __name__, "make_linear_dae_dataset")


@documented
def silva_adversarial_residual_loss(
    discriminator: Map, residual: Array, *, reference: Array = None, instance_noise: float = 0.0
) -> adversarial.AdversarialLoss:
    def normal(shape: tuple[int, ...]) -> Array:
        return torch.randn(shape, dtype=residual.dtype, device=residual.device)

    return adversarial.adversarial_loss(BACKEND, discriminator, residual, reference, instance_noise, normal)
