"""The direct solve of a narrow adjoint gives what iteration gives, or leaves the system to it."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from silva_bench.backends import torch_ops
from silva_bench.solvers.auto.small_systems import solve_small
from silva_bench.solvers.options import Options

OPTIONS = Options("auto", None, 1000, 0.0)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_each_entry_is_solved_whatever_its_size(dtype):
    matrix, rhs = (
        torch.tensor([[0.5, 0.3], [0.0, -2.0]], dtype=dtype),
        torch.tensor([[1e6, 3e-6]], dtype=dtype),
    )
    x, outcome = solve_small(torch_ops, lambda v: v @ matrix.T, rhs, OPTIONS)
    assert_allclose(x, [[2e6 + 6e-7, 1e-6]], rtol=4 * torch.finfo(dtype).eps)
    assert not outcome.status.any()


@pytest.mark.parametrize(
    "product",
    [
        lambda v: v.mean(1, keepdim=True).expand_as(v),
        lambda v: 0.5 * v.roll(1, 0),
        lambda v: torch.from_numpy(0.5 * v.numpy()),
    ],
    ids=["singular", "coupled rows", "cannot be batched"],
)
def test_other_systems_are_left_to_iteration(product):
    rhs = torch.tensor(np.random.default_rng(0).normal(size=(4, 3)))
    assert solve_small(torch_ops, product, rhs - rhs.mean(1, keepdim=True), OPTIONS) is None
