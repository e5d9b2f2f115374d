"""Findings in `jax.scipy` 0.10.2, shown with nothing but JAX. Each gives (expected, observed)."""

import jax
import jax.numpy as jnp
from jax.scipy.sparse.linalg import bicgstab, cg, gmres


def nan_right_hand_side():
    """x = (1, NaN): whether each solver's answer is all zeros."""
    b = jnp.array([1.0, jnp.nan])
    return [False] * 3, [bool((solve(jnp.eye(2), b)[0] == 0).all()) for solve in (gmres, bicgstab, cg)]


def spent_budget():
    """diag(1, 2, 3) x = 1 with one iteration, which is too few: whether `info` says so, as SciPy's does."""
    matrix = jnp.diag(jnp.array([1.0, 2.0, 3.0]))
    return [True] * 2, [bool(solve(matrix, jnp.ones(3), maxiter=1)[1]) for solve in (bicgstab, cg)]


FINDINGS = [nan_right_hand_side, spent_budget]

if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    for finding in FINDINGS:
        print("{}: expected {}, observed {}".format(finding.__name__, *finding()))
