"""Faults of silva-networks 1.2.2, shown with nothing but it and torch. Each gives (expected, observed)."""

import silva_networks as silva
import torch

TIGHT = {"tol": 1e-12, "max_iter": 200, "backward_mode": "implicit", "backward_tol": 1e-12}


def number(value):
    return torch.tensor([[value]], dtype=torch.float64, requires_grad=True)


def time_derivative_gradient():
    """z = a z^2 + t at a = 1/4, t = 3/4: the derivative of dz/dt in a."""

    class Quadratic(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.a = torch.nn.Parameter(number(0.25))

        def forward(self, z, t):
            return self.a * z**2 + t

    model = silva.SILVAPhysicsInformedEquilibrium(
        1, 1, transition=Quadratic(), readout=torch.nn.Identity(), config=silva.SolverConfig(**TIGHT)
    )
    times = number(0.75)
    rate = model.implicit_time_derivative(times, model(times, return_result=True).state)
    return 12.0, torch.autograd.grad(rate, model.transition.a)[0].item()


def jacobian_term_gradient():
    """For the same map, the derivative of |df/dz|^2 = (2 a z)^2 in a."""
    a = number(0.25)

    def f(z):
        return a * z**2 + 0.75

    z = silva.solve_equilibrium(f, number(0.0), silva.SolverConfig(**TIGHT), params=[a]).z
    return 3.0, torch.autograd.grad(silva.hutchinson_jacobian_norm(f, z), a)[0].item()


def second_derivative():
    """z = tanh(z/2 + x) at x = 0.3: the second derivative of x z."""
    x = number(0.3)
    config = silva.SolverConfig(**TIGHT)
    z = silva.solve_equilibrium(lambda z: torch.tanh(z / 2 + x), number(0.0), config, tensors=[x]).z
    (first,) = torch.autograd.grad(x * z, x, create_graph=True)
    slope = 1 - z.item() ** 2
    expected = 2 * slope / (1 - slope / 2) - 0.6 * z.item() * slope / (1 - slope / 2) ** 3
    return expected, torch.autograd.grad(first, x)[0].item()


def small_loss():
    """z = z/2 + x with the default adjoint tolerance: the gradient of 1e-10 z, and the adjoint's flag."""
    x = number(1.0)
    config = silva.SolverConfig(backward_mode="implicit")
    result = silva.solve_equilibrium(lambda z: z / 2 + x, number(0.0), config, tensors=[x])
    (gradient,) = torch.autograd.grad(1e-10 * result.z, x)
    return (2e-10, 1), (gradient.item(), result.info["backward_converged"])


def dae_step_at_its_root():
    """y' = -z, 0 = z - y/2 at rest, backward Euler, h = 1/2, Newton-Krylov: dy1/dy0."""
    y = number(0.0)
    layer = silva.SILVAImplicitDAEStep(linear_solver="gmres", tol=1e-12)
    result = layer(y, number(0.0), 0.5, lambda y, z: -z, lambda y, z: z - y / 2)
    return 0.8, torch.autograd.grad(result.differential, y)[0].item()


def broyden_without_a_root():
    """z = z + 1 has no solution: the success flag."""
    config = silva.SolverConfig(solver="broyden", tol=1e-11, max_iter=500)
    start = torch.full((3, 6), 0.3, dtype=torch.float64)
    return False, silva.solve_equilibrium(lambda z: z + 1, start, config).converged


def ridge_in_the_gradient():
    """The same step with dense Newton and the default ridge."""
    y = number(0.0)
    result = silva.SILVAImplicitDAEStep(tol=1e-12)(
        y, number(0.0), 0.5, lambda y, z: -z, lambda y, z: z - y / 2
    )
    return 0.8, torch.autograd.grad(result.differential, y)[0].item()


def index_two():
    """y' = z, 0 = y - 1: no equation fixes z at the end of the step. The success flag."""
    layer = silva.SILVAImplicitDAEStep()
    return False, layer(number(1.0), number(7.0), 0.1, lambda y, z: z, lambda y, z: y - 1).converged


def shine_refinement():
    """For random linear contractions: whether a second refinement ever raises the adjoint's residual."""

    def residual(matrix, steps):
        x = torch.ones(6, dtype=torch.float64, requires_grad=True)
        config = silva.SolverConfig(
            solver="broyden", max_iter=2000, backward_mode="shine", shine_refine_steps=steps
        )
        z = silva.solve_equilibrium(lambda z: matrix @ z + x, torch.zeros_like(x), config, tensors=[x]).z
        (u,) = torch.autograd.grad(z.sum(), x)
        return (u - matrix.T @ u - 1).norm().item()

    drawn = torch.randn(10, 6, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    matrices = 0.99 * torch.linalg.qr(drawn).Q
    return False, any(residual(matrix, 2) > residual(matrix, 1) for matrix in matrices)


def anderson_ridge():
    """z = diag(0.99, 0.5) z + 1 with the default ridge: whether 60 Anderson steps reach 1e-11."""
    rates = torch.tensor([0.99, 0.5], dtype=torch.float64)
    config = silva.SolverConfig(solver="anderson", tol=1e-11, max_iter=60)
    return True, silva.solve_equilibrium(lambda z: rates * z + 1, torch.zeros_like(rates), config).converged


def large_loss():
    """z = tanh(Wz) + x at a tolerance of 1e-12: whether the adjoints of losses near 1e10 converge."""
    generator = torch.Generator().manual_seed(0)

    def converges():
        matrix, x, weights = torch.randn(3, 6, 6, dtype=torch.float64, generator=generator)
        config, x = silva.SolverConfig(**TIGHT | {"backward_max_iter": 80}), x.requires_grad_()
        result = silva.solve_equilibrium(
            lambda z: (z @ matrix / 8).tanh() + x, 0 * weights, config, tensors=[x]
        )
        result.z.backward(1e10 * weights)
        return result.info["backward_converged"]

    return True, all(converges() for _ in range(10))


def computed_parameter():
    """z = z/2 + a + b with b = 2a, both named as inputs: dz/da."""
    a = number(1.0)
    b = 2 * a
    z = silva.solve_equilibrium(
        lambda z: z / 2 + a + b, number(0.0), silva.SolverConfig(**TIGHT), params=[a, b]
    ).z
    try:
        return 6.0, torch.autograd.grad(z, a, retain_graph=True)[0].item()
    except RuntimeError:
        return 6.0, torch.nan


def time_derivative_in_inference_mode():
    """z = z/2 + t: dz/dt under `torch.inference_mode`."""

    class Affine(torch.nn.Module):
        def forward(self, z, t):
            return z / 2 + t

    model = silva.SILVAPhysicsInformedEquilibrium(1, 1, transition=Affine(), readout=torch.nn.Identity())
    with torch.inference_mode():
        return 2.0, model.implicit_time_derivative(number(1.0), number(2.0)).item()


def gmres_never_restarts():
    """diag(1..200) x = 1: whether GMRES holds 50 basis vectors or fewer, of which each iteration adds one."""
    diagonal = torch.arange(1.0, 201.0, dtype=torch.float64)
    return True, silva.gmres(lambda x: diagonal * x, torch.ones_like(diagonal), max_iter=200).iterations <= 50


FINDINGS = [
    large_loss,
    computed_parameter,
    time_derivative_in_inference_mode,
    gmres_never_restarts,
    time_derivative_gradient,
    jacobian_term_gradient,
    second_derivative,
    small_loss,
    dae_step_at_its_root,
    broyden_without_a_root,
    ridge_in_the_gradient,
    index_two,
    shine_refinement,
    anderson_ridge,
]

if __name__ == "__main__":
    for finding in FINDINGS:
        print("{}: expected {}, observed {}".format(finding.__name__, *finding()))
