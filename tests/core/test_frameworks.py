"""What is particular to each framework's differentiation."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose


def test_jax_composes_forward_mode_vmap_and_jit(on_jax):
    def root(a):
        return on_jax.api.solve_equilibrium(lambda z: a * z + 1, jnp.zeros(())).z

    assert_allclose(on_jax.run(jax.vmap(jax.jacfwd(jax.grad(root))), [0.5, 0.75]), [16, 128], rtol=1e-7)


def test_jax_is_loud_under_vmap(on_jax):
    with pytest.raises(RuntimeError, match="forward solve failed"):
        on_jax.run(jax.vmap(lambda a: on_jax.api.solve_equilibrium(lambda z: a * z + 1, 0 * a).z), [0.5, 1])


def test_jax_takes_an_equinox_readout_and_trains_as_a_pytree(on_jax):
    readout = eqx.nn.Linear(3, 1, **on_jax.key)
    model = on_jax.api.SILVAPhysicsInformedEquilibrium(3, 1, readout=readout, **on_jax.key)
    times = jnp.linspace(0, 1, 4)
    gradient = eqx.filter_jit(eqx.filter_grad(lambda model: model(times).sum()))(model)
    assert_allclose(gradient.readout.bias, 4)
    assert gradient.transition.inner.weight.any()


def test_torch_counts_a_tensor_once_when_it_is_captured_twice(on_torch):
    def root(a):
        square = a * a
        return on_torch.api.solve_equilibrium(lambda z: a * z + square, on_torch.array(0.0)).z

    # z = a^2 / (1 - a)
    slope = on_torch.grad(root)
    assert_allclose(on_torch.run(lambda a: (slope(a), on_torch.grad(slope)(a)), 0.5), [3, 16], rtol=1e-8)


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a, z):
        ctx.save_for_backward(a, z)
        return a * z

    @staticmethod
    def backward(ctx, cotangent):
        a, z = ctx.saved_tensors
        return cotangent * z, cotangent * a


def test_torch_passes_a_custom_function_once_and_refuses_twice(on_torch):
    a = on_torch.array(0.5).requires_grad_()
    z = on_torch.api.solve_equilibrium(lambda z: Scale.apply(a, z) + 1, on_torch.array(0.0)).z
    assert_allclose(torch.autograd.grad(z, a, retain_graph=True)[0], 4, rtol=1e-8)
    with pytest.raises(NotImplementedError, match="custom autograd.Function"):
        torch.autograd.grad(z, a, create_graph=True)


def test_jax_keeps_higher_derivatives_inside_a_scan(on_jax):
    def twice(a):
        def step(x, _):
            return on_jax.api.solve_equilibrium(lambda z: a * z + x, 0 * x).z, None

        return jax.lax.scan(step, jnp.ones(()), length=2)[0]

    # 1 / (1 - a)^2
    second = jax.grad(jax.grad(twice))
    assert_allclose(on_jax.run(lambda a: (second(a), jax.grad(second)(a)), 0.5), [96, 768], rtol=1e-7)


@pytest.mark.parametrize(
    "product",
    [
        lambda z, w: z @ w.T,
        lambda z, w: (w.T @ z.T).T,
        lambda z, w: z.T.T @ w,
        lambda z, w: (z[None] @ w.T)[0] + w.T[0],
        lambda z, w: z * (z.T * w.T).sum() + z @ w.T.T,
    ],
)
def test_jax_products_with_transposed_operands_keep_their_meaning(on_jax, product):
    weight, x = np.random.default_rng(0).normal(size=(2, 3, 3)) / 8

    def loss(weight, **options):
        config = on_jax.api.SolverConfig(**options)
        return on_jax.api.solve_equilibrium(lambda z: product(z, weight) + x, 0 * weight, config).z[0, 1]

    unrolled = on_jax.run(
        jax.value_and_grad(lambda w: loss(w, backward_mode="unrolled", max_iter=60)), weight
    )
    for found, expected in zip(on_jax.run(jax.value_and_grad(loss), weight), unrolled, strict=True):
        assert_allclose(found, expected, atol=1e-9)
