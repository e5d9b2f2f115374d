"""Reusable Jacobian products from one retained autograd graph.

A product is differentiable if gradients are enabled both where it is made and where it is called.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch.autograd.graph import Node, _engine_run_backward

from silva_bench.backends.base import Array, Map
from silva_bench.backends.torch_captures import note_results
from silva_bench.backends.torch_graphs import (
    differentiable_backward,
    is_fused_attention,
    is_users,
    next_node_number,
    past_hooks,
    walk,
)
from silva_bench.backends.torch_settings import uncompiled, unfused_attention
from silva_bench.errors import InputError


def pull_back(
    outputs: Sequence[Array],
    inputs: Sequence[Array],
    cotangents: Sequence[Array],
    custom: Sequence[Node] = (),
) -> list[Array]:
    """`torch.autograd.grad` that keeps the graph, and gives zeros where nothing depends on an input.

    `custom` are the graph's nodes whose backward is the user's own.
    """
    live = [
        (y, seed) for y, seed in zip(outputs, cotangents, strict=True) if seed is not None and y.requires_grad
    ]
    gradients: Sequence[Array] = [None] * len(inputs)
    if live and inputs:
        ends, seeds = zip(*live, strict=True)
        # The public function's argument checks would cost as much as a small product.
        run = partial(_engine_run_backward, ends, seeds, True, torch.is_grad_enabled(), tuple(inputs), True)
        if torch.is_grad_enabled():
            with past_hooks(), differentiable_backward(custom):
                gradients = run(accumulate_grad=False)
        else:
            gradients = run(accumulate_grad=False)
        note_results(gradients)
    return [torch.zeros_like(x) if g is None else g for x, g in zip(inputs, gradients, strict=True)]


class Recording(NamedTuple):
    value: Array
    custom: list[Node]


def twice_differentiable(evaluate: Callable[[], Array]) -> Recording:
    """Record `evaluate()` without the kernels that have no second derivative."""
    with torch.enable_grad(), uncompiled(), past_hooks():
        since, value = next_node_number(), evaluate()
        nodes = [node for node in walk([value], since) if node._sequence_nr() >= since]
        if any(map(is_fused_attention, nodes)):
            # The choice of kernel is process-wide, so it is touched only for those who need it.
            with unfused_attention:
                since, value = next_node_number(), evaluate()
            nodes = [node for node in walk([value], since) if node._sequence_nr() >= since]
    return Recording(value, list(filter(is_users, nodes)))


def _record(function: Callable[..., Array], primals: Sequence[Array]) -> tuple[Recording, list[Array]]:
    if torch.is_inference_mode_enabled():
        raise InputError(
            "this solve needs Jacobian products: use torch.no_grad(), not torch.inference_mode()"
        )
    connected = torch.is_grad_enabled()
    with torch.enable_grad():
        # A fresh node for each argument makes the derivative partial, even if `function` also captures it.
        inputs = [
            x.view_as(x) if connected and x.requires_grad else x.detach().requires_grad_() for x in primals
        ]
    return twice_differentiable(lambda: function(*inputs)), inputs


def vjp(function: Map, primal: Array) -> tuple[Array, Map]:
    (value, custom), inputs = _record(function, [primal])
    return value, lambda cotangent: pull_back([value], inputs, [cotangent], custom)[0]


def linearize(function: Callable[..., Array], *primals: Array) -> tuple[Array, Callable[..., Array]]:
    (value, custom), inputs = _record(function, primals)
    with torch.enable_grad():
        # The pullback is linear in its seed, so its own pullback is the Jacobian-vector product.
        seed = torch.zeros_like(value).requires_grad_()
        pulled = pull_back([value], inputs, [seed], custom)
    return value, lambda *tangents: pull_back(pulled, [seed], tangents)[0]
