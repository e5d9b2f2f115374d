"""Findings in torchode 1.0.1, shown with nothing but it and torch. Each gives (expected, observed)."""

import math

import torch
import torchode


class Field(torch.nn.Module):
    """y' = rate(a, y), by default -ay."""

    def __init__(self, a, rate=lambda a, y: -a * y):
        super().__init__()
        self.a, self.rate = torch.nn.Parameter(torch.tensor(a, dtype=torch.float64)), rate

    def forward(self, t, y):
        return self.rate(self.a, y)


def row(*values):
    return torch.tensor([values], dtype=torch.float64, requires_grad=True)


def solve(field, start, times, backsolve=False, **options):
    term = torchode.ODETerm(field)
    parts = torchode.Tsit5(), torchode.IntegralController(atol=1e-8, rtol=1e-8)
    solver = (
        torchode.BacksolveAdjoint(term, *parts) if backsolve else torchode.AutoDiffAdjoint(*parts, **options)
    )
    return solver.solve(torchode.InitialValueProblem(y0=start, t_eval=times), term).ys[0, -1]


def gradient_at_rest():
    """y' = -5y from 0: dy(2)/dy(0), by default and without differentiating the step sizes."""
    start, times = row(0.0), row(0, 2).detach()
    ends = (
        solve(Field(5.0), start, times, backprop_through_step_size_control=flag) for flag in (True, False)
    )
    return [math.exp(-10)] * 2, [torch.autograd.grad(end, start)[0].item() for end in ends]


def backsolve_second_derivative():
    """y' = -ay from 1 at a = 1: the second derivative of y(1) + a^2 in a."""
    field = Field(1.0)
    end = solve(field, row(1.0), row(0, 1), backsolve=True)
    (first,) = torch.autograd.grad(end + field.a**2, field.a, create_graph=True)
    return math.exp(-1) + 2, torch.autograd.grad(first, field.a)[0].item()


def backsolve_of_fast_decay():
    """u' = 60(1 - u), v' = au from 0: dv(1)/da, which is the integral of u."""
    field = Field(1.0, lambda a, y: torch.stack([60 * (1 - y[..., 0]), a * y[..., 0]], dim=-1))
    end = solve(field, row(0, 0), row(0, 1), backsolve=True)
    return 59 / 60, torch.autograd.grad(end[1], field.a)[0].item()


def backsolve_time_gradient():
    """y' = -y from 1: the gradient of y(t) in t at 1."""
    times = row(0, 1)
    end = solve(Field(1.0), row(1.0), times, backsolve=True)
    return -math.exp(-1), torch.autograd.grad(end, times, materialize_grads=True)[0][0, 1].item()


FINDINGS = [gradient_at_rest, backsolve_second_derivative, backsolve_of_fast_decay, backsolve_time_gradient]

if __name__ == "__main__":
    for finding in FINDINGS:
        print("{}: expected {}, observed {}".format(finding.__name__, *finding()))
