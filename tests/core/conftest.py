import array_api_compat.torch
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import silva_bench.jax
import silva_bench.torch
from silva_bench.running.xla import quick_compilation


class Torch:
    name, api, xp = "torch", silva_bench.torch, array_api_compat.torch
    key = {}

    def array(self, values, dtype="float64"):
        return torch.tensor(np.asarray(values, dtype))

    def grad(self, function):
        def gradient(x):
            x = x if x.requires_grad else x.clone().requires_grad_()
            return torch.autograd.grad(function(x), x, create_graph=True)[0]

        return gradient

    def run(self, function, *arguments, dtype="float64"):
        result = function(*(self.array(argument, dtype) for argument in arguments))
        return jax.tree.map(lambda tensor: tensor.detach().numpy(), result)


class Jax:
    name, api, xp = "jax", silva_bench.jax, jnp
    grad = staticmethod(jax.grad)

    @property
    def key(self):
        return {"key": jax.random.key(0)}

    def array(self, values, dtype="float64"):
        return jnp.asarray(np.asarray(values, dtype))

    def run(self, function, *arguments, dtype="float64"):
        compiled = jax.jit(function, compiler_options=quick_compilation())
        return jax.tree.map(np.asarray, compiled(*(self.array(argument, dtype) for argument in arguments)))


@pytest.fixture
def on_torch():
    torch.manual_seed(0)
    return Torch()


@pytest.fixture
def on_jax():
    with jax.enable_x64():
        yield Jax()


@pytest.fixture(params=["torch", "jax"])
def on(request):
    return request.getfixturevalue(f"on_{request.param}")
