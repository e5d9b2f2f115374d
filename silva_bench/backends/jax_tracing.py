"""A function as a jaxpr that is fit to be split between a loop and what comes before it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
from jax.extend import core

from silva_bench.backends.base import Array
from silva_bench.backends.jax_loops import vary


def _fold_transposes(product: Any, transposed: dict[Any, Any]) -> Any:
    contracted, batched = product.params["dimension_numbers"]
    if batched[0] or len(contracted[0]) != 1:
        return product
    sources = [isinstance(operand, core.Var) and transposed.get(operand) for operand in product.invars]
    axes = tuple(
        (1 - axis,) if source else (axis,) for (axis,), source in zip(contracted, sources, strict=True)
    )
    return product.replace(
        invars=[source or operand for source, operand in zip(sources, product.invars, strict=True)],
        params=product.params | {"dimension_numbers": (axes, batched)},
    )


def trace(function: Callable[..., Array], *examples: Array) -> tuple[core.Jaxpr, list[Array]]:
    """The program, and the arrays that it captures.

    `z @ W.T` is made to read W itself: moved out of a loop, W.T is a copy that costs a dozen products.
    """
    traced = jax.make_jaxpr(function)(*examples)
    if axes := frozenset().union(*(aval.manual_axis_type.varying for aval in traced.out_avals)):
        # Inside shard_map, a start that all shards share is followed by points that they do not.
        traced = jax.make_jaxpr(function)(*vary(examples, axes))
    transposed = {
        equation.outvars[0]: equation.invars[0]
        for equation in traced.eqns
        if equation.primitive.name == "transpose" and tuple(equation.params["permutation"]) == (1, 0)
    }
    equations = [
        _fold_transposes(equation, transposed) if equation.primitive.name == "dot_general" else equation
        for equation in traced.eqns
    ]
    return traced.jaxpr.replace(eqns=equations), list(traced.consts)


def as_input(variable: Any, value: Array) -> Array:
    return vary(value, variable.aval.manual_axis_type.varying)


def evaluate(program: core.Jaxpr, captured: list[Array], *arguments: Array) -> Array:
    return jax.core.eval_jaxpr(program, captured, *map(as_input, program.invars, arguments))[0]


def equations(program: core.Jaxpr) -> Iterator[Any]:
    """Those of inner programs too."""
    for equation in program.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from equations(inner)


def closure_free(
    function: Callable[..., Array], *examples: Array
) -> tuple[Callable[..., Array], list[Array]]:
    """The function with everything that it captures as a first argument, and that argument."""
    program, captured = trace(function, *examples)
    return partial(evaluate, program), captured
