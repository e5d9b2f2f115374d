"""Functions with their captured tensors made explicit: for derivatives in them."""

from collections.abc import Callable, Sequence
from weakref import WeakValueDictionary

import torch

from silva_bench.backends.base import Array
from silva_bench.backends.torch_captures import Captures
from silva_bench.backends.torch_products import linearize


class GradientCaptures(Captures):
    """Sees only tensors that require a gradient, and keeps none of a long computation's own alive."""

    def __init__(self, stand_in: Callable[[Array, int], Array] = lambda tensor, _: tensor) -> None:
        super().__init__(None, stand_in)
        self.inside = WeakValueDictionary()  # type: ignore[assignment]

    def replace(self, tensor: Array) -> Array:
        return super().replace(tensor) if tensor.requires_grad else tensor

    def note(self, tensor: Array) -> None:
        if tensor.requires_grad:
            super().note(tensor)


class _Replacing(GradientCaptures):
    """Puts tensors for those of some ids, as the function has them or as an enclosing mode replaces them."""

    def __init__(self, known: dict[int, Array]) -> None:
        super().__init__(lambda tensor, _: known.get(id(tensor), tensor))
        self.known = known

    def replace(self, tensor: Array) -> Array:
        return self.known[id(tensor)] if id(tensor) in self.known else super().replace(tensor)


def closure(function: Callable[..., Array], *examples: Array) -> tuple[Callable[..., Array], list[Array]]:
    with GradientCaptures() as mode:
        function(*examples)

    def with_captured(captured: Sequence[Array], *arguments: Array) -> Array:
        # An enclosing mode knows a view for the computation's own, but would take a new leaf for a capture.
        views = (tensor.view_as(tensor) for tensor in captured)
        with _Replacing(dict(zip(map(id, mode.outside), views, strict=True))):
            return function(*arguments)

    return with_captured, mode.outside


def differentiated(arrays: Sequence[Array]) -> list[bool]:
    return [torch.is_grad_enabled() and array.requires_grad for array in arrays]


def pushforward(function: Callable[..., Array], primals: Sequence[Array], tangents: Sequence[Array]) -> Array:
    try:
        return linearize(function, *primals)[1](*tangents)
    except NotImplementedError:
        return torch.zeros_like(function(*primals))
