"""Cheaper copies of a function that a loop calls many times, made from its jaxpr."""

from collections.abc import Iterable
from typing import Any

from jax.extend import core

from silva_bench.backends.base import Array, Map
from silva_bench.backends.jax_tracing import as_input, trace


def _evaluate(equations: Iterable[Any], known: dict[Any, Array], wanted: Iterable[Any]) -> list[Array]:
    def read(variable: Any) -> Array:
        return variable.val if isinstance(variable, core.Literal) else known[variable]

    for equation in equations:
        primitive = equation.primitive
        with equation.ctx.manager:
            outputs = primitive.bind(
                *map(read, equation.invars), **primitive.get_bind_params(equation.params)
            )
        known.update(zip(equation.outvars, outputs if primitive.multiple_results else [outputs], strict=True))
    return list(map(read, wanted))


def specialize(function: Map, example: Array) -> Map:
    """XLA leaves loop-invariant work inside the loop, so it is done here, once."""
    program, captured = trace(function, example)
    (argument,) = program.invars
    known = dict(zip(program.constvars, captured, strict=True))
    moving = []
    for equation in program.eqns:
        if equation.effects or any(isinstance(v, core.Var) and v not in known for v in equation.invars):
            moving.append(equation)
        else:
            _evaluate([equation], known, [])
    return lambda x: _evaluate(moving, known | {argument: as_input(argument, x)}, program.outvars)[0]
