"""Recover k = 1 and c = 1/2 in y' = -k y + z, 0 = z - c y through `rollout`, in PyTorch."""

import torch

from silva_bench.torch import SILVAImplicitDAEStep

times = torch.linspace(0, 1, 6, dtype=torch.float64)
y = torch.exp(-times / 2)[:, None, None]
z = y / 2
layer = SILVAImplicitDAEStep("radau-iia-3")
guess = torch.tensor([0.6, 0.2], dtype=torch.float64, requires_grad=True)
optimiser = torch.optim.LBFGS([guess], max_iter=40, tolerance_change=0, line_search_fn="strong_wolfe")


def misfit():
    optimiser.zero_grad()
    k, c = guess
    path = layer.rollout(y[0], z[0], times, lambda y, z: z - k * y, lambda y, z: z - c * y)
    value = ((path.differential - y) ** 2 + (path.algebraic - z) ** 2).sum()
    value.backward()
    return value


optimiser.step(misfit)
error = (guess - torch.tensor([1.0, 0.5])).abs().max().item()
print(f"k, c = {guess.tolist()}; largest error: {error:.1e}")
