"""A user's function as a solver may call it: traced once, so that every loop and derivative agrees."""

import jax

from silva_bench.backends.base import Array, Map
from silva_bench.backends.jax_loops import varying_axes
from silva_bench.backends.jax_sharding import CapturesExplicit, explicit_mesh
from silva_bench.backends.jax_tracing import equations, evaluate, trace
from silva_bench.errors import InputError

_COLLECTIVES = ("psum", "pmax", "pmin", "all_gather", "all_to_all", "ppermute", "reduce_scatter")


def _require_no_waiting(program: jax.extend.core.Jaxpr, axes: frozenset[str]) -> None:
    for equation in equations(program):
        if equation.primitive.name.startswith(_COLLECTIVES):
            names = jax.tree.leaves([equation.params.get("axes"), equation.params.get("axis_name")])
            if axes.intersection(names):
                raise InputError(
                    f"inside shard_map each shard stops by itself, so {equation.primitive.name} in the "
                    "function would wait forever; shard the batch under jit, without shard_map"
                )


def user_function(function: Map, example: Array) -> Map:
    # What the function makes on first use, a cache or Flax's parameters, must not belong to an inner trace.
    value = function(example)
    if explicit_mesh(value):
        raise CapturesExplicit(jax.typeof(value))
    program, captured = trace(function, example)
    if axes := varying_axes(value):
        _require_no_waiting(program, axes)
    kind = example.shape, example.dtype
    return lambda z: evaluate(program, captured, z) if (z.shape, z.dtype) == kind else function(z)
