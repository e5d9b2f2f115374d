"""Findings in xitorch 0.5.1, shown with nothing but it and torch. Each gives (expected, observed)."""

import torch
from xitorch.integrate import solve_ivp
from xitorch.optimize import equilibrium


def vector(*values):
    return torch.tensor(values, dtype=torch.float64)


def ivp_never_stops():
    """y' = NaN: whether the solver ends, with or without an error, within 10,000 evaluations."""
    budget = iter(range(10_000))
    try:
        solve_ivp(lambda t, y: y * next(budget) * torch.nan, vector(0, 1), vector(1))
    except StopIteration:
        return True, False
    return True, True


def adjoint_of_fast_decay():
    """u' = 60(1 - u), v' = au from 0: dv(1)/da, which is the integral of u."""
    a = vector(1).requires_grad_()
    ends = solve_ivp(
        lambda t, y, a: torch.cat([60 * (1 - y[:1]), a * y[:1]]), vector(0, 1), vector(0, 0), [a]
    )
    return 59 / 60, torch.autograd.grad(ends[-1, 1], a)[0].item()


def broyden_at_an_exact_root():
    """z = z/2 + 1, whose root Broyden's method hits exactly: whether it is returned."""
    try:
        equilibrium(lambda z: z / 2 + 1, vector(0))
    except ValueError:
        return True, False
    return True, True


def small_row_beside_a_large_one():
    """z = diag(0, 0.5, 0.1, ...) z + x, with the loss z[0] + 1e-10 sum(z[1:]): the gradient in x[1]."""
    rates, x = vector(0, 0.5, 0.1, 0.2, 0.3, 0.7, 0.8, 0.9), vector(*[1] * 8).requires_grad_()
    z = equilibrium(
        lambda z, x: rates * z + x, vector(*[0] * 8), [x], bck_options={"atol": 0.0}, method="anderson_acc"
    )
    return 2e-10, torch.autograd.grad(z[0] + 1e-10 * z[1:].sum(), x)[0][1].item()


FINDINGS = [small_row_beside_a_large_one, ivp_never_stops, adjoint_of_fast_decay, broyden_at_an_exact_root]

if __name__ == "__main__":
    for finding in FINDINGS:
        print("{}: expected {}, observed {}".format(finding.__name__, *finding()))
