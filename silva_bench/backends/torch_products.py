"""Reusable Jacobian products from one retained autograd graph.

A product is differentiable if gradients are enabled both where it is made and where it is called.
"""

from collections.abc import Callable, Sequence

import torch
from torch.autograd.graph import _engine_run_backward
from torch.nn.attention import SDPBackend, sdpa_kernel

from silva_bench.backends.base import Array, Map
from silva_bench.errors import InputError


def pull_back(outputs: Sequence[Array], inputs: Sequence[Array], cotangents: Sequence[Array]) -> list[Array]:
    """`torch.autograd.grad` that keeps the graph, and gives zeros where nothing depends on an input."""
    live = [
        (y, seed) for y, seed in zip(outputs, cotangents, strict=True) if seed is not None and y.requires_grad
    ]
    gradients: Sequence[Array] = [None] * len(inputs)
    if live:
        ends, seeds = zip(*live, strict=True)
        if torch.is_grad_enabled():
            gradients = torch.autograd.grad(ends, inputs, seeds, create_graph=True, allow_unused=True)
        else:
            # Inside a solve, the public function's argument checks would cost as much as a small product.
            gradients = _engine_run_backward(
                ends, seeds, True, False, tuple(inputs), True, accumulate_grad=False
            )
    return [torch.zeros_like(x) if g is None else g for x, g in zip(inputs, gradients, strict=True)]


def _record(function: Callable[..., Array], primals: Sequence[Array]) -> tuple[Array, list[Array]]:
    if torch.is_inference_mode_enabled():
        raise InputError(
            "this solve needs Jacobian products: use torch.no_grad(), not torch.inference_mode()"
        )
    connected = torch.is_grad_enabled()
    # The fused attention kernels have no second derivative.
    with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):
        # A fresh node for each argument makes the derivative partial, even if `function` also captures it.
        inputs = [
            x.view_as(x) if connected and x.requires_grad else x.detach().requires_grad_() for x in primals
        ]
        return function(*inputs), inputs


def vjp(function: Map, primal: Array) -> tuple[Array, Map]:
    value, inputs = _record(function, [primal])
    return value, lambda cotangent: pull_back([value], inputs, [cotangent])[0]


def linearize(function: Callable[..., Array], *primals: Array) -> tuple[Array, Callable[..., Array]]:
    value, inputs = _record(function, primals)
    with torch.enable_grad():
        # The pullback is linear in its seed, so its own pullback is the Jacobian-vector product.
        seed = torch.zeros_like(value).requires_grad_()
        pulled = pull_back([value], inputs, [seed])
    return value, lambda *tangents: pull_back(pulled, [seed], tangents)[0]
