"""Batches of dense matrices: by LAPACK, or if they are small by a loop that compiles to a few kernels."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from silva_bench.backends.base import Array
from silva_bench.backends.jax_loops import vary, varying_axes

T = TypeVar("T")
SMALL_MATRIX = 12
"""Up to this width, elimination runs as fast as LAPACK's calls, and needs a third of their kernels."""
SMALL_LAPACK_WORK = 20_000
SWAPS_PER_KERNEL = 8


@jax.jit
def _eliminate(matrices: Array) -> Array:
    """The inverses, by Gauss-Jordan elimination with partial pivoting."""
    size = matrices.shape[-1]
    if size == 1:
        return 1 / matrices
    order = np.arange(size, dtype="int32")[:, None]

    def step(pivot: Array, system: Array) -> Array:
        def entry(array: Array, axis: int) -> Array:
            return lax.dynamic_index_in_dim(array, pivot, array.ndim + axis, allow_negative_indices=False)

        column = entry(system, -1)
        chosen = (
            order
            == lax.argmax(jnp.where(order < pivot, -1, abs(column)), system.ndim - 2, "int32")[..., None]
        )
        row = jnp.sum(jnp.where(chosen, system, 0), axis=-2, keepdims=True)
        row, swapped = row / entry(row, -1), jnp.where(chosen, entry(system, -2), system)
        return jnp.where(order == pivot, row, swapped - entry(swapped, -1) * row)

    identity = jnp.broadcast_to(np.eye(size, dtype=matrices.dtype), matrices.shape)
    return lax.fori_loop(0, size, step, jnp.concatenate([matrices, identity], -1))[..., size:]


def per_matrix(function: Callable[..., T], matrices: Array, *others: Array) -> T:
    # On the CPU a large batched LAPACK call waits for XLA's thread pool from inside it, so a few
    # independent ones deadlock. Small batches run in place.
    chunk = max(1, SMALL_LAPACK_WORK // matrices.shape[-1] ** 3)
    if len(matrices) <= chunk:
        return function(matrices, *others)
    return lax.platform_dependent(
        matrices,
        *others,
        cpu=lambda *arrays: lax.map(
            lambda row: function(*row), arrays, batch_size=chunk if chunk > 1 else None
        ),
        default=function,
    )


def lu_factor(matrices: Array) -> tuple[Array, Array]:
    if matrices.shape[-1] <= SMALL_MATRIX:
        # The inverse itself stands for the factors.
        return _eliminate(matrices), jnp.ones_like(matrices[..., 0], dtype="int32")
    lu, pivots = per_matrix(lambda batch: tuple(lax.linalg.lu(batch)[:2]), matrices)
    size = pivots.shape[-1]

    # JAX's own permutation runs eight kernels for each row, which on small matrices is most of the time.
    def undo(done: Array, rows: Array) -> Array:
        row = size - 1 - done
        other = lax.dynamic_index_in_dim(pivots, row, pivots.ndim - 1, allow_negative_indices=False)
        return jnp.where(rows == row, other, jnp.where(rows == other, row, rows)).astype(rows.dtype)

    rows = vary(lax.broadcasted_iota(pivots.dtype, pivots.shape, pivots.ndim - 1), varying_axes(pivots))
    return lu, lax.fori_loop(0, size, undo, rows, unroll=SWAPS_PER_KERNEL)


def lu_solve(factors: tuple[Array, Array], rhs: Array) -> Array:
    def substitute(lu: Array, column: Array) -> Array:
        column = lax.linalg.triangular_solve(lu, column, left_side=True, lower=True, unit_diagonal=True)
        return lax.linalg.triangular_solve(lu, column, left_side=True)

    lu, permutation = factors
    if lu.shape[-1] <= SMALL_MATRIX:
        return jnp.sum(lu * rhs[..., None, :], axis=-1)
    permuted = jnp.take_along_axis(rhs, permutation, axis=-1, mode="promise_in_bounds")
    return per_matrix(substitute, lu, permuted[..., None])[..., 0]


def inverse(matrices: Array) -> Array:
    if matrices.shape[-1] <= SMALL_MATRIX:
        return _eliminate(matrices)
    return per_matrix(jnp.linalg.inv, matrices) if matrices.ndim > 2 else jnp.linalg.inv(matrices)
