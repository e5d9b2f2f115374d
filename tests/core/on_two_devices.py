"""Solve z = a z + x with the batch on two devices, laid out as the argument says."""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from silva_bench.jax import solve_equilibrium
from silva_bench.running.xla import quick_compilation

jax.config.update("jax_num_cpu_devices", 2)
layout = sys.argv[1]
mesh = jax.make_mesh((2,), ("b",), (AxisType.Auto if layout == "automatic" else AxisType.Explicit,))
shard = partial(jax.device_put, device=NamedSharding(mesh, P("b")))


def layer(weight, a):
    return solve_equilibrium(lambda z: a * (z @ weight) + 1, jnp.zeros(a.shape)).z


def loss(weight, a):
    mapped = jax.shard_map(layer, mesh=mesh, in_specs=(P(), P("b")), out_specs=P("b"))
    z = (mapped if layout == "shard_map" else layer)(weight, a)
    return z.sum(), z


run = jax.jit(jax.grad(loss, has_aux=True), compiler_options=quick_compilation())
a = np.linspace(0.1, 0.8, 8, dtype="float32").reshape(4, 2)
exact = 1 / (1 - a)
with jax.set_mesh(mesh):
    gradient, z = run(jnp.eye(2), shard(a))
    np.testing.assert_allclose(z, exact, rtol=1e-4)
    np.testing.assert_allclose(gradient, exact.T @ (a * exact), rtol=1e-4)
    assert z.sharding.is_equivalent_to(shard(a).sharding, 2)

    a[3] = 1
    with pytest.raises((RuntimeError, ValueError), match="ConvergenceError: the .* solve failed"):
        jax.block_until_ready(run(jnp.eye(2), shard(a)))
