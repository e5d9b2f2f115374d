import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from silva_bench.errors import InputError


def test_a_multiscale_state_has_its_root_and_gradient(on):
    """coarse = mean(fine) / 2 and fine = coarse / 2 + x, so coarse = 2 mean(x) / 3."""

    def solve(x):
        def f(z):
            fine, coarse = z["fine"], z["rest"][0]
            return {"rest": (on.xp.mean(fine, axis=(1, 2))[:, None] / 2,), "fine": coarse[:, None] / 2 + x}

        return on.api.solve_equilibrium(f, {"fine": 0 * x, "rest": (0 * x[:, 0, :1],)})

    x = np.arange(12.0).reshape(3, 2, 2)
    result, gradient = on.run(lambda x: (solve(x), on.grad(lambda x: solve(x).z["rest"][0].sum())(x)), x)
    assert result.converged.shape == (3,)
    assert_allclose(result.z["rest"][0][:, 0], 2 * x.mean((1, 2)) / 3, rtol=1e-8)
    assert_allclose(result.z["fine"], x + x.mean((1, 2), keepdims=True) / 3, rtol=1e-8)
    assert_allclose(gradient, 1 / 6, rtol=1e-8)


def test_parts_without_a_common_batch_axis_are_one_system(on_torch):
    result = on_torch.api.solve_equilibrium(
        lambda z: [z[0] / 2 + z[1], 1 + 0 * z[1]], [torch.zeros(2, 3), torch.zeros(())]
    )
    assert result.converged.shape == () and isinstance(result.z, list)
    assert_allclose(result.z[0], 2, rtol=1e-5)


def test_each_part_can_be_viewed_and_written_to(on_torch):
    def f(z):
        return tuple(part.view(-1).mul_(0.5).add_(1).view(part.shape) for part in z)

    result = on_torch.api.solve_equilibrium(f, (torch.zeros(2, 3), torch.zeros(2, 1, 4)))
    assert_allclose(torch.cat([part.view(-1) for part in result.z]), 2, rtol=1e-5)


@pytest.mark.parametrize(
    ("f", "z0", "message"),
    [
        (lambda z: z[0], (torch.zeros(2), torch.zeros(2)), "nested like the state"),
        (lambda z: z[::-1], (torch.zeros(2), torch.zeros(3)), "must have shape"),
        (lambda z: z, (torch.zeros(2), torch.zeros(2).double()), "one dtype"),
        (lambda z: z, (torch.zeros(2), 1.0), "each part of z0 must be an array"),
        (lambda z: z, {}, "holds no array"),
    ],
)
def test_a_mismatch_is_named(on_torch, f, z0, message):
    with pytest.raises(InputError, match=message):
        on_torch.api.solve_equilibrium(f, z0)
