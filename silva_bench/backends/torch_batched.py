"""A backward pass that is given a batch of cotangents, though its solve can take only one."""

from collections.abc import Callable
from functools import partial

import torch
from torch._C import _functorch as functorch
from torch._functorch.pyfunctorch import temporarily_pop_interpreter_stack

from silva_bench.backends.base import Array

Backward = Callable[[Array], list[Array]]


def _stacked(backward: Backward, cotangents: Array) -> list[Array]:
    columns = zip(*map(backward, cotangents), strict=True)
    return [None if column[0] is None else torch.stack(column) for column in columns]


def for_each_cotangent(backward: Backward, cotangent: Array) -> list[Array]:
    """`backward(cotangent)`, under `is_grads_batched`, `vectorize=True` or `vmap` too."""
    if functorch.is_legacy_batchedtensor(cotangent):
        level = torch._C._vmapmode_decrement_nesting() + 1
        try:
            # The size is read only for a tensor that lacks this level.
            gradients = _stacked(backward, torch._remove_batch_dim(cotangent, level, 1, 0))
        finally:
            torch._C._vmapmode_increment_nesting()
        return [g if g is None else torch._add_batch_dim(g, 0, level) for g in gradients]
    transform = functorch.peek_interpreter_stack()
    if transform is None or transform.key() != functorch.TransformType.Vmap:
        return backward(cotangent)
    level, each = transform.level(), partial(for_each_cotangent, backward)
    plain, axis = functorch._unwrap_batched(cotangent, level)
    with temporarily_pop_interpreter_stack():
        if axis is None:
            return each(plain)
        gradients = _stacked(each, plain.movedim(axis, 0))
    return [g if g is None else functorch._add_batch_dim(g, 0, level) for g in gradients]
