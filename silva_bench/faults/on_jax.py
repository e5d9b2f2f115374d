"""Faults that only JAX can have: in batching rules, in compilation, and against the torch backend."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from silva_bench.faults import control, plant, plant_class
from silva_bench.frameworks import Array

Function = Callable[..., Array]


def picard(f: Function, z: Array, tol: float, max_iter: int) -> tuple[Array, Array]:
    def solved(z: Array, value: Array) -> Array:
        change, size = (jnp.linalg.norm(jnp.atleast_1d(each), axis=-1) for each in (value - z, z))
        return jnp.all((change <= tol * size) & jnp.isfinite(size))

    _, z, value = jax.lax.while_loop(
        lambda carry: (carry[0] < max_iter) & ~solved(*carry[1:]),
        lambda carry: (carry[0] + 1, carry[2], f(carry[2])),
        (0, z, f(z)),
    )
    return z, solved(z, value)


class Picard:
    """Picard steps for the root, and a dense solve for its derivatives."""

    def fixed_point(
        self, f: Function, params: Any, z0: Array, *, tol: float, max_iter: int
    ) -> tuple[Array, Array]:
        z, converged = self.iterate(f, *jax.lax.stop_gradient((params, z0)), tol, max_iter)
        return jax.lax.custom_root(
            lambda z: f(params, z) - z, z, lambda _, z: z, self.tangent_solve
        ), converged

    def iterate(self, f: Function, params: Any, z0: Array, tol: float, max_iter: int) -> tuple[Array, Array]:
        return picard(partial(f, params), z0, tol, max_iter)

    def tangent_solve(self, linear: Function, y: Array) -> Array:
        matrix = jax.jacfwd(linear)(y).reshape(y.size, y.size)
        return jnp.linalg.solve(matrix, y.ravel()).reshape(y.shape)


control("plain-picard", backend="jax", fixed_point=Picard().fixed_point, relative=True)
plant(
    "custom-root-in-scan",
    "Claims to be strict, but relies on `lax.custom_root`, whose second derivative is wrong inside a scan.",
    backend="jax",
    fixed_point=Picard().fixed_point,
    strict=True,
)


@plant_class("vmap-stops-at-first", "fixed_point", backend="jax", relative=True)
class VmapStopsAtFirst(Picard):
    """Its batching rule runs as long as the first problem of the batch needs."""

    def iterate(self, f: Function, params: Any, z0: Array, tol: float, max_iter: int) -> tuple[Array, Array]:
        @jax.custom_batching.custom_vmap
        def solve(params: Any, z0: Array) -> tuple[Array, Array]:
            return picard(partial(f, params), z0, tol, max_iter)

        @solve.def_vmap
        def batched(count: int, mapped: Any, params: Any, z0: Array) -> Any:
            def unsolved(z: Array) -> Array:
                return jnp.linalg.norm(jax.vmap(f)(params, z)[0] - z[0]) > tol

            return (jax.lax.while_loop(unsolved, partial(jax.vmap(f), params), z0), jnp.ones(count, bool)), (
                True,
                True,
            )

        return solve(params, z0)


@plant_class("half-precision-jacobian", "fixed_point", backend="jax", relative=True, strict=True)
class HalfPrecisionJacobian(Picard):
    """Rounds the Jacobian to bfloat16, as a fast matrix product would."""

    def tangent_solve(self, linear: Function, y: Array) -> Array:
        matrix = jax.lax.reduce_precision(jax.jacfwd(linear)(y).reshape(y.size, y.size), 8, 7)
        return jnp.linalg.solve(matrix, y.ravel()).reshape(y.shape)


@partial(jax.jit, static_argnames=("f", "tol", "max_iter"))
def _compiled_picard(f: Function, params: Any, z0: Array, tol: float, max_iter: int) -> tuple[Array, Array]:
    return picard(partial(f, params), z0, tol, max_iter)


def _recompiling(f: Function, params: Any, z0: Array, *, tol: float, max_iter: int, backward: str) -> Any:
    z, converged = _compiled_picard(f, *jax.lax.stop_gradient((params, z0)), tol, max_iter)
    return jax.jit(lambda params, z: f(params, z))(params, z), converged


plant(
    "compiles-every-call",
    "Wraps a new closure in `jax.jit` for the last step of each call.",
    backend="jax",
    fixed_point=_recompiling,
    modes={"fixed_point": {"jfb": {"backward": "jfb"}}},
    relative=True,
    jit=False,
)
