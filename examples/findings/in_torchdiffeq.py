"""Findings in torchdiffeq 0.2.5, shown with nothing but it and torch. Each gives (expected, observed)."""

import math

import torch
from torchdiffeq import odeint, odeint_adjoint


def number(value):
    return torch.tensor([value], dtype=torch.float64, requires_grad=True)


def span(end):
    return torch.tensor([0.0, end], dtype=torch.float64)


def gradient_at_rest():
    """y' = -5y from 0 with the default settings: dy(2)/dy(0)."""
    start = number(0.0)
    end = odeint(lambda t, y: -5 * y, start, span(2))[-1]
    return math.exp(-10), torch.autograd.grad(end, start)[0].item()


def adjoint_second_derivative():
    """y' = ay from 1 at a = -1: the second derivative of y(1) + a^2 in a."""
    a = number(-1.0)
    end = odeint_adjoint(lambda t, y: a * y, number(1.0), span(1), adjoint_params=[a])[-1]
    (first,) = torch.autograd.grad(end + a**2, a, create_graph=True)
    return math.exp(-1) + 2, torch.autograd.grad(first, a)[0].item()


def adjoint_of_fast_decay():
    """u' = 60(1 - u), v' = au from 0: dv(1)/da, which is the integral of u."""
    a = number(1.0)
    start = torch.zeros(2, dtype=torch.float64)
    ends = odeint_adjoint(
        lambda t, y: torch.cat([60 * (1 - y[:1]), a * y[:1]]), start, span(1), adjoint_params=[a]
    )
    return 59 / 60, torch.autograd.grad(ends[-1, 1], a)[0].item()


def dopri8_between_steps():
    """y' = cos t at a tolerance of 1e-10: whether the error at t = 5 is below 1e-7."""
    end = odeint(lambda t, y: t.cos(), number(0.0), span(5), rtol=1e-10, atol=1e-10, method="dopri8")[-1]
    return True, abs(end.item() - math.sin(5)) < 1e-7


FINDINGS = [gradient_at_rest, adjoint_second_derivative, adjoint_of_fast_decay, dopri8_between_steps]

if __name__ == "__main__":
    for finding in FINDINGS:
        print("{}: expected {}, observed {}".format(finding.__name__, *finding()))
