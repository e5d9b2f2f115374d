"""A loop of unknown length that has derivatives of every order, and whose gradient runs only what was used.

Reverse mode needs a loop of fixed length, whose idle turns can cost more than a short solve. So the first
gradient is a loop of its own over checkpoints, and only the other derivatives come from the fixed one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from silva_bench.backends.base import Array
from silva_bench.backends.jax_implicit import detached
from silva_bench.backends.jax_linear_map import LinearMap, apply_linear, only_in
from silva_bench.backends.jax_loops import cond, repeat

_checkpoint = partial(jax.checkpoint, prevent_cse=False)


def _fixed_length(
    count: int, runs: Any, take: Any, give: Any, control: Any, state: Array, total: Array
) -> tuple[Any, Array]:
    def stretch(control: Any, state: Array, total: Array) -> tuple[Any, Array, Array]:
        control, record = take(control)
        state, part = give(state, record)
        return control, state, total + part

    # Outside the branch it keeps what is captured from being stacked, and inside it keeps idle turns small.
    @_checkpoint
    def turn(carry: tuple) -> tuple:
        return cond(runs(carry[0]), lambda: _checkpoint(stretch)(*carry), lambda: carry)

    control, _, total = repeat(count, turn, (control, state, total))
    return control, total


def _no_tangent(array: Array) -> SymbolicZero:
    return SymbolicZero(jax.typeof(array).to_tangent_aval())


class _Saved(NamedTuple):
    used: Array
    starts: Any
    """The control and the state before each stretch."""
    record: Any
    """That of the last stretch."""


@dataclass(frozen=True)
class _Loop:
    """`bind(inputs)` gives `runs, take, give, control, state, total` from a flat list of arrays."""

    bind: Callable[[Sequence[Array]], tuple]
    count: int

    def forward(self, *inputs: Array) -> tuple[Array, tuple[Any, _Saved]]:
        runs, take, give, control, state, total = self.bind(inputs)

        def stretch(carry: tuple) -> tuple:
            total, state, control, (used, starts, _) = carry
            starts = jax.tree.map(
                lambda kept, new: lax.dynamic_update_index_in_dim(kept, new, used, 0),
                starts,
                (control, state),
            )
            control, record = take(control)
            state, part = give(state, record)
            return total + part, state, control, _Saved(used + 1, starts, record)

        starts = jax.tree.map(lambda leaf: jnp.zeros((self.count, *leaf.shape), leaf.dtype), (control, state))
        saved = _Saved(jnp.int32(0), starts, jax.tree.map(jnp.zeros_like, jax.eval_shape(take, control)[1]))
        total, _, control, saved = lax.while_loop(
            lambda carry: runs(carry[2]), stretch, (total, state, control, saved)
        )
        return total, (control, saved)

    def total(self, *inputs: Array) -> list[Array]:
        return [_fixed_length(self.count, *self.bind(inputs))[1]]

    def backward(
        self, moving: list[int], inputs: Sequence[Array], saved: _Saved, cotangent: Array
    ) -> list[Array]:
        _, take, _, _, state, _ = self.bind(inputs)
        points = [inputs[position] for position in moving]

        def before(index: Array) -> Any:
            return jax.tree.map(
                lambda kept: lax.dynamic_index_in_dim(kept, index, keepdims=False), saved.starts
            )

        def stretch(carry: tuple) -> tuple:
            left, record, adjoint, gradients = carry

            def give(state: Array, *moved: Array) -> Any:
                return only_in(moving, lambda *inputs: self.bind(inputs)[2](state, record), inputs)(*moved)

            adjoint, *parts = jax.vjp(give, before(left - 1)[1], *points)[1]((adjoint, cotangent))
            earlier = lax.cond(left > 1, lambda: take(before(left - 2)[0])[1], lambda: record)
            return left - 1, earlier, adjoint, list(map(jnp.add, gradients, parts))

        last = saved.used, saved.record, jnp.zeros_like(state), list(map(jnp.zeros_like, points))
        *_, adjoint, gradients = lax.while_loop(lambda carry: carry[0] > 0, stretch, last)
        starts = jax.vjp(only_in(moving, lambda *inputs: self.bind(inputs)[4:], inputs), *points)[1]
        return list(map(jnp.add, gradients, starts((adjoint, cotangent))))

    def tangent(self, inputs: Sequence[Array], tangents: Sequence[Any], saved: _Saved, total: Array) -> Array:
        moving = [
            position for position, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)
        ]
        structure: Any
        residuals, structure = jax.tree.flatten((list(inputs), saved))

        def restricted(residuals: Sequence[Array]) -> tuple[Callable[..., list[Array]], list[Array]]:
            inputs = structure.unflatten(residuals)[0]
            return only_in(moving, self.total, inputs), [inputs[position] for position in moving]

        def push(residuals: Sequence[Array], vectors: Sequence[Array]) -> list[Array]:
            return jax.jvp(*restricted(residuals), list(vectors))[1]

        def pull(residuals: Sequence[Array], vectors: Sequence[Array]) -> list[Array]:
            function, points = restricted(residuals)
            return list(jax.vjp(function, *points)[1](list(vectors)))

        def pull_quickly(residuals: Sequence[Array], vectors: Sequence[Array]) -> list[Array]:
            return self.backward(moving, *structure.unflatten(residuals), *vectors)

        vectors = [tangents[position] for position in moving]
        maps = LinearMap.onto([total], push, push), LinearMap.onto(vectors, pull_quickly, pull)
        return apply_linear(maps, residuals, vectors)[0]


def _with_inputs(function: Callable[..., Any], *examples: Any) -> tuple[Callable[..., Any], list[Array], Any]:
    """`function` with what it captures as a first argument, that argument, and the shapes of its value."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
    structure: Any
    program, structure = traced.jaxpr, jax.tree.structure(shapes)

    def call(captured: Sequence[Array], *arguments: Any) -> Any:
        return structure.unflatten(jax.core.eval_jaxpr(program, captured, *jax.tree.leaves(arguments)))

    return call, list(traced.consts), shapes


def accumulate(
    runs: Callable[[Any], Array],
    take: Callable[[Any], tuple[Any, Any]],
    give: Callable[[Array, Any], tuple[Array, Array]],
    control: Any,
    state: Array,
    total: Array,
    count: int,
) -> tuple[Any, Array]:
    if not jax.sharding.get_abstract_mesh().empty:
        # Types then depend on the mesh, which is gone by the time that the quick gradient is traced.
        return _fixed_length(
            count, runs, lambda control: detached(partial(take, control)), give, control, state, total
        )
    runs, of_runs, _ = _with_inputs(runs, control)
    take, of_take, (_, record) = _with_inputs(take, control)
    give, of_give, _ = _with_inputs(give, state, record)
    structure: Any
    inputs, structure = jax.tree.flatten(
        (*lax.stop_gradient((of_runs, of_take, control)), of_give, state, total)
    )

    def bind(inputs: Sequence[Array]) -> tuple:
        of_runs, of_take, control, of_give, state, total = structure.unflatten(inputs)
        return partial(runs, of_runs), partial(take, of_take), partial(give, of_give), control, state, total

    loop = _Loop(bind, count)
    forward = jax.custom_jvp(loop.forward)

    def rule(primals: Sequence[Array], tangents: Sequence[Any]) -> tuple[Any, Any]:
        total, rest = forward(*primals)
        return (total, rest), (
            loop.tangent(primals, tangents, rest[1], total),
            jax.tree.map(_no_tangent, rest),
        )

    forward.defjvp(rule, symbolic_zeros=True)
    total, (control, _) = forward(*inputs)
    return control, total
