"""Plain autograd rather than `torch.func`, because that is what every library supports."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from array_api_compat import torch as namespace
from torch.autograd import forward_ad

from silva_bench.frameworks import Array, Arrays, Tree


class FrameworkArrays(Arrays):
    xp = namespace

    def _from_numpy(self, array: np.ndarray) -> Array:
        # Not `from_numpy`: torch's own allocations are aligned for its kernels.
        return torch.tensor(array, device=self.device)

    def _to_numpy(self, array: Array) -> np.ndarray:
        return np.array(array.numpy(force=True) if isinstance(array, torch.Tensor) else array)

    @contextmanager
    def scope(self, seed: int) -> Iterator[None]:
        # The default dtype stays float32, so code that relies on it shows up in float64.
        gpus = [] if self.device == "cpu" else [self.device]
        with torch.random.fork_rng(gpus), torch.enable_grad():
            # Each device has its own generator, and `torch.manual_seed` would also reset those not forked.
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                with torch.cuda.device(gpu):
                    torch.cuda.manual_seed(seed)
            yield

    def compile(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        return function

    def pullback(
        self,
        function: Callable[..., tuple[Array, Tree]],
        inputs: tuple[Array, ...],
        cotangent: Array,
        nested: bool = False,
    ) -> tuple[Tree, tuple[Array, ...]]:
        if nested:
            output, extra = function(*inputs)
            # `once_differentiable` only refuses if its cotangent is not a constant.
            seed = cotangent.detach().requires_grad_()
            return extra, torch.autograd.grad(output, inputs, seed, create_graph=True, materialize_grads=True)
        leaves = [leaf.detach().requires_grad_() for leaf in inputs]
        output, extra = function(*leaves)
        # Unlike `grad`, `backward` visits the node by which `once_differentiable` refuses.
        output.backward(cotangent)
        return extra, tuple(torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in leaves)

    def pushforward(
        self, function: Callable[..., Array], inputs: tuple[Array, ...], tangents: tuple[Array, ...]
    ) -> Array:
        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(function(*map(forward_ad.make_dual, inputs, tangents))).tangent
        if tangent is None:
            raise NotImplementedError("the result carries no forward-mode tangent")
        return tangent

    def vmap(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        return torch.vmap(function)

    def live_arrays(self) -> int:
        return sum(type(item) is torch.Tensor for item in gc.get_objects())
