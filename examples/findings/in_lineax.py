"""Findings in lineax 0.1.1, shown with nothing but it and JAX. Each gives (expected, observed)."""

import jax
import jax.numpy as jnp
import lineax


def solve(diagonal, b, solver):
    operator = lineax.MatrixLinearOperator(jnp.diag(diagonal), lineax.positive_semidefinite_tag)
    return lineax.linear_solve(operator, b, solver(rtol=1e-8, atol=1e-8), throw=False)


def succeeded(solution):
    return bool(solution.result == lineax.RESULTS.successful)


def bicgstab_on_easy_systems():
    """diag(1, 2, 3) x = 0, and x = (1, 2, 3): whether each is solved."""
    counting = jnp.array([1.0, 2.0, 3.0])
    systems = (counting, jnp.zeros(3)), (jnp.ones(3), counting)
    return [True, True], [succeeded(solve(*system, lineax.BiCGStab)) for system in systems]


def cg_with_nan():
    """x = (1, NaN): the success flag, and whether the answer is all zeros."""
    solution = solve(jnp.ones(2), jnp.array([1.0, jnp.nan]), lineax.CG)
    return [False, False], [succeeded(solution), bool((solution.value == 0).all())]


def small_loss():
    """diag(1..20) x = b with an absolute tolerance of 1e-8: the gradient of 1e-10 sum(x) in b[0]."""
    gradient = jax.grad(lambda b: 1e-10 * solve(jnp.arange(1.0, 21.0), b, lineax.CG).value.sum())
    return 1e-10, gradient(jnp.ones(20))[0].item()


FINDINGS = [bicgstab_on_easy_systems, cg_with_nan, small_loss]

if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    for finding in FINDINGS:
        print("{}: expected {}, observed {}".format(finding.__name__, *finding()))
