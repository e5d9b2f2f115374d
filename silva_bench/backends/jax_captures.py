"""The arrays that a function captures, which of them are being differentiated, and derivatives in them."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from silva_bench.backends.base import Array
from silva_bench.backends.jax_loops import vary, varying_axes
from silva_bench.backends.jax_tracing import equations, evaluate, trace


def _can_move(array: Array) -> bool:
    return isinstance(array, jax.core.Tracer) and jnp.issubdtype(array.dtype, jnp.floating)


def closure(function: Callable[..., Array], *examples: Array) -> tuple[Callable[..., Array], list[Array]]:
    program, constants = trace(function, *examples)

    def with_captured(captured: Sequence[Array], *arguments: Array) -> Array:
        given = iter(captured)
        return evaluate(program, [next(given) if _can_move(c) else c for c in constants], *arguments)

    return with_captured, list(filter(_can_move, constants))


@jax.custom_jvp
def _has_tangent(array: Array) -> Array:
    return jnp.zeros((), array.dtype)


def _tangent_rule(primals: Any, tangents: Any) -> tuple[Array, Any]:
    # The value itself tells of the transformation, which under jit comes only after the tracing.
    flag = jnp.full((), not isinstance(tangents[0], SymbolicZero), primals[0].dtype)
    return flag, SymbolicZero(jax.typeof(flag))


_has_tangent.defjvp(_tangent_rule, symbolic_zeros=True)


def differentiated(arrays: Sequence[Array]) -> list[Array]:
    return [_can_move(array) and _has_tangent(array) > 0 for array in arrays]


def pushforward(function: Callable[..., Array], primals: Sequence[Array], tangents: Sequence[Array]) -> Array:
    pairs = (vary(pair, varying_axes(pair)) for pair in zip(primals, tangents, strict=True))
    primals, tangents = zip(*pairs, strict=True)
    program = jax.make_jaxpr(function)(*primals).jaxpr
    if all(equation.primitive.name != "custom_vjp_call" for equation in equations(program)):
        return jax.jvp(function, primals, tangents)[1]
    # It has no forward mode, but its pullback is linear, and so has the product as its own pullback.
    value, pullback = jax.vjp(function, *primals)
    try:
        return jax.vjp(pullback, value)[1](tangents)[0]
    except (ValueError, NotImplementedError):
        return jnp.zeros_like(value)
