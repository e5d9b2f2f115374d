"""The JAX backend."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from silva_bench.backends.base import TF32_EPSILON, Array, Map, Replay
from silva_bench.backends.jax_accumulate import accumulate
from silva_bench.backends.jax_captures import closure, differentiated, pushforward
from silva_bench.backends.jax_guard import guard
from silva_bench.backends.jax_implicit import detached, implicit, linear_solve
from silva_bench.backends.jax_kernels import across_rows, along_rows, any_row, solve_definite, sum_over
from silva_bench.backends.jax_loops import cond, repeat, scan, vary, varying_axes, while_loop
from silva_bench.backends.jax_specialize import specialize
from silva_bench.backends.jax_tracing import as_input, evaluate, trace
from silva_bench.backends.jax_user import user_function

__all__ = [
    "accumulate",
    "across_rows",
    "along_rows",
    "any_row",
    "closure",
    "cond",
    "detached",
    "differentiated",
    "guard",
    "implicit",
    "linear_solve",
    "pushforward",
    "repeat",
    "scan",
    "solve_definite",
    "specialize",
    "user_function",
    "while_loop",
]

T = TypeVar("T")
SHORT_SUM = 6
"""Written out, a sum this short fuses with its neighbours; a matrix product is a call of its own."""
SMALL_LAPACK_WORK = 20_000
SWAPS_PER_KERNEL = 8

xp = jnp
control = jnp
softplus = jax.nn.softplus
stop_gradient = lax.stop_gradient
inverse = jnp.linalg.inv
vmap = jax.vmap


def is_array(value: object) -> bool:
    return isinstance(value, jax.Array)


def tree_flatten(tree: Any, like: Any = None) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    structure: Any = jax.tree.structure(tree if like is None else like)
    return structure.flatten_up_to(tree), structure.unflatten


def rounding_unit(like: Array, evaluate: Callable[[], Any] | None = None) -> float:
    unit = float(jnp.finfo(like.dtype).eps)
    precision = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
    if like.dtype == np.float64 or jax.default_backend() == "cpu" or precision in ("highest", "float32"):
        return unit
    return max(unit, TF32_EPSILON if jax.default_backend() == "gpu" else float(jnp.finfo(jnp.bfloat16).eps))


def as_called(function: Callable[..., T]) -> Callable[..., T]:
    return function


def is_half(array: Array) -> bool:
    return array.dtype in (jnp.float16, jnp.bfloat16)


def undo_autocast(array: Array, like: Array) -> Array:
    return array


def constant(values: Any, like: Array) -> Array:
    return jnp.asarray(values, dtype=like.dtype)


def zeros(shape: tuple[int, ...], like: Array) -> Array:
    return jnp.zeros(shape, like.dtype)


def eye(rows: int, columns: int, like: Array) -> Array:
    return jnp.eye(rows, columns, dtype=like.dtype)


def to_control(array: Array) -> Array:
    return array


def from_control(values: Array, like: Array) -> Array:
    return values


def select(mask: Array, chosen: Array, otherwise: Array) -> Array:
    return lax.select(lax.broadcast_in_dim(mask, chosen.shape, (0,)), chosen, otherwise)


def checkpoint(function: Callable[..., T]) -> Callable[..., T]:
    # It is used inside loops, where the compiler cannot merge the two runs anyway.
    return jax.checkpoint(function, prevent_cse=False)


def store(buffer: Array, slot: Array, value: Array) -> Array:
    return lax.dynamic_update_index_in_dim(buffer, value, slot, 0, allow_negative_indices=False)


def project(basis: Array, vector: Array, used: Array) -> Array:
    live = jnp.arange(len(basis))[:, None] < used
    return jnp.where(live, (basis * vector).sum(-1), 0)


def combine(basis: Array, weights: Array) -> Array:
    return sum_over(0, basis * weights[..., None])


def per_matrix(function: Callable[..., T], matrices: Array, *others: Array) -> T:
    # On the CPU a large batched LAPACK call waits for XLA's thread pool from inside it, so a few
    # independent ones deadlock. Small batches run in place.
    chunk = max(1, SMALL_LAPACK_WORK // matrices.shape[-1] ** 3)
    if len(matrices) <= chunk:
        return function(matrices, *others)
    return lax.platform_dependent(
        matrices,
        *others,
        cpu=lambda *arrays: lax.map(lambda row: function(*row), arrays, batch_size=chunk),
        default=function,
    )


def lu_factor(matrices: Array) -> tuple[Array, Array]:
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
    permuted = jnp.take_along_axis(rhs, permutation, axis=-1, mode="promise_in_bounds")
    return per_matrix(substitute, lu, permuted[..., None])[..., 0]


def segment_sum(values: Array, segments: Array, count: int) -> Array:
    return jax.ops.segment_sum(values, segments, count)


def linearize(function: Callable[..., Array], *primals: Array) -> tuple[Array, Callable[..., Array]]:
    program, captured = trace(function, *primals)
    points = list(map(as_input, program.invars, primals))
    value, product = jax.linearize(partial(evaluate, program, captured), *points)
    return value, lambda *tangents: product(
        *(
            jnp.zeros_like(x) if tangent is None else vary(tangent, varying_axes(x))
            for x, tangent in zip(points, tangents, strict=True)
        )
    )


def replay(function: Callable[..., Array], *examples: Array) -> Replay:
    return lambda *arguments: specialize(partial(function, *arguments[:-1]), arguments[-1])


def vjp(function: Map, primal: Array) -> tuple[Array, Map]:
    value, pullback = jax.vjp(function, primal)
    axes = varying_axes(value)
    if not axes <= varying_axes(primal):
        # For a point that the shards share, the pullback would add up their results.
        return vjp(function, vary(primal, axes))
    return value, lambda cotangent: pullback(vary(cotangent, axes))[0]


def notify(listener: Callable[..., None], *evidence: Array) -> None:
    jax.debug.callback(lambda *arrays: listener(*map(np.asarray, arrays)), *evidence)


def mix(weights: Array, stages: Array) -> Array:
    if weights.shape[1] > SHORT_SUM:
        return weights @ stages if weights.ndim == 2 else jnp.einsum("ijn,bjn->bin", weights, stages)
    weights = jnp.atleast_3d(weights)
    return sum(weights[:, stage] * stages[:, None, stage] for stage in range(weights.shape[1]))
