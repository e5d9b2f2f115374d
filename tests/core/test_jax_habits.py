"""Everyday JAX usage around and inside a layer, against closed forms and plain loops."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx
from numpy.testing import assert_allclose

import silva_bench.jax as sb
from silva_bench.backends import jax_reuse

PLAIN = sb.SolverConfig(solver="picard", backward_solver="picard", tol=1e-6, max_iter=100)
"""The quickest to compile."""


def iterate(f, z):
    for _ in range(30):
        z = f(z)
    return z


def solve(f, z):
    return sb.solve_equilibrium(f, z, PLAIN).z


def assert_trees_close(found, expected):
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-4, atol=1e-5), found, expected)


def test_strict_promotion(on_jax):
    def step(x):
        z = solve(lambda z: z / 2 + x, jnp.zeros_like(x))
        return sb.SILVAImplicitDAEStep()(z, None, 1.0, lambda y, z: -y).differential.sum()

    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        assert_allclose(on_jax.run(jax.grad(step), [[1.0]], dtype="float32"), 1, rtol=1e-5)


def test_gmres_inside_a_custom_jvp_has_reverse_mode_of_second_order(on_jax):
    @jax.custom_jvp
    def cube_root(b):
        return jnp.cbrt(b)

    @cube_root.defjvp
    def rule(primals, tangents):
        x = cube_root(*primals)
        return x, sb.gmres(lambda v: 3 * x**2 * v, tangents[0]).x

    slope = jax.grad(cube_root)
    assert_allclose(on_jax.run(lambda b: (slope(b), jax.grad(slope)(b)), 8.0), [1 / 12, -1 / 144])


def test_a_failure_under_vmap_points_to_on_failure(on_jax):
    def guarded(a):
        return jax.lax.cond(a < 1, lambda: solve(lambda z: a * z + 1, 0 * a), lambda: a)

    with pytest.raises(RuntimeError, match="(?s)ConvergenceError: the forward solve failed.*on_failure"):
        on_jax.run(jax.vmap(guarded), [0.5, 1])


def test_an_overflowed_cotangent_passes_through_in_its_own_row(on_jax):
    def pull(x, cotangent):
        return jax.vjp(lambda x: solve(lambda z: z / 2 + x, 0 * x), x)[1](cotangent)[0]

    assert_allclose(on_jax.run(pull, [[1], [1]], [[np.inf], [1]]), [[np.nan], [2]], rtol=1e-5)


def test_a_bfloat16_state_is_right_to_its_rounding():
    x = jnp.linspace(-1, 1, 8).reshape(2, 4)

    def experiment(find, x):
        z, pullback = jax.vjp(lambda x: find(lambda z: jnp.tanh(z / 2 + x), 0 * x), x)
        return jnp.stack([z, *pullback(jnp.ones_like(z))])

    found = jax.jit(experiment, static_argnums=0)(solve, x.astype(jnp.bfloat16))
    assert found.dtype == jnp.bfloat16
    assert_allclose(found.astype(float), experiment(iterate, x), rtol=0.03)


class Linen(linen.Module):
    find: object

    @linen.compact
    def __call__(self, x):
        cell = linen.Dense(3)
        return self.find(lambda z: jnp.tanh(cell(z) / 4 + x), jnp.zeros_like(x)).sum()


@pytest.mark.parametrize("compiled", [jax.jit, lambda function: function], ids=["jit", "eager"])
def test_a_flax_linen_cell_is_initialised_and_trained(compiled):
    x = jnp.ones((2, 3))
    weights = compiled(Linen(solve).init)(jax.random.key(0), x)
    assert_trees_close(*(compiled(jax.grad(Linen(find).apply))(weights, x) for find in (solve, iterate)))


def test_a_flax_nnx_cell_is_trained():
    cell, x = nnx.Linear(3, 3, rngs=nnx.Rngs(0)), jnp.ones((2, 3))

    def gradient(find):
        return nnx.jit(nnx.grad(lambda cell: find(lambda z: jnp.tanh(cell(z) / 4 + x), 0 * x).sum()))(cell)

    assert_trees_close(gradient(solve), gradient(iterate))


def test_without_jit_a_new_closure_reuses_the_compiled_solve(monkeypatch):
    def root(a, x, activation=jax.nn.relu):
        return solve(lambda z: a * activation(z) + x, jnp.zeros(5))

    assert_allclose(root(0.5, jnp.ones(5)), 2, rtol=1e-5)
    with monkeypatch.context() as patch:
        patch.delattr(jax_reuse._Call, "compile")
        assert_allclose(root(0.75, 3 * jnp.ones(5)), 12, rtol=1e-5)
        with pytest.raises(sb.ConvergenceError, match="forward solve failed"):
            root(1.5, jnp.ones(5))
    assert_allclose(root(0.5, jnp.ones(5), jnp.negative), 2 / 3, rtol=1e-5)


def test_without_jit_a_key_inside_a_jitted_function_tells_programs_apart():
    for seed in (0, 1):
        key = jax.random.key(seed)
        noise = jax.jit(partial(jax.random.uniform, key))
        assert_allclose(solve(lambda z, noise=noise: z / 2 + noise(), jnp.zeros(())), 2 * noise(), rtol=1e-5)


def test_without_jit_another_custom_rule_is_another_program():
    def slope(factor):
        half = jax.custom_jvp(lambda z: z / 2)
        half.defjvps(lambda tangent, *_: factor * tangent)
        return jax.grad(lambda x: solve(lambda z: half(z) + x, jnp.zeros(())))(1.0)

    assert_allclose([slope(0.5), slope(0.75)], [2, 4], rtol=1e-5)


@pytest.mark.parametrize("layout", ["automatic", "explicit", "shard_map"])
def test_a_sharded_batch_is_solved_and_its_failure_is_an_error(layout):
    # The number of devices is fixed when JAX starts, and a hang must not take the tests with it.
    script = Path(__file__).with_name("on_two_devices.py")
    done = subprocess.run([sys.executable, script, layout], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize("inner_jit", [False, True])
@pytest.mark.parametrize("layout", [("NCHW", "OIHW", "NCHW"), ("HNWC", "OWHI", "HNWC")])
def test_a_convolution_in_any_layout_is_solved_as_written(on_jax, layout, inner_jit):
    rng = np.random.default_rng(0)
    sizes = {"N": 2, "C": 4, "H": 5, "W": 3, "O": 4, "I": 2}
    x, kernel = (rng.normal(size=[sizes[axis] for axis in axes]) for axes in layout[:2])

    def cell(z, x, kernel):
        spread = jax.lax.conv_general_dilated(
            z, kernel / 20, (1, 1), "SAME", None, (1, 2), layout, feature_group_count=2
        )
        return jnp.tanh(spread + x)

    def solved(x, kernel):
        step = jax.jit(cell) if inner_jit else cell
        config = sb.SolverConfig("picard", anderson_batch_dims=0, backward_solver="picard")
        return (sb.solve_equilibrium(lambda z: step(z, x, kernel), 0 * x, config).z ** 3).sum()

    def unrolled(x, kernel):
        return (jax.lax.fori_loop(0, 60, lambda _, z: cell(z, x, kernel), 0 * x) ** 3).sum()

    found, expected = (on_jax.run(jax.grad(loss, 1), x, kernel) for loss in (solved, unrolled))
    assert_allclose(found, expected, rtol=1e-7, atol=1e-9)
