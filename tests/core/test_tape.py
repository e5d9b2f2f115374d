"""A replayed torch function must give what the function gives, or not be replayed."""

import pytest
import torch
from numpy.testing import assert_allclose

from silva_bench.backends import torch_ops

WEIGHT = torch.linspace(-1, 1, 24, dtype=torch.float64).reshape(4, 6)
COUNTER = torch.zeros(1, dtype=torch.float64)


def in_place(a, x):
    total = a.clone()
    total[:, 1:] += x[:, :-1]
    return total.mul_(x)


def counting(a, x):
    COUNTER.add_(1)
    return a * x


FUNCTIONS = {
    "views": lambda a, x: (x.T[None].expand(2, 6, 4)[1].T.flip(1) + a[1:2]).reshape(24).view(4, 6),
    "several outputs": lambda a, x: torch.cat(x.split(2, 1)[::-1], 1).sort(1).values * a.max(0).values,
    "mapped": lambda a, x: torch.vmap(lambda a, x: WEIGHT.T @ (WEIGHT @ x).tanh() + a)(a, x),
    "in place": in_place,
    "keyword": lambda a, x: torch.add(a, x, alpha=3).softmax(dim=1),
    "complex": lambda a, x: torch.fft.ifft(torch.fft.fft(x).conj() * a).imag,
    "branching": lambda a, x: x * a if x.sum() > 0 else x - a,
    "argument": lambda a, x: x,
    "sparse": lambda a, x: torch.eye(4, dtype=x.dtype).flip(0).to_sparse() @ (x * a),
    "counting": counting,
    "zero tensor": lambda a, x: torch.func.grad(lambda x: (torch.sgn(x) * x * x * a).sum())(x),
}


def arguments(sign):
    """Views with an offset, one of them transposed."""
    return torch.rand(5, 6, dtype=torch.float64)[1:], sign * torch.rand(7, 4, dtype=torch.float64)[1:].T


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_replay_equals_the_function_at_new_arguments(on_torch, name):
    function = FUNCTIONS[name]
    a, x = arguments(-1)
    again = torch_ops.replay(function, *arguments(1))(a, x)
    for point in (x, 2 * x):
        assert_allclose(again(point), function(a, point), rtol=1e-13)
