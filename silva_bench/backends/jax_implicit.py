"""Implicit derivatives on JAX, at every order and for tracers that a function merely captures."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from silva_bench.backends.base import AdjointSolve, Array, Map
from silva_bench.backends.jax_linear import custom_linear_solve
from silva_bench.backends.jax_loops import vary, varying_axes
from silva_bench.backends.jax_tracing import as_input, closure_free, equations, trace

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

    def inverse(point: Array, rhs: Array) -> Array:
        linearized, axes = jax.linearize(lambda x: evaluate(captured, x), point)[1], varying_axes(point)

        def product(vector: Array) -> Array:
            return linearized(vary(vector, axes))

        def solve_transposed(cotangent: Array) -> Array:
            transposed = jax.linear_transpose(product, cotangent)
            # An overflow in the loss is not a failed solve: loss scaling waits for it in the gradients.
            finite = jnp.isfinite(cotangent).all(-1, keepdims=True)
            adjoint = solve(
                lambda vector: transposed(vary(vector, axes))[0], jnp.where(finite, cotangent, 0), True
            )
            return jnp.where(finite, adjoint, jnp.nan)

        return custom_linear_solve(
            lambda vector: vector - product(vector) if fixed_point else -product(vector),
            rhs,
            lambda tangent: solve(product, tangent, False),
            solve_transposed,
        )

    invert, solver_inputs = closure_free(inverse, solution, solution)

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


def linear_solve(
    operator: Map, rhs: Array, solve: Callable[[Array], tuple[Array, T]], adjoint: AdjointSolve
) -> tuple[Array, T]:
    """Written as a linear operation, the solve can be transposed, as it is inside a `custom_jvp` rule."""
    program = trace(operator, rhs)[0]
    rhs = as_input(program.invars[0], rhs)
    if any(equation.primitive.name == "custom_vjp_call" for equation in equations(program)):
        # It has no forward mode, which that needs.
        x, report = detached(lambda: solve(rhs))
        return implicit(lambda x: rhs - operator(x), x, adjoint, fixed_point=False), report

    def product(vector: Array) -> Array:
        # Linear as a program too, which a finite difference is not.
        return jax.jvp(operator, (jnp.zeros_like(rhs),), (vector,))[1]

    def solve_transposed(cotangent: Array) -> tuple[Array, T]:
        transposed = jax.linear_transpose(product, cotangent)
        report = jax.tree.map(jnp.zeros_like, jax.eval_shape(solve, cotangent)[1])
        return adjoint(lambda v: -transposed(v)[0], cotangent, True), vary(report, varying_axes(cotangent))

    return custom_linear_solve(product, rhs, solve, solve_transposed, has_aux=True)
