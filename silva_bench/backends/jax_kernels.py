"""Many small results from one kernel.

XLA's CPU compiler takes 10 to 20 ms for each kernel. It makes one for every array that leaves a loop body,
and three for every long reduction, but only one for a reduction of many operands, with all that feeds it.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from silva_bench.backends.base import Array

T = TypeVar("T")


def _lowest(dtype: Any) -> np.ndarray:
    if jnp.issubdtype(dtype, jnp.floating):
        return np.array(-np.inf, dtype)
    return np.array(False if dtype == np.bool_ else np.iinfo(dtype).min, dtype)


@partial(jax.jit, static_argnums=0, inline=True)
def _reduce(axis: int, sums: list[Array], maxima: list[Array]) -> tuple[Array, ...]:
    if len(sums) + len(maxima) == 1:
        # With one operand, or only one result in use, it would be an ordinary reduction again.
        return (lax.max(*_reduce(axis, 2 * sums, 2 * maxima)),)
    operations = [lax.add] * len(sums) + [lax.max] * len(maxima)
    identities = [np.zeros((), part.dtype) for part in sums] + [_lowest(part.dtype) for part in maxima]

    def combine(left: Sequence[Array], right: Sequence[Array]) -> tuple[Array, ...]:
        return tuple(operation(a, b) for operation, a, b in zip(operations, left, right, strict=True))

    return lax.reduce((*sums, *maxima), tuple(identities), combine, (axis,))


def along_rows(
    sums: Sequence[Array] = (), maxima: Sequence[Array] = (), squares: Sequence[Array] = ()
) -> tuple[Array, ...]:
    return _reduce(1, [*map(lax.square, squares), *sums], list(maxima))


def across_rows(sums: Sequence[Array] = (), maxima: Sequence[Array] = ()) -> tuple[Array, ...]:
    return _reduce(0, list(sums), list(maxima))


def sum_over(axis: int, array: Array) -> Array:
    return _reduce(axis, [array], [])[0]


def any_row(mask: Array) -> Array:
    return _reduce(0, [], [mask])[0]


def solve_definite(matrices: Array, rhs: Array) -> Array:
    """Gauss-Jordan elimination as a loop of two kernels, where LAPACK's call needs twenty around it."""
    order = np.arange(rhs.shape[1])[:, None]

    def eliminate(pivot: Array, system: Array) -> Array:
        row = lax.dynamic_index_in_dim(system, pivot, 1, allow_negative_indices=False)
        column, diagonal = (
            lax.dynamic_index_in_dim(part, pivot, 2, allow_negative_indices=False) for part in (system, row)
        )
        return jnp.where(order == pivot, row / diagonal, system - column * (row / diagonal))

    return lax.fori_loop(0, len(order), eliminate, jnp.concatenate([matrices, rhs[..., None]], 2))[..., -1]


def together(tree: T, passed_on: Any = ()) -> T:
    """`tree`, with all its new vectors of one length from one kernel: each is the maximum of two copies."""
    leaves, structure = jax.tree.flatten(tree)
    old = set(map(id, jax.tree.leaves(passed_on)))
    groups = defaultdict(list)
    for position, leaf in enumerate(leaves):
        if isinstance(leaf, jax.core.Tracer) and leaf.ndim == 1 and id(leaf) not in old:
            groups[leaf.shape].append(position)
    for positions in groups.values():
        if len(positions) > 2:
            copies = [lax.broadcast(leaves[position], (2,)) for position in positions]
            for position, leaf in zip(positions, _reduce(0, [], copies), strict=True):
                leaves[position] = leaf
    return jax.tree.unflatten(structure, leaves)
