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
from silva_bench.backends.jax_matrices import inverse, lu_factor, lu_solve, per_matrix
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
    "inverse",
    "linear_solve",
    "lu_factor",
    "lu_solve",
    "per_matrix",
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

xp = jnp
control = jnp
is_eager = False
softplus = jax.nn.softplus
stop_gradient = lax.stop_gradient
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
