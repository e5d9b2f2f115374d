"""Faults of torchdeq 0.1.0, shown with nothing but it and torch. Each gives (expected, observed)."""

import torch
from torchdeq import get_deq


def second_derivative():
    """z = tanh(z/2 + x) at x = 0.3: d2z/dx2."""
    x = torch.tensor([[0.3]], dtype=torch.float64, requires_grad=True)
    deq = get_deq(ift=True, f_tol=1e-12, b_tol=1e-12, f_max_iter=200, b_max_iter=200)
    (z,), _ = deq(lambda z: torch.tanh(z / 2 + x), torch.zeros_like(x))
    (first,) = torch.autograd.grad(z, x, create_graph=True)
    slope = 1 - z.item() ** 2
    return -2 * z.item() * slope / (1 - slope / 2) ** 3, torch.autograd.grad(first, x)[0].item()


def broyden_without_a_root():
    """z = z + 1 has no solution: whether the reported residual is within the tolerance."""
    deq = get_deq(f_solver="broyden", f_tol=1e-11, f_max_iter=500)
    _, info = deq(lambda z: z + 1, torch.full((3, 6), 0.3, dtype=torch.float64))
    return False, bool((info["abs_lowest"] <= 1e-11).all())


def scalar_state():
    """The shape of the root of z = z/2 + 1, from a start of shape ()."""
    (z,), _ = get_deq()(lambda z: z / 2 + 1, torch.zeros(()))
    return (), tuple(z.shape)


def small_loss():
    """z = z/2 + x with the default adjoint tolerance: the gradient of 1e-10 z."""
    x = torch.ones(1, 1, dtype=torch.float64, requires_grad=True)
    (z,), _ = get_deq(ift=True)(lambda z: z / 2 + x, torch.zeros_like(x))
    return 2e-10, torch.autograd.grad(1e-10 * z, x)[0].item()


def anderson_ridge():
    """z = diag(0.99, 0.5) z + 1 with the default ridge: whether 60 Anderson steps reach 1e-11."""
    rates = torch.tensor([[0.99, 0.5]], dtype=torch.float64)
    deq = get_deq(f_solver="anderson", f_tol=1e-11, f_max_iter=60)
    _, info = deq(lambda z: rates * z + 1, torch.zeros_like(rates))
    return True, info["abs_lowest"].item() <= 1e-11


def memory_follows_the_cap():
    """How many residuals are stored for z = 1, solved in two steps under a cap of 5,000."""
    _, info = get_deq(f_max_iter=5000)(torch.ones_like, torch.zeros(1, 1))
    return 3, info["abs_trace"].shape[1]


FINDINGS = [
    memory_follows_the_cap,
    second_derivative,
    broyden_without_a_root,
    scalar_state,
    small_loss,
    anderson_ridge,
]

if __name__ == "__main__":
    for finding in FINDINGS:
        print("{}: expected {}, observed {}".format(finding.__name__, *finding()))
