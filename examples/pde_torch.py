"""Solve u_t = u_xx + u (1 - u) with no mesh, as one equilibrium in time and space, in PyTorch."""

import torch
from torch import nn

from silva_bench.torch import SILVAPhysicsInformedEquilibrium

END, EDGE = 2.0, 5.0
torch.set_default_dtype(torch.float64)
torch.manual_seed(0)


class Transition(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.source, self.inner = nn.Linear(2, width), nn.Parameter(torch.randn(width, width))

    def forward(self, state, points):
        # Of norm 1/2, so that there is an equilibrium wherever the line search goes.
        return torch.tanh(self.source(points) + state @ self.inner / (2 * self.inner.norm()))


def front(points):
    """Ablowitz and Zeppetella's travelling wave, which gives the initial and boundary values."""
    t, x = points.unbind(-1)
    return (1 + torch.exp(x / 6**0.5 - 5 * t / 6)) ** -2


def solution(points):
    """The layer's "times" are rows of (t, x), scaled to about 1 so that its units do not saturate."""
    return model(points / torch.tensor([END, EDGE]))[:, 0]


def slopes(values, points):
    """Rows are independent, so the gradient of their sum holds each row's own."""
    return torch.autograd.grad(values.sum(), points, create_graph=True)[0].unbind(-1)


def loss():
    points = inside.clone().requires_grad_()
    u = solution(points)
    u_t, u_x = slopes(u, points)
    _, u_xx = slopes(u_x, points)
    residual = u_t - u_xx - u * (1 - u)
    return residual.square().mean() + (solution(boundary) - front(boundary)).square().mean()


def closure():
    optimiser.zero_grad()
    total = loss()
    total.backward()
    return total


def grid(times, places):
    return torch.cartesian_prod(torch.linspace(0, END, times), torch.linspace(-EDGE, EDGE, places))


inside = grid(7, 15)
boundary = torch.cat([grid(1, 21), grid(9, 2)])

model = SILVAPhysicsInformedEquilibrium(6, 1, time_dim=2, transition=Transition(6))
optimiser = torch.optim.LBFGS(model.parameters(), max_iter=80, line_search_fn="strong_wolfe")
optimiser.step(closure)

unseen = grid(20, 50)
print(f"largest error: {(solution(unseen) - front(unseen)).abs().max().item():.1e}")
