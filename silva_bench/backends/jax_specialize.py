"""Cheaper copies of a function that a loop calls many times, made from its jaxpr."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from silva_bench.backends.base import Array, Map
from silva_bench.backends.jax_tracing import as_input, equations, trace


def _channels_last(images: Array, kernel: Array, dimension_numbers: Any, **settings: Any) -> Array:
    """On the CPU, XLA brings a convolution to this layout by itself only outside loops.

    In any other it runs a naive kernel, ten times as slow.
    """
    (batch, feature, *space), (outputs, inputs, *window), result = dimension_numbers
    last, middle = len(result) - 1, range(1, len(result) - 1)
    layout = (0, last, *middle)
    value = lax.conv_general_dilated_p.bind(
        images.transpose(batch, *space, feature),
        kernel.transpose(*window, inputs, outputs),
        dimension_numbers=lax.ConvDimensionNumbers(layout, (last, last - 1, *range(last - 1)), layout),
        **settings,
    )
    return jnp.moveaxis(value, layout, result)


def _apply(equation: Any, operands: list[Array]) -> list[Array]:
    primitive = equation.primitive
    with equation.ctx.manager:
        outputs = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return outputs if primitive.multiple_results else [outputs]


def _apply_channels_last(equation: Any, operands: list[Array]) -> list[Array]:
    if equation.primitive is lax.conv_general_dilated_p:
        return [_channels_last(*operands, **equation.params)]
    if equation.primitive.name == "jit" and _convolves((inner := equation.params["jaxpr"]).jaxpr):
        return _with_channels_last(inner.jaxpr, inner.consts, *operands)
    return _apply(equation, operands)


def _convolves(program: core.Jaxpr) -> bool:
    return any(equation.primitive is lax.conv_general_dilated_p for equation in equations(program))


def _with_channels_last(program: core.Jaxpr, captured: list[Array], *arguments: Array) -> list[Array]:
    known = dict(zip((*program.constvars, *program.invars), (*captured, *arguments), strict=True))
    return _evaluate(program.eqns, known, program.outvars, _apply_channels_last)


def _evaluate(
    steps: Iterable[Any],
    known: dict[Any, Array],
    wanted: Iterable[Any],
    apply: Callable[..., list[Array]] = _apply,
) -> list[Array]:
    def read(variable: Any) -> Array:
        return variable.val if isinstance(variable, core.Literal) else known[variable]

    for equation in steps:
        known.update(zip(equation.outvars, apply(equation, list(map(read, equation.invars))), strict=True))
    return list(map(read, wanted))


def _traced_for_loops(function: Map, example: Array) -> tuple[core.Jaxpr, list[Array]]:
    program, captured = trace(function, example)
    if jax.default_backend() != "cpu" or not _convolves(program):
        return program, captured
    return trace(lambda x: _with_channels_last(program, captured, as_input(program.invars[0], x))[0], example)


def specialize(function: Map, example: Array) -> Map:
    """XLA leaves loop-invariant work inside the loop, so it is done here, once."""
    program, captured = _traced_for_loops(function, example)
    (argument,) = program.invars
    known = dict(zip(program.constvars, captured, strict=True))
    moving = []
    for equation in program.eqns:
        if equation.effects or any(isinstance(v, core.Var) and v not in known for v in equation.invars):
            moving.append(equation)
        else:
            _evaluate([equation], known, [])
    return lambda x: _evaluate(moving, known | {argument: as_input(argument, x)}, program.outvars)[0]
