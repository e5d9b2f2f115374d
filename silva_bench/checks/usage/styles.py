"""Ways to call a torch layer that must not change its value or its gradient.

Each is a program that takes and returns what `instance.pullback` does.
"""

from contextlib import suppress
from typing import Any

from silva_bench.checks.instance import Layer, Program, Result, pullback
from silva_bench.frameworks import Array, Arrays, Tree

# Moves every input, and keeps each ordinary problem solvable.
OTHER = 0.9
# Close enough for `allclose`, and far outside the bounds.
NEARLY = 1 - 3e-6


def computed_inputs(arrays: Arrays, layer: Layer, inputs: Tree, cotangent: Array) -> Tree:
    """As under weight normalisation, or after an earlier layer: no input is a leaf."""
    return arrays.pullback(lambda *leaves: layer(*((2 * leaf) / 2 for leaf in leaves)), inputs, cotangent)


def _strided(array: Array) -> Array:
    """The same values in every other element of a transposed buffer."""
    import torch

    backwards = tuple(reversed(range(array.ndim)))
    flipped = array.permute(backwards)
    return (
        torch.stack([torch.full_like(flipped, torch.nan), flipped], dim=-1)
        .contiguous()[..., 1]
        .permute(backwards)
    )


def strided_inputs(arrays: Arrays, layer: Layer, inputs: Tree, cotangent: Array) -> Tree:
    return arrays.pullback(lambda *leaves: layer(*map(_strided, leaves)), inputs, _strided(cotangent))


def used_twice(arrays: Arrays, layer: Layer, inputs: Tree, cotangent: Array) -> Tree:
    """Two calls in one graph. The sum hands both the same cotangent tensor, so neither may write to it."""

    def twice(*leaves: Array) -> tuple[Array, Result]:
        (first, result), (second, _) = layer(*leaves), layer(*leaves)
        return (first + second) / 2, result

    return arrays.pullback(twice, inputs, cotangent)


def by_autograd_grad(arrays: Arrays, layer: Layer, inputs: Tree, cotangent: Array) -> Tree:
    """What leaks into `.grad` is added, and so shows as an error."""
    import torch

    leaves = [leaf.detach().requires_grad_() for leaf in inputs]
    output, result = layer(*leaves)
    gradients = torch.autograd.grad(output, leaves, cotangent, materialize_grads=True)
    pairs = zip(gradients, leaves, strict=True)
    return result, tuple(gradient + (0 if leaf.grad is None else leaf.grad) for gradient, leaf in pairs)


def after_an_optimiser_step(arrays: Arrays, layer: Layer, inputs: Tree, cotangent: Array) -> Tree:
    """The same tensors as in the call before, with slightly different values written in place."""
    import torch

    leaves = [(NEARLY * leaf).requires_grad_() for leaf in inputs]
    layer(*leaves)[0].backward(cotangent.clone())
    for leaf, value in zip(leaves, inputs, strict=True):
        leaf.grad = None
        # Through `data`, as some optimisers do, so that the version counter does not tell.
        leaf.data.copy_(value)
    output, result = layer(*leaves)
    output.backward(cotangent)
    return result, tuple(torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in leaves)


def after_an_evaluation(arrays: Arrays, layer: Layer, inputs: Tree, cotangent: Array) -> Tree:
    import torch

    def evaluated_first(*leaves: Array) -> tuple[Array, Result]:
        # Whether it works without gradients is judged on its own.
        with torch.no_grad(), suppress(RuntimeError):
            layer(*leaves)
        return layer(*leaves)

    return arrays.pullback(evaluated_first, inputs, cotangent)


def after_a_failure(arrays: Arrays, layer: Layer, inputs: Tree, cotangent: Array) -> Tree:
    """A training loop skips a batch of NaN and goes on."""
    with suppress(Exception):
        layer(*(leaf * float("nan") for leaf in inputs), max_iter=2)
    return pullback(arrays, layer, inputs, cotangent)


def before_another_call(arrays: Arrays, layer: Layer, inputs: Tree, cotangent: Array) -> Tree:
    """Neither the result nor what its backward pass needs may live in a buffer that the next call reuses."""

    def followed(*leaves: Array) -> tuple[Array, Result]:
        first = layer(*leaves)
        layer(*(OTHER * leaf for leaf in leaves))
        return first

    return arrays.pullback(followed, inputs, cotangent)


def without_gradients(arrays: Arrays, layer: Layer, inputs: Tree, mode: str = "no_grad") -> Any:
    import torch

    leaves = [leaf.requires_grad_() for leaf in inputs]
    with getattr(torch, mode)():
        return layer(*leaves)[1]


def in_inference_mode(arrays: Arrays, layer: Layer, inputs: Tree) -> Any:
    return without_gradients(arrays, layer, inputs, "inference_mode")


ARGUMENTS: dict[str, Program] = {
    "computed inputs": computed_inputs,
    "strided inputs": strided_inputs,
    "two calls in one graph": used_twice,
}
HISTORIES: dict[str, Program] = {
    "after an optimiser step": after_an_optimiser_step,
    "after an evaluation": after_an_evaluation,
    "after a failure": after_a_failure,
    "before another call": before_another_call,
}
