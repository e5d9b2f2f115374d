"""Faults of torchdae 0.1.1, shown with nothing but it and torch. Each gives (expected, observed)."""

import torch
import torchdae


def backward_euler(residual, start, h):
    return torchdae.solve_bdf1(residual, (0.0, h), start, h=h, step_tol=1e-12)


def state(*values):
    return torch.tensor([values], dtype=torch.float64, requires_grad=True)


def step_without_a_root():
    """y' = y^2 from 1 with h = 1/2: y = 1 + y^2/2 has no real root. The success flag."""
    return False, backward_euler(lambda t, y, rate: rate - y**2, state(1.0), 0.5).success


def spent_newton_budget():
    """y' = -10 y^3 from 1 with h = 1: the step's residual y - 1 + 10 y^3, where success is reported."""
    solution = backward_euler(lambda t, y, rate: rate + 10 * y**3, state(1.0), 1.0)
    end = solution.ys[-1].item()
    return 0.0, (end - 1 + 10 * end**3) * solution.success


def gradient_at_rest():
    """y' = -y/2 from 0 with h = 1/2: dy1/dy0."""
    start = state(0.0)
    end = torchdae.solve_radau_iia5(lambda t, y, rate: rate + y / 2, (0.0, 0.5), start, h=0.5).ys[-1]
    x = -0.25
    stability = (1 + 2 * x / 5 + x**2 / 20) / (1 - 3 * x / 5 + 3 * x**2 / 20 - x**3 / 60)
    return stability, torch.autograd.grad(end, start)[0].item()


def gradient_through_newton():
    """y' = -y + q y^2 from 1 with h = 1/2: dy1/dq at q = 0, where Newton needs one step."""
    q = torch.zeros((), dtype=torch.float64, requires_grad=True)
    end = backward_euler(lambda t, y, rate: rate + y - q * y**2, state(1.0), 0.5).ys[-1]
    return 4 / 27, torch.autograd.grad(end, q)[0].item()


FINDINGS = [step_without_a_root, spent_newton_budget, gradient_at_rest, gradient_through_newton]

if __name__ == "__main__":
    for finding in FINDINGS:
        print("{}: expected {}, observed {}".format(finding.__name__, *finding()))
