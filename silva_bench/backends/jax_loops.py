"""Control flow that also holds inside `shard_map`, where a type names the axes that it varies over."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import jax
from jax import lax

from silva_bench.backends.base import Array
from silva_bench.backends.jax_kernels import together

T = TypeVar("T")

shards_diverge = ContextVar("shards_diverge", default=False)
"""Whether the code being traced may run on only some shards, which then must not wait for the others."""


def manual_axes() -> frozenset[str]:
    return frozenset(jax.sharding.get_abstract_mesh().manual_axes)


def varying_axes(tree: Any) -> frozenset[str]:
    return frozenset().union(*(jax.typeof(leaf).manual_axis_type.varying for leaf in jax.tree.leaves(tree)))


def vary(tree: T, axes: frozenset[str]) -> T:
    if not axes:
        return tree
    return jax.tree.map(
        lambda leaf: lax.pcast(leaf, tuple(sorted(axes - varying_axes(leaf))), to="varying"), tree
    )


class _VariesMore(Exception):
    pass


def _with_one_type(axes: frozenset[str], build: Callable[[Callable[[Any], Any]], T], diverges: bool) -> T:
    """`build(unify)`, where `unify` makes values vary over the fewest axes that cover them all."""

    def unify(tree: Any) -> Any:
        if not varying_axes(tree) <= axes:
            raise _VariesMore(axes | varying_axes(tree))
        return vary(tree, axes)

    token = shards_diverge.set(diverges or shards_diverge.get())
    try:
        return build(unify)
    except _VariesMore as more:
        return _with_one_type(more.args[0], build, diverges)
    finally:
        shards_diverge.reset(token)


def _traced(build: Callable[[Callable[[Any], Any]], T], operands: Any, diverges: bool = True) -> T:
    return (
        _with_one_type(varying_axes(operands), build, diverges) if manual_axes() else build(lambda tree: tree)
    )


def while_loop(condition: Callable[[T], Array], body: Callable[[T], T], state: T) -> T:
    def build(unify: Callable[[Any], Any]) -> T:
        return lax.while_loop(condition, lambda at: together(unify(body(at)), at), unify(state))

    return _traced(build, state)


def repeat(count: Array, body: Callable[[T], T], state: T) -> T:
    return _traced(
        lambda unify: lax.fori_loop(0, count, lambda _, at: unify(body(at)), unify(state)), (count, state)
    )


def cond(predicate: Array, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
    return _traced(
        lambda unify: lax.cond(predicate, lambda: unify(if_true()), lambda: unify(if_false())), predicate
    )


def scan(body: Callable[[T, Any], tuple[T, Any]], carry: T, inputs: Any) -> tuple[T, Any]:
    def build(unify: Callable[[Any], Any]) -> tuple[T, Any]:
        def step(carry: T, entry: Any) -> tuple[T, Any]:
            carry, output = body(carry, entry)
            return unify(carry), output

        return lax.scan(step, unify(carry), inputs)

    return _traced(build, carry, diverges=False)
