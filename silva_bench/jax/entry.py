"""What stands between a public call and its solve: JAX's settings, explicit sharding and compilation."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import equinox as eqx
import jax
from jax.sharding import use_abstract_mesh

from silva_bench.backends.jax_reuse import run_compiled
from silva_bench.backends.jax_sharding import Boundary, CapturesExplicit, explicit_mesh

P = ParamSpec("P")
T = TypeVar("T")
_config: Any = jax.config


@contextmanager
def _solver_settings() -> Iterator[None]:
    # Accelerators round float32 products to three digits by default, far above the default tolerance.
    chosen = _config.jax_default_matmul_precision
    precision = chosen if chosen or jax.default_backend() == "cpu" else "highest"
    with (
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        jax.default_matmul_precision(precision),
    ):
        yield


def _is_users_function(node: Any) -> bool:
    """Our layers and Equinox's are pytrees of all that they depend on; other callables may capture more."""
    known = isinstance(node, eqx.Module) and (
        hasattr(node, "backend") or type(node).__module__.startswith((str(__package__), "equinox.nn"))
    )
    return callable(node) and not known


def _is_staged() -> bool:
    return isinstance(jax.lax.iota(int, 1), jax.core.Tracer)


def _sharded(compute: Callable[[list[Any]], T], leaves: list[Any], boundary: Boundary) -> T:

    def run() -> T:
        inside = [boundary.around(x) if _is_users_function(x) else boundary.to_automatic(x) for x in leaves]
        with use_abstract_mesh(boundary.automatic):
            result = compute(inside)
        return boundary.to_explicit(result)

    return run() if _is_staged() else jax.jit(run)()


def _run(function: Callable[..., T], arguments: Any, keywords: Any) -> T:
    leaves, structure = jax.tree.flatten((arguments, keywords), is_leaf=_is_users_function)

    def compute(leaves: list[Any]) -> T:
        arguments, keywords = jax.tree.unflatten(structure, leaves)
        return function(*arguments, **keywords)

    if mesh := explicit_mesh(leaves):
        return _sharded(compute, leaves, Boundary(mesh))
    try:
        if _is_staged() or _config.jax_disable_jit or not jax.sharding.get_abstract_mesh().empty:
            return function(*arguments, **keywords)
        functions = [position for position, leaf in enumerate(leaves) if _is_users_function(leaf)]
        return run_compiled((function, structure), compute, leaves, functions)
    except CapturesExplicit as found:
        boundary = Boundary(found.args[0].sharding.mesh)
        boundary.learn(found.args)
        return _sharded(compute, leaves, boundary)


def entry(function: Callable[P, T]) -> Callable[P, T]:
    """`function`, fit for any of JAX's settings and meshes, and compiled once if called outside `jit`."""

    @wraps(function)
    def public(*arguments: P.args, **keywords: P.kwargs) -> T:
        with _solver_settings():
            return _run(function, arguments, keywords)

    return public
