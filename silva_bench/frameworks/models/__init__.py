"""A user's model as the checks see it: NumPy blocks in and named numbers out, in either framework."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib import import_module
from types import ModuleType
from typing import Any

from silva_bench.errors import InputError
from silva_bench.frameworks.models.base import Blocks, BoundLoss, Cause, IdealModel, NoEquilibrium

__all__ = [
    "Blocks",
    "BoundLoss",
    "Cause",
    "IdealModel",
    "NoEquilibrium",
    "bind_loss",
    "cell_tools",
    "framework_of",
]


def framework_of(tree: Any) -> str:
    """Which framework's arrays a module or container holds. One that was never imported has made none."""
    if torch := sys.modules.get("torch"):
        leaves = torch.utils._pytree.tree_leaves(tree)
        if any(isinstance(leaf, torch.Tensor | torch.nn.Module) for leaf in leaves):
            return "torch"
    if (jax := sys.modules.get("jax")) and any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(tree)):
        return "jax"
    raise InputError(
        f"found no torch or JAX array in the given {type(tree).__name__}; "
        "pass an array, a module, or a dict, list or tuple of them. "
        "Convert NumPy arrays with torch.as_tensor or jax.device_put"
    )


def cell_tools(framework: str) -> ModuleType:
    """The array operations that `check_transition` needs."""
    return import_module(f"{__name__}.{framework}_cell")


def bind_loss(
    loss: Callable[[Any], Any], params: Any, transition: Any = None
) -> AbstractContextManager[BoundLoss]:
    """`loss` at `params`. On leaving, parameters, buffers and random generators are as they were.

    `transition` is the torch submodule that is iterated, or its dotted name; None searches for it.
    """
    return import_module(f"{__name__}.{framework_of(params)}_loss").bind(loss, params, transition)
