"""`solve_input` succeeds only at a root, or at a minimum, that its equations determine."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

DTYPES = pytest.mark.parametrize("dtype", ["float64", "float32"])


def factor(on, function, input_dim, state_dim):
    """The relation z = function(x)."""
    return on.api.DEQFactor(
        lambda z, x: function(x), input_dim, state_dim, on.api.SolverConfig(on_failure="ignore")
    )


@DTYPES
def test_a_state_outside_the_range_of_a_linear_cell_is_refused(on, dtype):
    random = np.random.default_rng(0)
    maps = on.array(random.normal(size=(12, 3, 2)) @ random.normal(size=(12, 2, 3)), dtype)
    solve = factor(on, lambda x: (x[:, None] @ maps)[:, 0], 3, 3).solve_input
    assert not on.run(solve, random.normal(size=(12, 3)), dtype=dtype).converged.any()


@DTYPES
def test_a_saturating_cell_is_inverted_only_inside_its_range(on, dtype):
    z = np.array([[1.0], [1.5], [0.999], [0.0], [-0.5]], dtype)
    result = on.run(factor(on, on.xp.tanh, 1, 1).solve_input, z, dtype=dtype)
    assert result.converged.tolist() == [False, False, True, True, True]
    assert_allclose(result.x[2:], np.arctanh(z[2:].astype(float)), rtol=1e3 * max(1e-11, np.finfo(dtype).eps))


@DTYPES
def test_a_residual_that_only_fades_is_no_root(on_torch, dtype):
    for function in (torch.exp, torch.sigmoid, torch.nn.functional.softplus):
        assert not factor(on_torch, function, 1, 1).solve_input(on_torch.array([[0.0]], dtype)).converged


@DTYPES
def test_a_far_root_is_reached(on_torch, dtype):
    z, start = on_torch.array([[0.0], [1.0]], dtype), on_torch.array([[30.0], [-30.0]], dtype)
    assert_allclose(factor(on_torch, torch.atan, 1, 1).solve_input(z, warm_start=start).x, z.tan(), atol=1e-5)
    assert_allclose(
        factor(on_torch, torch.exp, 1, 1).solve_input(1 + 1e6 * z).x, (1e6 * z).log1p(), rtol=1e-5
    )


@pytest.mark.parametrize(
    ("method", "weight", "dtype"), [("least_squares", 0, "float32"), ("regularized", 0.5, "float64")]
)
def test_a_start_at_a_maximum_ends_at_a_minimum(on, method, weight, dtype):
    shares = on.array([1.0, 2.0], dtype)
    solve = factor(on, lambda x: x * x * shares, 1, 2).solve_input
    result = on.run(lambda z: solve(z, method, regularization=weight), [[1.0, 2.0], [2.0, 1.0]], dtype=dtype)
    assert result.converged.all()
    assert_allclose(result.x.ravel() ** 2, (np.array([5, 4]) - weight / 2) / 5, rtol=1e-5)


def test_a_root_of_locally_greatest_norm_is_not_the_least(on_torch):
    axes = on_torch.array([1.0, 4.0])
    solve = factor(on_torch, lambda x: (axes * x * x).sum(1, keepdim=True), 2, 1).solve_input
    result = solve(on_torch.array([[1.0], [1.0]]), "regularized", on_torch.array([[1.0, 0.0], [0.0, 0.4]]))
    assert result.converged.tolist() == [False, True]
    assert_allclose(result.x[1], [0, 0.5], atol=1e-10)


def test_a_lost_row_that_the_loss_leaves_out_does_not_reach_shared_gradients(on):
    def loss(gain):
        return (
            factor(on, lambda x: on.xp.exp(gain * x), 1, 1)
            .solve_input(on.array([[np.nan], [-1.0], [2.0]]))
            .x[2, 0]
        )

    assert_allclose(on.run(on.grad(loss), 2.0), -np.log(2) / 4)
