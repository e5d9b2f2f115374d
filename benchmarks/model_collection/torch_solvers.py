"""Equilibrium layers as people write them. Each is a function of the map and the starting state."""

import torch


def unrolled(steps):
    def solve(f, z):
        for _ in range(steps):
            z = f(z)
        return z

    return solve


def exact(f, z):
    z = unrolled(150)(f, z)
    assert (f(z) - z).norm() < 1e-7 * z.norm(), "the exact twin has not converged"
    return z


def picard(tol=0.0, budget=100, damping=1.0):
    def solve(f, z):
        for _ in range(budget):
            change = f(z) - z
            z = z + damping * change
            if change.norm() < tol * z.norm():
                break
        return z

    return solve


def anderson(tol=0.0, budget=50, memory=5):
    def solve(f, z):
        points, images = [z.flatten(1)], [f(z).flatten(1)]
        point = images[0]
        for _ in range(budget - 1):
            points = [*points, point][-memory:]
            images = [*images, f(point.view_as(z)).flatten(1)][-memory:]
            changes = torch.stack(images, 1) - torch.stack(points, 1)
            if changes[:, -1].norm() < tol * images[-1].norm():
                break
            gram = changes @ changes.mT
            ridge = 1e-4 * gram.diagonal(dim1=1, dim2=2).amax(1)[:, None, None] + 1e-20
            weights = torch.linalg.solve(
                gram + ridge * torch.eye(len(images)), torch.ones_like(gram[..., :1])
            )
            point = (weights.mT @ torch.stack(images, 1) / weights.sum(1, keepdim=True))[:, 0]
        return images[-1].view_as(z)

    return solve


def with_hook(forward, backward, scale=1.0, transposed=True):
    """The adjoint in a tensor hook. A `scale`, or no transpose, is a fault."""

    def solve(f, z):
        with torch.no_grad():
            z = forward(f, z)
        z = f(z)
        point = z.detach().requires_grad_()
        image = f(point)

        def product(u):
            if transposed:
                return torch.autograd.grad(image, point, u, retain_graph=True)[0]
            return torch.autograd.functional.jvp(f, point.detach(), u)[1]

        z.register_hook(lambda g: scale * backward(lambda u: g + product(u), g))
        return z

    return solve


def last_steps(forward, steps=1, damping=1.0):
    """JFB, or with more steps a phantom gradient."""

    def solve(f, z):
        with torch.no_grad():
            z = forward(f, z)
        for _ in range(steps):
            z = torch.lerp(z, f(z), damping)
        return z

    return solve


def from_torchdeq(**options):
    def solve(f, z):
        from torchdeq import get_deq

        return get_deq(**options)(f, z)[0][-1]

    return solve


def ours(**options):
    def solve(f, z):
        from silva_bench.torch import SolverConfig, solve_equilibrium

        return solve_equilibrium(f, z, SolverConfig(**options)).z

    return solve
