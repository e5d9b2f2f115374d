"""`check_gradient` on the habits of real JAX models, none of which is edited for the check."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from silva_bench import InputError, check_gradient
from silva_bench.jax import SolverConfig, solve_equilibrium

RNG = np.random.default_rng(0)
X = jnp.asarray(RNG.normal(size=(5, 4)), jnp.float32)
W = jnp.asarray(0.8 * np.linalg.qr(RNG.normal(size=(4, 4)))[0], jnp.float32)


def outcome(result):
    return result.cause or result.verdict.value


def off_by(factor, value):
    return lax.stop_gradient(value) + factor * (value - lax.stop_gradient(value))


def root_of_one_row(weight, x, factor=1.0):
    def solve(residual, z):
        return lax.while_loop(lambda z: jnp.abs(residual(z)).max() > 1e-3, lambda z: z - residual(z), z)

    def tangent_solve(product, rhs):
        return factor * jnp.linalg.solve(jax.jacobian(product)(rhs), rhs)

    return lax.custom_root(
        lambda z: z - jnp.tanh(z @ weight + x), jnp.zeros(4, jnp.float32), solve, tangent_solve
    )


@pytest.mark.parametrize("factor, expected", [(1.0, "pass"), (1.05, "fault")])
def test_loose_solves_under_vmap_scan_and_jit(factor, expected):
    @jax.jit
    def loss(weights):
        def layer(x, weight):
            return jax.vmap(lambda row: root_of_one_row(weight, row, factor))(x), None

        return jnp.sin(lax.scan(layer, X, weights)[0]).sum()

    assert outcome(result := check_gradient(loss, jnp.stack([W, W.T]))) == expected, result
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize(
    "settings, expected",
    [
        ({"tol": 1e-2}, "pass"),
        ({"max_iter": 2, "on_failure": "ignore"}, "forward-solve"),
        ({"backward_max_iter": 1, "on_failure": "ignore"}, "adjoint-solve"),
    ],
)
def test_our_own_layer_is_run_on_to_its_root_after_training(settings, expected):
    config = SolverConfig("picard", backward_solver="picard", **settings)

    @jax.jit
    def loss(weight):
        return jnp.sin(solve_equilibrium(lambda z: jnp.tanh(z @ weight + X), 0 * X, config).z).sum()

    def unrolled(weight):
        return jnp.sin(lax.fori_loop(0, 100, lambda _, z: jnp.tanh(z @ weight + X), 0 * X)).sum()

    claimed, true = jax.grad(loss)(W), jax.grad(unrolled)(W)
    assert outcome(result := check_gradient(loss, W)) == expected, result
    assert result.error == pytest.approx(np.linalg.norm(claimed - true) / np.linalg.norm(true), rel=0.02)


def python_for(steps):
    def solve(f, z):
        for _ in range(steps):
            z = f(z)
        return z

    return solve


def python_while(tol):
    def solve(f, z):
        while jnp.linalg.norm(f(z) - z) > tol * jnp.linalg.norm(z):
            z = f(z)
        return z

    return solve


def holding_finished_rows(tol):
    def solve(f, z):
        def step(carry):
            z, done = carry
            near = jnp.linalg.norm(f(z) - z, axis=1) < tol * jnp.linalg.norm(z, axis=1)
            return jnp.where(done[:, None], z, f(z)), done | near

        return lax.while_loop(lambda carry: ~carry[1].all(), step, (z, jnp.zeros(len(z), bool)))[0]

    return solve


@pytest.mark.parametrize(
    "forward, adjoint, expected",
    [
        (python_for(12), python_for(30), "pass"),
        (python_for(3), python_for(30), "forward-solve"),
        (python_for(30), python_for(4), "approximation"),
        (python_while(2e-3), python_while(1e-3), "pass"),
        (python_while(0.1), python_while(1e-4), "forward-solve"),
        (holding_finished_rows(5e-3), holding_finished_rows(1e-3), "pass"),
        (holding_finished_rows(1e-5), holding_finished_rows(0.4), "adjoint-solve"),
    ],
)
def test_a_solver_is_run_on_however_its_loop_is_written(forward, adjoint, expected):
    def cell(weight, z):
        return jnp.tanh(z @ weight + X)

    def backward(saved, cotangent):
        pullback = jax.vjp(cell, *saved)[1]
        return pullback(adjoint(lambda u: cotangent + pullback(u)[1], cotangent))[:1]

    root = jax.custom_vjp(lambda weight: forward(lambda z: cell(weight, z), 0 * X))
    root.defvjp(lambda weight: (z := root(weight), (weight, z)), backward)
    claimed = jax.grad(lambda weight: jnp.sin(root(weight)).sum())(W)
    true = jax.grad(lambda weight: jnp.sin(python_for(60)(lambda z: cell(weight, z), 0 * X)).sum())(W)
    assert outcome(result := check_gradient(lambda w: jnp.sin(root(w)).sum(), W)) == expected, result
    assert result.error == pytest.approx(np.linalg.norm(claimed - true) / np.linalg.norm(true), rel=0.02)


def test_a_fault_in_an_unrolled_python_loop_is_not_taken_for_a_solve():
    def loss(weight):
        return python_for(5)(lambda z: jnp.tanh(z @ off_by(1.2, weight) + X), 0 * X).sum()

    result = check_gradient(loss, W)
    assert outcome(result) == "fault" and result.error == pytest.approx(0.2, rel=0.3)


def test_an_equinox_state_that_the_loss_captures_is_not_used_up():
    layer, state = eqx.nn.make_with_state(eqx.nn.BatchNorm)(4, axis_name="batch", mode="batch")

    def loss(layer):
        normalise = jax.vmap(lambda row: layer(row, state)[0], axis_name="batch")
        return jnp.sin(normalise(X)).sum()

    assert (result := check_gradient(loss, layer)).ok, result
    assert jnp.isfinite(loss(layer))


def test_a_map_with_no_equilibrium_is_named():
    def loss(weight):
        step = lambda _, z: jnp.tanh(X / 10 - 4 * z @ lax.stop_gradient(weight @ weight.T))  # noqa: E731
        return jnp.tanh(X / 10 - 4 * lax.fori_loop(0, 3, step, 0 * X) @ weight @ weight.T).sum()

    assert outcome(check_gradient(loss, W)) == "no-equilibrium"


@pytest.mark.parametrize("factor, expected", [(1.0, "pass"), (1.2, "fault")])
def test_casts_draws_and_scatters(factor, expected):
    def loss(weight):
        hidden = (X.astype(jnp.bfloat16) @ off_by(factor, weight).astype(jnp.bfloat16)).astype(jnp.float32)
        hidden += jax.random.normal(jax.random.key(0), X.shape) * jax.random.bernoulli(
            jax.random.key(1), 0.5, X.shape
        )
        pooled = lax.reduce_window(hidden, -np.inf, lax.max, (2, 1), (1, 1), "VALID")
        return jax.nn.logsumexp(jnp.zeros((2, 4)).at[jnp.array([0, 1, 1, 0])].add(jnp.sort(pooled)))

    assert outcome(result := check_gradient(loss, W)) == expected, result


def test_a_callback_that_is_declared_in_float32():
    @jax.custom_jvp
    def sine(x):
        return jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, jnp.float32), x)

    sine.defjvp(lambda x, t: (sine(x[0]), jnp.cos(x[0]) * t[0]))
    assert check_gradient(lambda weight: sine(X @ weight).sum(), W).ok
    assert check_gradient(lambda weight: sine(X @ off_by(1.1, weight)).sum(), W).verdict == "fail"


def test_a_backward_that_ignores_its_cotangent_fails():
    square = jax.custom_vjp(lambda x: (x**2).sum())
    square.defvjp(lambda x: ((x**2).sum(), x), lambda x, _: (2 * x,))
    assert "ignores its incoming gradient" in str(check_gradient(square, W))


def test_an_nnx_module_in_training_keeps_its_state():
    nnx = pytest.importorskip("flax.nnx")
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(
        nnx.Linear(4, 4, rngs=rngs), nnx.BatchNorm(4, rngs=rngs), nnx.Dropout(0.3, rngs=rngs)
    )

    def state():
        return [
            np.array(jax.random.key_data(x) if "key" in str(x.dtype) else x) for x in jax.tree.leaves(model)
        ]

    before = state()
    assert (result := check_gradient(lambda model: jnp.sin(model(X)).sum(), model)).ok, result
    assert all(map(np.array_equal, before, state()))


def test_newtons_method_from_optimistix():
    optimistix = pytest.importorskip("optimistix")

    def loss(weight):
        solver = optimistix.Newton(rtol=0.1, atol=0.1)
        root = optimistix.root_find(
            lambda z, w: z - jnp.tanh(z @ w + X[0]), solver, jnp.zeros(4), weight
        ).value
        return jnp.sin(root).sum()

    assert outcome(result := check_gradient(loss, W, rtol=1e-5)) == "forward-solve", result


def test_a_transition_cannot_be_named():
    with pytest.raises(InputError, match="torch module"):
        check_gradient(jnp.sum, W, transition="cell")
