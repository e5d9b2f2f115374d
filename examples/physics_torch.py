"""Check a custom transition and its physics loss, then train it on y' = -y/2, in PyTorch."""

import torch
from torch import nn

import silva_bench
from silva_bench.torch import SILVAPhysicsInformedEquilibrium, make_linear_ivp_dataset


class Transition(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.source, self.field = nn.Linear(1, width), nn.Linear(width, width, bias=False)

    def forward(self, state, times):
        return torch.tanh(self.source(times) + 0.3 * self.field(state))


def loss(model):
    start = {"initial_time": data.times[:1], "initial_state": data.initial_state}
    return model.physics_loss(data.times, data.dynamics, **start).total


torch.manual_seed(0)
data = make_linear_ivp_dataset(points=11, dtype=torch.float64)
model = SILVAPhysicsInformedEquilibrium(4, 1, transition=Transition(4)).double()
silva_bench.check_gradient(loss, model).raise_if_failed()

optimiser = torch.optim.Adam(model.parameters(), 0.03)
for _ in range(150):
    optimiser.zero_grad()
    loss(model).backward()
    optimiser.step()

error = (model(data.times) - data.target).abs().max().item()
state = torch.zeros(len(data.times), 4, dtype=torch.float64)
print(
    silva_bench.check_transition(
        model.transition, state, data.times, readout=model.readout, dynamics=data.dynamics
    )
)
print(f"largest error: {error:.1e}")
