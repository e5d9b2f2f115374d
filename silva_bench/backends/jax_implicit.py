"""Implicit derivatives on JAX, at every order and for tracers that a function merely captures."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import lax
from jax.custom_derivatives import SymbolicZero

from silva_bench.backends.base import AdjointSolve, Array, Map
from silva_bench.backends.jax_tracing import closure_free

T = TypeVar("T")


def detached(compute: Callable[[], T]) -> T:
    # Stopping the captured inputs, not the outputs, keeps JAX from differentiating the loops at all.
    traced, shapes = jax.make_jaxpr(compute, return_shape=True)()
    outputs = jax.core.eval_jaxpr(traced.jaxpr, [lax.stop_gradient(value) for value in traced.consts])
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def implicit(
    function: Map,
    solution: Array,
    solve: AdjointSolve,
    *,
    fixed_point: bool,
    inspect: Callable[[Array], None] | None = None,
) -> Array:
    evaluate, captured = closure_free(function, solution)

    def linear_solve(point: Array, rhs: Array) -> Array:
        product = jax.linearize(lambda x: evaluate(captured, x), point)[1]

        def solve_transposed(_: Map, cotangent: Array) -> Array:
            transposed = jax.linear_transpose(product, cotangent)
            return solve(lambda vector: transposed(vector)[0], cotangent, True)

        return lax.custom_linear_solve(
            lambda vector: vector - product(vector) if fixed_point else -product(vector),
            rhs,
            solve=lambda _, tangent: solve(product, tangent, False),
            transpose_solve=solve_transposed,
        )

    invert, solver_inputs = closure_free(linear_solve, solution, solution)

    @jax.custom_jvp
    def attach(captured: list[Array], solver_inputs: list[Array], found: Array) -> Array:
        return found

    # Differentiating a scan strips the custom rules in its body, this one too (as it does from
    # lax.custom_root), which silently loses the next derivative. It does not look inside a checkpoint.
    protected = jax.checkpoint(attach, prevent_cse=False)

    def rule(primals: Any, tangents: Any) -> tuple[Array, Array]:
        captured, solver_inputs, _ = primals
        point = protected(*primals)
        moving = {
            i: tangent for i, tangent in enumerate(tangents[0]) if not isinstance(tangent, SymbolicZero)
        }

        def at_point(values: dict[int, Array]) -> Array:
            return evaluate([values.get(i, value) for i, value in enumerate(captured)], point)

        rhs = jax.jvp(at_point, ({i: captured[i] for i in moving},), (moving,))[1]
        return point, invert(solver_inputs, point, rhs)

    attach.defjvp(rule, symbolic_zeros=True)
    return protected(captured, solver_inputs, solution)
