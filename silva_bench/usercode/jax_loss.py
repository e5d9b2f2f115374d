"""Bind a JAX loss over any pytree; leaves that are not floating-point arrays are held fixed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from silva_bench.usercode.losses import Blocks, BoundLoss, named_terms, require_checkable


@contextmanager
def bind(loss: Callable[[Any], Any], params: Any) -> Iterator[BoundLoss]:
    with_paths, structure = jax.tree.flatten_with_path(params)
    leaves = [leaf for _, leaf in with_paths]
    positions = {
        jax.tree_util.keystr(path, simple=True, separator=".") or "params": position
        for position, (path, leaf) in enumerate(with_paths)
        if eqx.is_inexact_array(leaf) and leaf.size
    }
    for name, position in positions.items():
        require_checkable(name, leaves[position].dtype)
    blocks = {name: np.asarray(jnp.asarray(leaves[position])) for name, position in positions.items()}
    order: list[str] = []

    def evaluate(values: dict[str, Any]) -> dict[str, Any]:
        changed = {positions[name]: jnp.asarray(value) for name, value in values.items()}
        found = named_terms(
            loss(jax.tree.unflatten(structure, [changed.get(*item) for item in enumerate(leaves)]))
        )
        order[:] = found  # jit sorts the keys of a dict
        return found

    compiled = cache(lambda: _compiled_if_traceable(evaluate, blocks))

    def terms(values: Blocks) -> dict[str, np.ndarray]:
        found = compiled()(values)
        return {name: np.asarray(found[name]) for name in order}

    def gradient(name: str) -> tuple[float, Blocks]:
        both = jax.value_and_grad(lambda values: jnp.sum(evaluate(values)[name]) * 1.0)
        value, found = _compiled_if_traceable(both, blocks)(blocks)
        return float(value), {block: np.asarray(array) for block, array in found.items()}

    yield BoundLoss(blocks, terms, gradient)


def _compiled_if_traceable(function: Callable[[Any], Any], example: Blocks) -> Callable[[Any], Any]:
    """Uncompiled, a solver's loop is compiled anew in every call; but a loss may branch on its values."""
    try:
        return jax.jit(function).lower(example).compile()
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
        return function
