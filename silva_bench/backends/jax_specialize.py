"""Cheaper copies of a function that a loop calls many times, made from its jaxpr."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend import core

from silva_bench.backends.base import Array, Map, Specialized
from silva_bench.backends.jax_tracing import as_input, trace

_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}
# Primitives that take their precision from their operands. Any other one keeps its own.
_NARROWED = frozenset(
    [
        "abs",
        "add",
        "add_any",
        "atan",
        "broadcast_in_dim",
        "concatenate",
        "conv_general_dilated",
        "convert_element_type",
        "copy",
        "cos",
        "cosh",
        "cumsum",
        "div",
        "dot_general",
        "dynamic_slice",
        "erf",
        "erfc",
        "exp",
        "expm1",
        "gather",
        "integer_pow",
        "log",
        "log1p",
        "logistic",
        "max",
        "min",
        "mul",
        "neg",
        "pad",
        "pow",
        "reduce_max",
        "reduce_sum",
        "reshape",
        "rev",
        "rsqrt",
        "select_n",
        "sign",
        "sin",
        "sinh",
        "slice",
        "split",
        "sqrt",
        "square",
        "squeeze",
        "sub",
        "tanh",
        "transpose",
    ]
)


def _narrow(value: Array) -> Array:
    return lax.convert_element_type(value, np.float32) if jax.typeof(value).dtype == np.float64 else value


def _bind(equation: Any, operands: Sequence[Array], params: dict[str, Any]) -> list[Array]:
    primitive = equation.primitive
    with equation.ctx.manager:
        outputs = primitive.bind(*operands, **primitive.get_bind_params(params))
    return outputs if primitive.multiple_results else [outputs]


def _apply_narrow(equation: Any, operands: Sequence[Array]) -> list[Array]:
    name = equation.primitive.name
    if name in _CALLS:
        inner = equation.params[_CALLS[name]]
        known = zip(inner.jaxpr.constvars + inner.jaxpr.invars, [*inner.consts, *operands], strict=True)
        return _evaluate(inner.jaxpr.eqns, dict(known), inner.jaxpr.outvars, narrow=True)
    if name in _NARROWED and not any(
        v.aval.dtype == np.complex128 for v in equation.invars + equation.outvars
    ):
        wide = [
            key
            for key, value in equation.params.items()
            if isinstance(value, np.dtype) and value == np.float64
        ]
        return _bind(
            equation, list(map(_narrow, operands)), equation.params | dict.fromkeys(wide, np.dtype("float32"))
        )
    restored = [
        lax.convert_element_type(operand, np.float64)
        if getattr(v.aval, "dtype", None) == np.float64
        else operand
        for v, operand in zip(equation.invars, operands, strict=True)
    ]
    return _bind(equation, restored, equation.params)


def _evaluate(
    equations: Iterable[Any], known: dict[Any, Array], wanted: Iterable[Any], narrow: bool = False
) -> list[Array]:
    def read(variable: Any) -> Array:
        return variable.val if isinstance(variable, core.Literal) else known[variable]

    for equation in equations:
        operands = list(map(read, equation.invars))
        outputs = _apply_narrow(equation, operands) if narrow else _bind(equation, operands, equation.params)
        known.update(zip(equation.outvars, outputs, strict=True))
    return list(map(read, wanted))


def specialize(function: Map, example: Array, narrow: bool) -> Specialized:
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
    used = {v for equation in moving for v in equation.invars if isinstance(v, core.Var)}
    used.update(v for v in program.outvars if isinstance(v, core.Var))

    def exact(x: Array) -> Array:
        return _evaluate(moving, known | {argument: as_input(argument, x)}, program.outvars)[0]

    if not narrow or program.effects:
        return Specialized(lambda: exact(example), exact, None)
    narrowed = {variable: _narrow(value) for variable, value in known.items() if variable in used}

    def rough(x: Array) -> Array:
        return _narrow(
            _evaluate(moving, narrowed | {argument: as_input(argument, x)}, program.outvars, narrow=True)[0]
        )

    return Specialized(lambda: exact(example), exact, rough)
