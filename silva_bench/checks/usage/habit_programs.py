"""Calls of a layer through each framework's own machinery, which a subject may refuse.

Unless it says otherwise, each is a program that takes and returns what `instance.pullback` does.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from silva_bench.checks.instance import Layer, Program, Result, pullback
from silva_bench.checks.usage.styles import OTHER
from silva_bench.frameworks import Array, Arrays, Tree, tree_map


def _answer(layer: Layer, *inputs: Array) -> tuple[Array, Result]:
    """With a result of nothing but arrays, as a transform needs."""
    output, result = layer(*inputs)
    return output, {name: value for name, value in result.items() if hasattr(value, "dtype")}


def by_func_vjp(arrays: Arrays, layer: Layer, inputs: Tree, cotangent: Array) -> Tree:
    import torch

    _, backward, *result = torch.func.vjp(partial(_answer, layer), *inputs, has_aux=True)
    return *result, backward(cotangent)


def per_sample(arrays: Arrays, layer: Layer, inputs: Tree, cotangent: Array) -> Tree:
    """The problem is the second of two, so an answer that the first left behind is wrong."""
    import torch

    pairs = tuple(arrays.xp.stack([OTHER * leaf, leaf]) for leaf in inputs)
    both = torch.vmap(lambda *inputs: by_func_vjp(arrays, layer, inputs, cotangent), randomness="same")(
        *pairs
    )
    return tree_map(lambda leaf: leaf[1], both)


def with_batched_cotangents(arrays: Arrays, layer: Layer, inputs: Tree, cotangent: Array) -> Tree:
    import torch

    leaves = [leaf.detach().requires_grad_() for leaf in inputs]
    output, result = layer(*leaves)
    seeds = torch.stack([torch.ones_like(cotangent), cotangent])
    found = torch.autograd.grad(output, leaves, seeds, is_grads_batched=True, allow_unused=True)
    return result, tuple(0 * x if both is None else both[1] for x, both in zip(inputs, found, strict=True))


def by_func_jvp(arrays: Arrays, layer: Layer, inputs: Tree, direction: Tree) -> Array:
    """As `instance.pushforward`."""
    import torch

    return torch.func.jvp(lambda *inputs: layer(*inputs)[0], inputs, direction)[1]


def checkpointed(arrays: Arrays, layer: Layer, inputs: Tree, cotangent: Array) -> Tree:
    from torch.utils.checkpoint import checkpoint

    return arrays.pullback(partial(checkpoint, layer, use_reentrant=False), inputs, cotangent)


def changed_in_place(arrays: Arrays, layer: Layer, inputs: Tree, cotangent: Array) -> Tree:
    def negated(*leaves: Array) -> tuple[Array, Result]:
        output, result = layer(*leaves)
        kept = output.detach().clone()
        return output.neg_(), result | {"output": kept}

    return arrays.pullback(negated, inputs, -cotangent)


def compiled(arrays: Arrays, layer: Layer, inputs: Tree, cotangent: Array) -> Tree:
    import torch

    # Tracing is where layers break, and it needs no C++ compiler. Earlier cases must not use up its cache.
    torch.compiler.reset()
    return arrays.pullback(torch.compile(layer, backend="eager"), inputs, cotangent)


def in_two_threads(arrays: Arrays, layer: Layer, inputs: Tree, cotangent: Array) -> Tree:
    problems = [tuple(OTHER * leaf for leaf in inputs), inputs]
    with ThreadPoolExecutor(2) as threads:
        return list(threads.map(lambda inputs: pullback(arrays, layer, inputs, cotangent.clone()), problems))[
            1
        ]


def under_autocast(arrays: Arrays, layer: Layer, inputs: Tree, cotangent: Array) -> Tree:
    import torch

    def mixed(*leaves: Array) -> tuple[Array, Result]:
        with torch.autocast(cotangent.device.type, torch.float16):
            output, result = _answer(layer, *leaves)
        return output.float(), result

    return arrays.pullback(mixed, inputs, cotangent)


def with_strict_promotion(arrays: Arrays, layer: Layer, inputs: Tree, cotangent: Array) -> Tree:
    import jax

    with jax.numpy_dtype_promotion("strict"):
        return pullback(arrays, layer, inputs, cotangent)


def in_shard_map(arrays: Arrays, layer: Layer, inputs: Tree, cotangent: Array) -> Tree:
    """One shard is enough for every input to be typed as varying."""
    import jax

    def shard(*blocks: Array) -> Tree:
        return jax.tree.map(lambda leaf: leaf[None], _answer(layer, *(block[0] for block in blocks)))

    spec, mesh = (
        jax.P("shards"),
        jax.sharding.Mesh(jax.devices(arrays.device.partition(":")[0])[:1], "shards"),
    )
    mapped: Callable[..., Any] = jax.shard_map(shard, mesh=mesh, in_specs=spec, out_specs=spec)
    return arrays.pullback(
        lambda *leaves: jax.tree.map(lambda leaf: leaf[0], mapped(*(leaf[None] for leaf in leaves))),
        inputs,
        cotangent,
    )


TRANSFORMS: dict[str, Program] = {
    "torch.func.vjp": by_func_vjp,
    "vmap of vjp": per_sample,
    "batched cotangents": with_batched_cotangents,
}
HABITS: dict[str, dict[str, Program]] = {
    "torch": {
        "checkpoint": checkpointed,
        "result changed in place": changed_in_place,
        "two threads": in_two_threads,
    },
    "jax": {"strict promotion": with_strict_promotion, "shard_map": in_shard_map},
}
