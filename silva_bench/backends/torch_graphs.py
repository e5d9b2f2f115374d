"""The autograd graphs that a solve records and runs many times."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import Node, saved_tensors_hooks

from silva_bench.backends.base import Array

next_node_number = torch._C._autograd._get_sequence_nr
"""Each thread numbers its nodes as it makes them."""


def walk(outputs: Sequence[Array], since: int) -> Iterator[Node]:
    """The nodes behind `outputs` that were made from number `since` on, and the older ones next to them."""
    seen: set[Node | None] = {None}
    pending = [output.grad_fn for output in outputs]
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            yield node
            if node._sequence_nr() >= since:
                pending += [parent for parent, _ in node.next_functions]


def is_custom(node: Node) -> bool:
    return isinstance(node, BackwardCFunction)


def is_users(node: Any) -> bool:
    """Whether `node` belongs to a custom function other than the backend's own."""
    return is_custom(node) and not node._forward_cls.__module__.startswith(str(__package__))


def is_fused_attention(node: Node) -> bool:
    return type(node).__name__.startswith("ScaledDotProduct")


def _require_differentiable_backward(node: Any) -> list[Any]:
    seeds: set[Node] = set()
    since = next_node_number()

    def before(cotangents: Sequence[Array]) -> tuple[Array, ...]:
        marked = tuple(
            (g if g.requires_grad else g.detach().requires_grad_()).view_as(g)
            if g is not None and g.is_floating_point()
            else g
            for g in cotangents
        )
        seeds.update(g.grad_fn for g in marked if g is not None and g.grad_fn is not None)
        return marked

    def after(gradients: Sequence[Array], _: Any) -> None:
        if seeds and any(
            g is not None and parent is not None and seeds.isdisjoint(walk([g], since))
            for g, (parent, _) in zip(gradients, node.next_functions, strict=True)
        ):
            raise NotImplementedError(
                f"this needs the derivative of {node.name()}, which records no graph, as under "
                "once_differentiable; write that backward with differentiable torch operations"
            )

    return [node.register_prehook(before), node.register_hook(after)]


@contextmanager
def differentiable_backward(nodes: Sequence[Node]) -> Iterator[None]:
    """Refuse a backward among `nodes` that records no graph; autograd would take its derivative for zero."""
    handles = [handle for node in nodes for handle in _require_differentiable_backward(node)]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()


def _current_hooks() -> Any:
    return torch._C._autograd._top_saved_tensors_default_hooks(False)


class Saved:
    """Holds what a graph saves, in place of the caller's hooks.

    A checkpoint recomputes whenever a new backward pass asks for a tensor, and a solve makes hundreds.
    """

    def __init__(self) -> None:
        self.tensors: list[Array] = []

    def _pack(self, tensor: Array) -> int:
        self.tensors.append(tensor.detach())
        return len(self.tensors) - 1

    def collecting(self) -> AbstractContextManager[None]:
        if _current_hooks() is None:
            return nullcontext()
        return saved_tensors_hooks(self._pack, lambda index: self.tensors[index])


def past_hooks() -> AbstractContextManager[None]:
    """Keep what is saved out of the caller's hooks, unless a `Saved` already does."""
    hooks = _current_hooks()
    if hooks is None or isinstance(getattr(hooks[0], "__self__", None), Saved):
        return nullcontext()
    return saved_tensors_hooks(torch.detach, lambda tensor: tensor)
