"""An error from inside a compiled program.

`pure_callback` may not raise, and under sharding it runs on one device while the others wait for it forever.
The check here is a primitive of its own that every device runs, so all stop at the same place. The guarded
value depends on it, and is NaN if the error is ever lost.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core
from jax.interpreters import batching, mlir

from silva_bench.backends.base import Array
from silva_bench.backends.jax_loops import manual_axes, shards_diverge, vary
from silva_bench.errors import ConvergenceError, InputError

UNDER_VMAP = (
    "Under vmap both branches of a cond or where run; if this element's result is not used, "
    "set on_failure='ignore' and read `converged`."
)


_check = core.Primitive("silva_check")


def _on_host(failed: Array, *evidence: Array, fail: Callable[..., None]) -> np.bool_:
    if failed:
        fail(*map(np.asarray, evidence))
    return np.True_


def _lower(ctx: Any, *operands: Any, fail: Callable[..., None]) -> Any:
    def callback(*arrays: Array) -> tuple[np.bool_]:
        return (_on_host(*arrays, fail=fail),)

    return mlir.emit_python_callback(
        ctx,
        callback,
        None,
        list(operands),
        ctx.avals_in,
        ctx.avals_out,
        has_side_effect=False,
        returns_token=False,
    )[0]


def _with_advice(fail: Callable[..., None], *evidence: Array) -> None:
    try:
        fail(*evidence)
    except ConvergenceError as error:
        raise ConvergenceError(f"{str(error).removesuffix(' ' + UNDER_VMAP)} {UNDER_VMAP}") from None


def _first_failure(operands: list[Array]) -> list[Array]:
    """Each operand has a leading axis of elements. Sums pick one, since that axis may be sharded."""
    failed = operands[0]
    first = jnp.arange(len(failed)) == jnp.argmax(failed)
    return [
        jnp.where(first.reshape(-1, *[1] * (x.ndim - 1)), x, jnp.zeros_like(x)).sum(0).astype(x.dtype)
        for x in operands
    ]


def _batch(operands: list[Array], axes: list[int | None], fail: Callable[..., None]) -> tuple[Array, None]:
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    stacked = [batching.bdim_at_front(x, axis, size) for x, axis in zip(operands, axes, strict=True)]
    return _passes(partial(_with_advice, fail), *_first_failure(stacked)), None


_check.def_impl(lambda *operands, fail: jnp.asarray(_on_host(*operands, fail=fail)))
_check.def_abstract_eval(lambda failed, *_, fail: failed.update(weak_type=False))
mlir.register_lowering(_check, _lower, cacheable=False)
batching.primitive_batchers[_check] = _batch


def _passes(fail: Callable[..., None], failed: Array, *evidence: Array) -> Array:
    if not any(isinstance(array, jax.core.Tracer) for array in (failed, *evidence)):
        return _on_host(failed, *evidence, fail=fail)
    return lax.cond(failed, lambda: _check.bind(failed, *evidence, fail=fail), lambda: ~failed)


def _from_every_shard(operands: list[Array], axes: frozenset[str]) -> list[Array]:
    """The operands of the first shard that failed, on all of them."""
    names = tuple(sorted(axes))
    failed, *evidence = vary(operands, axes)
    shard, count = lax.axis_index(names), lax.axis_size(names)
    first = lax.pmin(jnp.where(failed, shard, count), names)
    shared = [lax.psum(jnp.where(shard == first, x, jnp.zeros_like(x)), names) for x in evidence]
    return [first < count, *shared]


def guard(value: Array, failed: Array, fail: Callable[..., None], *evidence: Array) -> Array:
    operands = lax.stop_gradient([jnp.asarray(array) for array in (failed, *evidence)])
    if manual_axes() and not shards_diverge.get():
        operands = _from_every_shard(operands, manual_axes())
    passed = _passes(fail, *operands)
    return (
        value * jnp.where(passed, 1, jnp.nan).astype(value.dtype) if isinstance(passed, jax.Array) else value
    )


@contextmanager
def original_errors() -> Iterator[None]:
    """Raise a check's own error in place of the one that quotes it."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        for kind in (ConvergenceError, InputError):
            if messages := re.findall(f"{kind.__name__}: (.*)", str(error)):
                raise kind(messages[-1]) from None
        raise
