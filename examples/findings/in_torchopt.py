"""Findings in torchopt 0.7.3, shown with nothing but it and torch. Each gives (expected, observed)."""

import torch
import torchopt
from torchopt.diff.implicit import custom_root
from torchopt.linalg import cg


def vector(*values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


def root(residual, known, x, **adjoint):
    """The root `known` of residual(z, x), with torchopt's derivative in x."""
    solve = torchopt.linear_solve.solve_normal_cg(**adjoint)
    return custom_root(residual, argnums=1, solve=solve)(lambda z, x: known.detach().clone())(
        known.detach(), x
    )


def second_derivative():
    """The root of z^2 = x at x = 4: d2z/dx2."""
    x = vector(4.0)
    (first,) = torch.autograd.grad(root(lambda z, x: z**2 - x, vector(2.0), x), x, create_graph=True)
    return -1 / 32, torch.autograd.grad(first + x, x)[0].item() - 1


def spent_budget():
    """diag(1, 2, 3) x = 1 with one iteration, in `cg` and in a root's adjoint: x[0], or an error."""
    diagonal, b = vector(1.0, 2.0, 3.0).detach(), vector(1.0, 1.0, 1.0)
    z = root(lambda z, b: diagonal * z - b, 1 / diagonal, b, maxiter=1)
    return [1.0, 1.0], [
        cg(diagonal.diag(), b, maxiter=1)[0].item(),
        torch.autograd.grad(z.sum(), b)[0][0].item(),
    ]


def singular_jacobian():
    """The root of z^2 = x has no derivative at 0: whether the gradient is finite."""
    x = vector(0.0)
    return False, torch.autograd.grad(root(lambda z, x: z**2 - x, x, x), x)[0].isfinite().item()


def small_row_beside_a_large_one():
    """diag(1, 2) z = x, where the loss weighs z by 1 and by 1e-10: the gradient in x[1]."""
    diagonal, x = vector(1.0, 2.0).detach(), vector(1.0, 1.0)
    z = root(lambda z, x: diagonal * z - x, 1 / diagonal, x)
    return 5e-11, torch.autograd.grad(z[0] + 1e-10 * z[1], x)[0][1].item()


def overflowed_loss():
    """The root of 2z = x under a loss that has overflowed: whether the gradient is finite."""
    x = vector(1.0)
    z = root(lambda z, x: 2 * z - x, x / 2, x)
    return False, torch.autograd.grad(torch.inf * z, x)[0].isfinite().item()


def cg_through_its_iterations():
    """diag(1, 2) x = (1, 0) takes one iteration: dx[1]/db[1], which is documented to be implicit."""
    b = vector(1.0, 0.0)
    return 0.5, torch.autograd.grad(cg(vector(1.0, 2.0).detach().diag(), b)[1], b)[0][1].item()


def cg_with_nan():
    """x = (1, NaN): whether the answer is all zeros."""
    return False, bool((cg(lambda x: x, vector(1.0, torch.nan)) == 0).all())


def cg_on_a_singular_matrix():
    """0 x = 1: whether it ends in Python's own ZeroDivisionError."""
    try:
        cg(lambda x: 0 * x, vector(1.0))
    except ZeroDivisionError:
        return False, True
    return False, False


FINDINGS = [
    second_derivative,
    spent_budget,
    singular_jacobian,
    overflowed_loss,
    small_row_beside_a_large_one,
    cg_through_its_iterations,
    cg_with_nan,
    cg_on_a_singular_matrix,
]

if __name__ == "__main__":
    for finding in FINDINGS:
        print("{}: expected {}, observed {}".format(finding.__name__, *finding()))
