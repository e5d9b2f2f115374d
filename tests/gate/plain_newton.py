"""Dense Newton solvers as a user would write them: one absolute tolerance, no options, no tricks."""

import silva_bench


def torch_newton(f, params, z0, *, tol, max_iter):
    import torch

    def system(params, z):
        jacobian = torch.autograd.functional.jacobian(lambda z: f(params, z), z, vectorize=True)
        return torch.eye(z.numel(), dtype=z.dtype) - jacobian.reshape(z.numel(), z.numel())

    class Root(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *params):
            z = z0.detach().clone()
            for _ in range(max_iter):
                residual = f(params, z) - z
                if residual.abs().max() < tol:
                    ctx.save_for_backward(z, *params)
                    return z
                z = z + torch.linalg.solve(system(params, z), residual.flatten()).reshape(z.shape)
            raise RuntimeError("Newton did not converge")

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, cotangent):
            z, *params = ctx.saved_tensors
            u = torch.linalg.solve(system(params, z).T, cotangent.flatten()).reshape(z.shape)
            return torch.autograd.functional.vjp(lambda *params: f(params, z), tuple(params), u)[1]

    return Root.apply(*params)


def jax_newton(f, params, z0, *, tol, max_iter):
    import jax
    import jax.numpy as jnp

    def linear_solve(g, z, y):
        return jnp.linalg.solve(jax.jacobian(g)(z).reshape(z.size, z.size), y.ravel()).reshape(z.shape)

    def solve(g, z):
        return jax.lax.while_loop(
            lambda carry: (carry[0] < max_iter) & (jnp.linalg.norm(g(carry[1])) > tol),
            lambda carry: (carry[0] + 1, carry[1] - linear_solve(g, carry[1], g(carry[1]))),
            (0, z),
        )[1]

    z = jax.lax.custom_root(lambda z: f(params, z) - z, z0, solve, lambda g, y: linear_solve(g, y, y))
    return z, jnp.linalg.norm(f(params, z) - z) <= tol


TORCH = silva_bench.subject(name="torch-newton", backend="torch", fixed_point=torch_newton)
JAX = silva_bench.subject(name="jax-newton", backend="jax", fixed_point=jax_newton)
