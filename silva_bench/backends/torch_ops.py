"""The torch backend."""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, TypeVar

import array_api_compat.torch
import numpy as np
import torch
from torch.utils import _pytree as pytree

from silva_bench.backends.base import Array
from silva_bench.backends.torch_checkpoint import accumulate, as_called, checkpoint, detached
from silva_bench.backends.torch_closures import closure, differentiated, pushforward
from silva_bench.backends.torch_implicit import implicit, linear_solve
from silva_bench.backends.torch_products import linearize, vjp
from silva_bench.backends.torch_settings import HALF, rounding_unit, undo_autocast
from silva_bench.backends.torch_specialize import replay, specialize
from silva_bench.backends.torch_user import user_function

__all__ = [
    "accumulate",
    "checkpoint",
    "closure",
    "differentiated",
    "pushforward",
    "as_called",
    "detached",
    "implicit",
    "linear_solve",
    "linearize",
    "replay",
    "rounding_unit",
    "specialize",
    "undo_autocast",
    "user_function",
    "vjp",
]

T = TypeVar("T")

xp = array_api_compat.torch
control = np
is_eager = True
is_array = torch.is_tensor
stop_gradient = torch.detach
vmap = torch.vmap


def tree_flatten(tree: Any, like: Any = None) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    slots, structure = pytree.tree_flatten(tree if like is None else like)
    filled = [slot is not None for slot in slots]

    def rebuild(leaves: list[Any]) -> Any:
        remaining = iter(leaves)
        return structure.unflatten([next(remaining) if used else None for used in filled])

    return list(compress(slots if like is None else structure.flatten_up_to(tree), filled)), rebuild


def is_half(array: Array) -> bool:
    return array.dtype in HALF


def _holds_tensor(values: Any) -> bool:
    return any(map(_holds_tensor, values)) if isinstance(values, list | tuple) else torch.is_tensor(values)


def constant(values: Any, like: Array) -> Array:
    if isinstance(values, list | tuple) and _holds_tensor(values):
        # as_tensor would read their numbers and drop their graphs.
        return torch.stack([constant(value, like) for value in values])
    return torch.as_tensor(values, dtype=like.dtype, device=like.device)


def zeros(shape: tuple[int, ...], like: Array) -> Array:
    return like.new_zeros(shape)


def eye(rows: int, columns: int, like: Array) -> Array:
    return torch.eye(rows, columns, dtype=like.dtype, device=like.device)


def to_control(array: Array) -> Array:
    return array.numpy(force=True)


def from_control(values: Array, like: Array) -> Array:
    return torch.as_tensor(values, device=like.device)


def along_rows(
    sums: Sequence[Array] = (), maxima: Sequence[Array] = (), squares: Sequence[Array] = ()
) -> tuple[Array, ...]:
    return (
        *[to_control(torch.linalg.vector_norm(part, dim=1)) ** 2 for part in squares],
        *[to_control(part.sum(1)) for part in sums],
        *[to_control(part.amax(1)) for part in maxima],
    )


def across_rows(sums: Sequence[Array] = (), maxima: Sequence[Array] = ()) -> tuple[Array, ...]:
    return *map(np.add.reduce, sums), *map(np.maximum.reduce, maxima)


def any_row(mask: Array) -> Array:
    return np.bool_(np.count_nonzero(mask))


def solve_definite(matrices: Array, rhs: Array) -> Array:
    return np.linalg.solve(matrices, rhs[..., None])[..., 0]


def select(mask: Array, chosen: Array, otherwise: Array) -> Array:
    count = np.count_nonzero(mask)
    # A result with no graph at all would make `backward` raise where the gradient is merely zero.
    if count == 0 or (count == len(mask) and (chosen.requires_grad or not otherwise.requires_grad)):
        return chosen if count else otherwise
    return torch.where(from_control(mask, chosen).view(-1, *[1] * (chosen.ndim - 1)), chosen, otherwise)


def while_loop(condition: Callable[[T], Array], body: Callable[[T], T], state: T) -> T:
    while condition(state):
        state = body(state)
    return state


def repeat(count: Array, body: Callable[[T], T], state: T) -> T:
    for _ in range(count):
        state = body(state)
    return state


def cond(predicate: Array, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    return if_true() if predicate else if_false()


def scan(body: Callable[[T, Any], tuple[T, Any]], carry: T, inputs: Any) -> tuple[T, Any]:
    outputs = []
    for entry in zip(*inputs, strict=True):
        carry, output = body(carry, entry)
        outputs.append(output)
    return carry, tuple(torch.stack(column) for column in zip(*outputs, strict=True))


def store(buffer: Array, slot: Array, value: Array) -> Array:
    buffer[int(slot)] = value
    return buffer


def project(basis: Array, vector: Array, used: Array) -> Array:
    return torch.linalg.vecdot(basis[: int(used)], vector)


def combine(basis: Array, weights: Array) -> Array:
    return (basis[: len(weights)] * weights[..., None]).sum(0)


def mix(weights: Array, stages: Array) -> Array:
    return weights @ stages if weights.ndim == 2 else (weights * stages[:, None]).sum(2)


def per_matrix(function: Callable[..., T], matrices: Array, *others: Array) -> T:
    return function(matrices, *others)


def lu_factor(matrices: Array) -> tuple[Array, Array]:
    lu, pivots, _ = torch.linalg.lu_factor_ex(matrices)
    return lu, pivots


def lu_solve(factors: tuple[Array, Array], rhs: Array) -> Array:
    return torch.linalg.lu_solve(*factors, rhs[..., None])[..., 0]


def inverse(matrix: Array) -> Array:
    return torch.linalg.inv_ex(matrix)[0]


def segment_sum(values: Array, segments: Array, count: int) -> Array:
    return values.new_zeros((count, *values.shape[1:])).index_add(0, segments, values)


def softplus(array: Array) -> Array:
    # torch's own softplus turns linear at 20, which costs float64 seven digits.
    return -torch.nn.functional.logsigmoid(-array)


def guard(value: Array, failed: Array, fail: Callable[..., None], *evidence: Array) -> Array:
    # Under vmap, any element's failure is the call's.
    if torch.func.debug_unwrap(failed).any() if torch.is_tensor(failed) else failed:
        notify(fail, *evidence)
    return value


def notify(listener: Callable[..., None], *evidence: Array) -> None:
    listener(*(to_control(array) if torch.is_tensor(array) else array for array in evidence))
