"""A linear map whose transpose is given, so that either may be a loop that JAX could not transpose."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from silva_bench.backends.base import Array

Apply = Callable[[Sequence[Array], Sequence[Array]], list[Array]]
"""Takes the residuals, and the vectors in which it is linear."""


class LinearMap(NamedTuple):
    """Neither function is traced until it is needed, and so neither may capture a tracer."""

    avals: tuple[Any, ...]
    quick: Apply
    differentiable: Apply

    @staticmethod
    def onto(results: Sequence[Array], quick: Apply, differentiable: Apply) -> "LinearMap":
        return LinearMap(tuple(map(jax.typeof, results)), quick, differentiable)

    def batched(self, size: int, residual_axes: Sequence[int | None]) -> "LinearMap":
        avals = tuple(jax.core.ShapedArray((size, *aval.shape), aval.dtype) for aval in self.avals)
        quick, differentiable = (jax.vmap(apply, (list(residual_axes), 0)) for apply in self[1:])
        return LinearMap(avals, quick, differentiable)


Maps = tuple[LinearMap, LinearMap]
"""A map and its transpose."""

_linear = core.Primitive("silva_linear_map")
_linear.multiple_results = True


def apply_linear(maps: Maps, residuals: Sequence[Array], vectors: Sequence[Array]) -> list[Array]:
    return _linear.bind(*residuals, *vectors, maps=maps)


def only_in(
    positions: Sequence[int], function: Callable[..., Any], arguments: Sequence[Array]
) -> Callable[..., Any]:
    """`function` of the arguments at `positions`. A zero tangent for another could meet an infinite slope."""

    def call(*moved: Array) -> Any:
        given = dict(zip(positions, moved, strict=True))
        return function(*(given.get(position, fixed) for position, fixed in enumerate(arguments)))

    return call


def _split(operands: Sequence[Any], maps: Maps) -> tuple[list[Any], list[Any]]:
    count = len(operands) - len(maps[1].avals)
    return list(operands[:count]), list(operands[count:])


def _evaluate(*operands: Array, maps: Maps) -> list[Array]:
    return maps[0].quick(*_split(operands, maps))


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], maps: Maps) -> tuple[list[Array], list[Array]]:
    moving = [position for position, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    function = only_in(moving, lambda *operands: maps[0].differentiable(*_split(operands, maps)), primals)
    return jax.jvp(function, [primals[i] for i in moving], [tangents[i] for i in moving])


def _transpose(cotangents: Sequence[Any], *operands: Any, maps: Maps) -> list[Any]:
    residuals, vectors = _split(operands, maps)
    pulled = apply_linear((maps[1], maps[0]), residuals, list(map(ad.instantiate_zeros, cotangents)))
    pairs = zip(vectors, pulled, strict=True)
    return [None] * len(residuals) + [new if ad.is_undefined_primal(old) else None for old, new in pairs]


def _batch(
    operands: Sequence[Array], axes: Sequence[int | None], maps: Maps
) -> tuple[list[Array], list[int]]:
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    (residuals, vectors), (residual_axes, vector_axes) = _split(operands, maps), _split(axes, maps)
    vectors = [batching.bdim_at_front(x, axis, size) for x, axis in zip(vectors, vector_axes, strict=True)]
    batched = maps[0].batched(size, residual_axes), maps[1].batched(size, residual_axes)
    return apply_linear(batched, residuals, vectors), [0] * len(maps[0].avals)


_linear.def_impl(_evaluate)
_linear.def_abstract_eval(lambda *_, maps: maps[0].avals)
mlir.register_lowering(_linear, mlir.lower_fun(_evaluate, multiple_results=True), cacheable=False)
ad.primitive_jvps[_linear] = _jvp
ad.primitive_transposes[_linear] = _transpose
batching.primitive_batchers[_linear] = _batch
