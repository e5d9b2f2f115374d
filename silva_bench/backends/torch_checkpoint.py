"""Dropping the graph of a call, and making it again in the backward pass from the tensors that it captured.

`torch.utils.checkpoint` keeps every node, and would read whatever parameters a module has by then.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import torch
from torch.overrides import _get_current_function_mode_stack, _pop_mode, _push_mode
from torch.utils import _pytree as pytree

from silva_bench.backends import torch_implicit, torch_user
from silva_bench.backends.base import Array
from silva_bench.backends.torch_batched import for_each_cotangent
from silva_bench.backends.torch_captures import Captures, matching
from silva_bench.backends.torch_closures import GradientCaptures
from silva_bench.backends.torch_graphs import is_users, past_hooks, walk
from silva_bench.backends.torch_products import pull_back
from silva_bench.backends.torch_settings import without_autocast
from silva_bench.errors import InputError

T = TypeVar("T")


class _Watching(GradientCaptures):
    """Doubles the cost of a small operation, so it is set aside for a solver's own."""


_set_aside: ContextVar[_Watching | None] = ContextVar("set_aside", default=None)


@contextmanager
def _modes(active: list[Any], aside: _Watching | None) -> Iterator[None]:
    def replace(modes: list[Any]) -> list[Any]:
        before = [_pop_mode() for _ in _get_current_function_mode_stack()]
        for mode in modes:
            _push_mode(mode)
        return before[::-1]

    before, token = replace(active), _set_aside.set(aside)
    try:
        yield
    finally:
        replace(before)
        _set_aside.reset(token)


def detached(compute: Callable[[], T]) -> T:
    modes = _get_current_function_mode_stack()
    if len(modes) != 1 or not isinstance(modes[0], _Watching):
        return torch_implicit.detached(compute)
    with _modes([], modes[0]):
        return torch_implicit.detached(compute)


def as_called(function: Callable[..., T]) -> Callable[..., T]:
    def watched(*arguments: Any) -> T:
        if (mode := _set_aside.get()) is None:
            return function(*arguments)
        with _modes([mode, *_get_current_function_mode_stack()], None):
            return function(*arguments)

    return torch_user.as_called(watched)


def _flat(leaves: list[Any], positions: list[int]) -> Array:
    return torch.cat([leaves[position].reshape(-1) for position in positions])


@dataclass(frozen=True)
class _Rerun:
    """A call, and the positions among its results of those that have derivatives."""

    call: Callable[[], Any]
    positions: list[int]

    def gradients(self, captured: Sequence[Array], before: Array, cotangent: Array) -> list[Array]:
        connected = torch.is_grad_enabled()
        # Stand-ins keep the derivatives partial.
        stand_ins = [x.view_as(x) if connected else x.detach().requires_grad_() for x in captured]
        with torch.enable_grad(), past_hooks(), _Watching(matching(captured, stand_ins)) as mode:
            again = _flat(pytree.tree_leaves(self.call()), self.positions)
        # Another kernel, or the same on a GPU, may sum in another order.
        slack = torch.finfo(before.dtype).eps ** 0.5
        if len(mode.outside) < len(captured) or not torch.allclose(
            again, before, slack, slack * float(before.nan_to_num().abs().max()), True
        ):
            raise InputError(
                "the gradient of a long solve takes its steps again, but the equations have changed since: "
                "bind a closure's loop variables as default arguments, and change nothing before backward"
            )
        return for_each_cotangent(lambda each: pull_back([again], stand_ins, [each]), cotangent)


class _Forgotten(torch.autograd.Function):
    """The results of a call whose graph was dropped."""

    @staticmethod
    def forward(ctx: Any, rerun: _Rerun, results: Array, *captured: Array) -> Array:
        ctx.rerun = rerun
        ctx.save_for_backward(results, *captured)
        return results.clone()

    @staticmethod
    def backward(ctx: Any, cotangent: Array) -> tuple[Array, ...]:
        results, *captured = ctx.saved_tensors
        return None, None, *without_autocast(ctx.rerun.gradients, captured, results, cotangent)


def checkpoint(function: Callable[..., T]) -> Callable[..., T]:
    calls = itertools.count()

    def run(*arguments: Any) -> T:
        # An enclosing mode would be gone by the second run.
        if not next(calls) or not torch.is_grad_enabled() or _get_current_function_mode_stack():
            return function(*arguments)
        with _Watching() as mode:
            leaves, structure = pytree.tree_flatten(function(*arguments))
            positions = [i for i, leaf in enumerate(leaves) if torch.is_tensor(leaf) and leaf.requires_grad]
            results = _flat(leaves, positions) if positions else None
        # TorchScript and custom functions can take tensors that are not seen, and would get no gradient.
        if results is None or mode.escapes(results, mode.outside) or any(map(is_users, _made(results, mode))):
            return structure.unflatten(leaves)
        rerun = _Rerun(lambda: function(*arguments), positions)
        sizes = [leaves[position].numel() for position in positions]
        parts = _Forgotten.apply(rerun, results.detach(), *mode.outside).split(sizes)
        for position, part in zip(positions, parts, strict=True):
            leaves[position] = part.reshape(leaves[position].shape)
        return structure.unflatten(leaves)

    return run


def _made(results: Array, mode: Captures) -> list[Any]:
    return [node for node in walk([results], mode.since) if node._sequence_nr() >= mode.since]


def accumulate(
    runs: Callable[[T], Array],
    take: Callable[[T], tuple[T, Any]],
    give: Callable[[Array, Any], tuple[Array, Array]],
    control: T,
    state: Array,
    total: Array,
    count: int,
) -> tuple[T, Array]:
    @checkpoint
    def turn(control: T, state: Array) -> tuple[T, Array, Array]:
        control, record = detached(partial(take, control))
        return control, *give(state, record)

    while runs(control):
        control, state, part = turn(control, state)
        total = total + part
    return control, total
