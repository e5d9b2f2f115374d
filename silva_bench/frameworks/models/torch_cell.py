"""What `check_transition` needs of torch. `jax_cell` has the same functions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree

from silva_bench.errors import InputError
from silva_bench.frameworks.models.captured import reachable
from silva_bench.frameworks.models.torch_state import ModelState

Map = Callable[[Tensor], Tensor]


def flatten(tree: Any) -> tuple[dict[str, Any], Callable[[Sequence[Any]], Any]]:
    """The leaves by their paths, and a function that nests others in the same way."""
    leaves, structure = pytree.tree_flatten_with_path(tree)
    return {pytree.keystr(path): leaf for path, leaf in leaves}, partial(
        pytree.tree_unflatten, treespec=structure
    )


def is_array(value: Any) -> bool:
    return isinstance(value, Tensor)


def concatenate(arrays: Sequence[Tensor]) -> Tensor:
    return torch.cat(list(arrays), dim=-1)


def constant(values: np.ndarray, like: Tensor) -> Tensor:
    return torch.tensor(values, dtype=like.dtype, device=like.device)


def cast(array: Tensor, like: Tensor) -> Tensor:
    return array.to(like.dtype)


def detached(array: Tensor) -> Tensor:
    return array.detach()


def was_written(array: Tensor) -> bool:
    return array._version > 0


def linearize(function: Map, point: Tensor) -> tuple[Tensor, Map, Map]:
    """The value, and the products with the Jacobian and with its transpose, both from reverse mode."""

    def pull(output: Tensor, source: Tensor, cotangent: Tensor, create_graph: bool = False) -> Tensor:
        if not output.requires_grad:
            return torch.zeros_like(source)
        return torch.autograd.grad(output, source, cotangent, True, create_graph, materialize_grads=True)[0]

    point = point.detach().requires_grad_()
    # The fused attention kernels have no second derivative.
    with sdpa_kernel(SDPBackend.MATH):
        value = function(point)
    seed = torch.zeros_like(value).requires_grad_()
    return (
        value,
        partial(pull, pull(value, point, seed, create_graph=True), seed),
        partial(pull, value, point),
    )


def with_forward_mode(function: Callable[..., Tensor], *examples: Tensor) -> Callable[..., Tensor]:
    """The layers take their forward derivatives from reverse mode, so nothing is missing."""
    return function


def run(compute: Callable[[], Any]) -> Any:
    return compute()


def weights_of(
    transition: Any, extra: Any, apply: Callable[..., Tensor], state: Tensor, inputs: Tensor
) -> tuple[Any, Callable[..., Tensor]]:
    """The trainable arrays, and `apply(transition, z, x)` as a function of those in place of `transition`.

    `extra` holds the transition's further arguments, and `state` and `inputs` are a typical point.
    """
    is_module = isinstance(transition, torch.nn.Module)
    named = dict(transition.named_parameters()) if is_module else {}
    reached = reachable(extra) if is_module else reachable(transition, extra)
    tensors = (item for item in reached if issubclass(type(item), Tensor) and item.is_leaf)
    named |= {f"captured {index}, of shape {tuple(item.shape)}": item for index, item in enumerate(tensors)}
    trainable = {name: item for name, item in named.items() if item.requires_grad and item.numel()}
    return trainable, lambda _, z, x: apply(transition, z, x)


@contextmanager
def preserved(*roots: Any) -> Iterator[None]:
    """On leaving, the modules and random generators that `roots` reach are as they were."""
    if torch.is_inference_mode_enabled():
        raise InputError("the check needs gradients, so call it outside torch.inference_mode()")
    state = ModelState(*roots)
    try:
        state.load({}, float64=False)
        with state.discovering(), torch.enable_grad():
            yield
    finally:
        state.restore()
