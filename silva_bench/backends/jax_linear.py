"""`lax.custom_linear_solve`, mended for `shard_map`.

It marks all that its functions capture as varying over the shards after it has traced them, and then cannot
run them. Here that is done first, and undone inside each function.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from silva_bench.backends.base import Array, Map
from silva_bench.backends.jax_loops import vary, varying_axes

_shared = core.Primitive("silva_shared")
"""The identity on a value that is the same on every shard, though typed as varying over `axes`."""


def _without_axes(aval: Any, axes: frozenset[str]) -> Any:
    kind = aval.manual_axis_type
    return aval.update(manual_axis_type=kind.update(varying=kind.varying - axes))


_shared.def_abstract_eval(_without_axes)
mlir.register_lowering(_shared, lambda _, value, axes: [value])
batching.defvectorized(_shared)
ad.deflinear2(_shared, lambda cotangent, _, axes: [vary(cotangent, axes) / lax.axis_size(tuple(axes))])


def _capturing_varied(function: Callable[[Array], Any], example: Array) -> Callable[[Array], Any]:
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(example)
    added = [varying_axes(example) - varying_axes(value) for value in traced.consts]
    varied = vary(traced.consts, varying_axes(example))

    def call(argument: Array) -> Any:
        captured = [_shared.bind(x, axes=axes) if axes else x for x, axes in zip(varied, added, strict=True)]
        return jax.tree.unflatten(
            jax.tree.structure(shapes), jax.core.eval_jaxpr(traced.jaxpr, captured, argument)
        )

    return call


def custom_linear_solve(
    product: Map,
    rhs: Array,
    solve: Callable[[Array], Any],
    transposed: Callable[[Array], Any],
    has_aux: bool = False,
) -> Any:
    if varying_axes(rhs):
        product, solve, transposed = (_capturing_varied(f, rhs) for f in (product, solve, transposed))
    return lax.custom_linear_solve(
        product, rhs, lambda _, b: solve(b), lambda _, b: transposed(b), has_aux=has_aux
    )
