"""`jax.lax.custom_root`, with the dense tangent solve that its documentation gives.

It brings no solver, so the iteration here is ours, and what is judged is the derivative that it attaches.
"""

from typing import Any

import jax
import jax.numpy as jnp

from silva_bench.subjects import subject
from silva_bench.subjects.peers.stopping import row_errors


def fixed_point(f: Any, params: Any, z0: Any, *, tol: float, max_iter: int) -> Any:
    def residual(z: Any) -> Any:
        return f(params, z) - z

    def picard(residual: Any, z: Any) -> Any:
        def unfinished(state: Any) -> Any:
            z, step, iterations = state
            return (row_errors(z, step) > tol).any() & (iterations < max_iter)

        def advance(state: Any) -> Any:
            z, step, iterations = state
            return z + step, residual(z + step), iterations + 1

        return jax.lax.while_loop(unfinished, advance, (z, residual(z), 0))[0]

    def dense_solve(linear: Any, y: Any) -> Any:
        matrix = jax.jacobian(linear)(y).reshape(y.size, y.size)
        return jnp.linalg.solve(matrix, y.ravel()).reshape(y.shape)

    z = jax.lax.custom_root(residual, z0, picard, dense_solve)
    return z, row_errors(z, residual(z)) <= tol


SUBJECT = subject(name="jax-custom-root", backend="jax", fixed_point=fixed_point)
