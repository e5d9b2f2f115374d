"""What `check_transition` needs of JAX. `torch_cell` has the same functions, and describes them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from silva_bench.frameworks.models.captured import random_rewinder, reachable
from silva_bench.frameworks.models.jax_programs import compiled, equations

Map = Callable[[Array], Array]


def flatten(tree: Any) -> tuple[dict[str, Any], Callable[[Sequence[Any]], Any]]:
    leaves, structure = jax.tree.flatten_with_path(tree)
    return {jax.tree_util.keystr(path): leaf for path, leaf in leaves}, partial(jax.tree.unflatten, structure)


def is_array(value: Any) -> bool:
    return isinstance(value, Array)


def concatenate(arrays: Sequence[Array]) -> Array:
    return jnp.concatenate(arrays, axis=-1)


def constant(values: np.ndarray, like: Array) -> Array:
    return jnp.asarray(values, like.dtype)


def cast(array: Array, like: Array) -> Array:
    return array.astype(like.dtype)


def detached(array: Array) -> Array:
    return array


def was_written(array: Array) -> bool:
    return False


def linearize(function: Callable[..., Array], *point: Array) -> tuple[Array, Callable[..., Array], Map]:
    value, pullback = jax.vjp(function, *point)
    pushforward = jax.vjp(pullback, jnp.zeros_like(value))[1]
    return value, lambda *tangents: pushforward(tangents)[0], lambda cotangent: pullback(cotangent)[0]


def with_forward_mode(function: Callable[..., Array], *examples: Array) -> Callable[..., Array]:
    """A `custom_vjp` has no forward mode, which Newton's method and dz/dt need, so transpose its own."""
    if all(
        eqn.primitive.name != "custom_vjp_call"
        for eqn in equations(jax.make_jaxpr(function)(*examples).jaxpr)
    ):
        return function

    def both(point: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
        value, pushforward, _ = linearize(function, *point)
        return value, pushforward(*tangents)

    wrapped = jax.custom_jvp(lambda *point: function(*point))
    wrapped.defjvp(both)
    return wrapped


def run(compute: Callable[[], Any]) -> Any:
    """As one program, since otherwise each loop and operation is compiled on its own."""
    return compiled(compute)()


def weights_of(
    transition: Any, extra: Any, apply: Callable[..., Array], state: Array, inputs: Array
) -> tuple[Any, Callable[..., Array]]:
    """The leaves of a pytree, or else what it captures or gets in `extra`, unless that has no gradient."""
    if any(map(eqx.is_inexact_array, jax.tree.leaves(transition))):
        return transition, apply
    program = jax.make_jaxpr(partial(apply, transition))(state, inputs)
    names = [f"captured {index}, of shape {np.shape(array)}" for index, array in enumerate(program.consts)]
    captured = dict(zip(names, program.consts, strict=True))

    def with_weights(given: dict[str, Array], z: Array, x: Array) -> Array:
        return jax.core.eval_jaxpr(program.jaxpr, [*(captured | given).values()], z, x)[0]

    floats = {name: jnp.asarray(x) for name, x in captured.items() if jnp.issubdtype(x.dtype, jnp.floating)}
    gradient = run(lambda: jax.grad(lambda given: jnp.sin(with_weights(given, state, inputs)).sum())(floats))
    return {name: array for name, array in floats.items() if np.any(gradient[name])}, with_weights


@contextmanager
def preserved(*roots: Any) -> Iterator[None]:
    rewind = random_rewinder(reachable(*roots))
    try:
        yield
    finally:
        rewind()
