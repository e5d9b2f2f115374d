"""A user's function as a solver may call it: without a graph, yet as it behaves where the user called it."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from silva_bench.backends.base import Array, Map
from silva_bench.backends.torch_graphs import past_hooks
from silva_bench.backends.torch_settings import keeping_autocast
from silva_bench.errors import InputError


def as_called(function: Callable[..., Any]) -> Callable[..., Any]:
    if not torch.is_grad_enabled():
        return function

    def call(*arguments: Array) -> Any:
        if torch.is_grad_enabled():
            return function(*arguments)
        with torch.enable_grad(), past_hooks():
            value = function(*arguments)
        return value.detach() if torch.is_tensor(value) else tree_map_only(torch.Tensor, torch.detach, value)

    return call


class _UserFunction:
    """Recording a graph at every step is slow, so the first two calls find out whether it is needed.

    The first records, and so whatever the function caches keeps its gradient. The second is made both ways,
    at a less special point than the start, and if the values differ every later call records too.
    """

    def __init__(self, function: Map) -> None:
        self.function = keeping_autocast(function)
        self.records = torch.is_grad_enabled()
        # Inference tensors do not count their writes.
        self.writes = torch.is_inference_mode_enabled()
        self.calls = 0

    def _evaluate(self, z: Array) -> Array:
        if self.writes:
            return self.function(z.clone())
        trying = self.calls <= 2 or z.is_inference()
        argument = z.clone() if trying else z
        before = argument._version
        image = self.function(argument)
        self.writes = argument._version != before
        if self.writes and not trying:
            raise InputError("the function began to change its argument in place during the solve; clone it")
        return image

    def _recorded(self, z: Array) -> Array:
        with torch.enable_grad(), past_hooks():
            # Fast paths are chosen by whether anything requires a gradient, as the state will at the root.
            return self._evaluate(z.detach().requires_grad_().clone()).detach()

    def __call__(self, z: Array) -> Array:
        self.calls += 1
        if torch.is_grad_enabled():
            image = self._evaluate(z)
            return image if image.grad_fn is not None and not image._version else image.clone()
        # The value may lie in a buffer that the next call fills again.
        image = (self._recorded(z) if self.records else self._evaluate(z)).clone()
        if self.records and self.calls == 2:
            self.records = not torch.equal(image, self._evaluate(z))
        return image


def user_function(function: Map, example: Array) -> Map:
    return _UserFunction(function)
