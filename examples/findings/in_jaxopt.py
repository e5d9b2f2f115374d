"""Faults of jaxopt 0.8.5, shown with nothing but it and JAX. Each gives (expected, observed)."""

from functools import partial

import jax
import jax.numpy as jnp
import jaxopt


def gradient(f, root, x, **options):
    solver = jaxopt.FixedPointIteration(f, **options)
    return jax.grad(lambda x: solver.run(root, x).params.sum())(x)


def spent_adjoint_budget():
    """z = diag(0.99, 0.5, 0) z + x with two adjoint iterations: dz1/dx1, or an error."""
    rates = jnp.array([0.99, 0.5, 0.0])
    adjoint = partial(jaxopt.linear_solve.solve_normal_cg, maxiter=2)
    found = gradient(lambda z, x: rates * z + x, 1 / (1 - rates), jnp.ones(3), implicit_diff_solve=adjoint)
    return 100.0, found[0].item()


def singular_jacobian():
    """The root of z^2 = x has no derivative at 0: whether the gradient is finite."""
    found = gradient(lambda z, x: z - z**2 + x, jnp.zeros(1), jnp.zeros(1))
    return False, bool(jnp.isfinite(found).all())


def small_row_beside_a_large_one():
    """z = diag(0, 0.5) z + x, where the loss weighs z by 1 and by 1e-10: the gradient in x[1]."""
    solver = jaxopt.FixedPointIteration(lambda z, x: jnp.array([0.0, 0.5]) * z + x)
    found = jax.grad(lambda x: solver.run(jnp.zeros(2), x).params @ jnp.array([1.0, 1e-10]))(jnp.ones(2))
    return 2e-10, found[1].item()


def overflowed_loss():
    """z = z/2 + x under a loss that has overflowed: whether the gradient is finite."""
    solver = jaxopt.FixedPointIteration(lambda z, x: z / 2 + x)
    found = jax.grad(lambda x: jnp.inf * solver.run(jnp.zeros(1), x).params.sum())(jnp.ones(1))
    return False, bool(jnp.isfinite(found).all())


def anderson_ridge():
    """z = diag(0.99, 0.5) z + 1 with the default ridge: whether 60 Anderson steps reach 1e-11."""
    solver = jaxopt.AndersonAcceleration(lambda z: jnp.array([0.99, 0.5]) * z + 1, tol=1e-11, maxiter=60)
    return True, bool(solver.run(jnp.zeros(2)).state.error <= 1e-11)


FINDINGS = [
    spent_adjoint_budget,
    singular_jacobian,
    overflowed_loss,
    small_row_beside_a_large_one,
    anderson_ridge,
]

if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    for finding in FINDINGS:
        print("{}: expected {}, observed {}".format(finding.__name__, *finding()))
