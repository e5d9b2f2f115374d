"""Plain autograd rather than `torch.func`, because that is what every library supports."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from array_api_compat import torch as namespace
from torch.autograd import forward_ad
from torch.nn import functional
from torch.utils import _pytree as pytree

from silva_bench.frameworks import Array, Arrays, Build, Tree, total
from silva_bench.frameworks.meters import Call, Prepare
from silva_problems.namespace import NORM_EPSILON, with_layers


@contextmanager
def _full_convolutions() -> Iterator[None]:
    """cuDNN rounds float32 convolutions to TF32 by default, far outside the bounds for float32."""
    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before


class FrameworkArrays(Arrays):
    xp = with_layers(
        namespace,
        linear=functional.linear,
        gelu=functional.gelu,
        sigmoid=torch.sigmoid,
        softmax=lambda x: torch.softmax(x, -1),
        conv2d=lambda x, kernel: functional.conv2d(x, kernel, padding="same"),
        group_norm=lambda x, groups: functional.group_norm(x, groups, eps=NORM_EPSILON),
    )

    def _from_numpy(self, array: np.ndarray) -> Array:
        # Not `from_numpy`: torch's own allocations are aligned for its kernels.
        return torch.tensor(array, device=self.device)

    def _to_numpy(self, array: Array) -> np.ndarray:
        return np.array(array.numpy(force=True) if isinstance(array, torch.Tensor) else array)

    @contextmanager
    def scope(self, seed: int) -> Iterator[None]:
        # The default dtype stays float32, so code that relies on it shows up in float64.
        gpus = [] if self.device == "cpu" else [self.device]
        with (
            torch.random.fork_rng(gpus),
            torch.enable_grad(),
            _full_convolutions() if gpus else nullcontext(),
        ):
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

    def value_and_gradient(self, build: Build, jit: bool = True, timed: bool = True) -> Prepare:
        def prepare() -> Call:
            loss, params, *inputs = build()
            # As in `check_gradient`, a bare tensor is differentiated whether or not it asks to be.
            params = pytree.tree_map_only(torch.Tensor, _differentiable, params)
            leaves = self.trainable(params)

            def call() -> tuple[Array, list[Array]]:
                value = total(loss(params, *inputs))
                return value.detach(), [*torch.autograd.grad(value, leaves, materialize_grads=True)]

            self._wait()
            return self.value(call)

        return prepare

    def value(self, function: Callable[..., Any], *inputs: Tree) -> Call:
        def call() -> Any:
            result = function(*inputs)
            self._wait()
            return result

        return call

    def _wait(self) -> None:
        if self.device != "cpu":
            torch.accelerator.synchronize(self.device)

    def trainable(self, params: Any) -> list[Array]:
        found: list[torch.Tensor] = []
        for leaf in pytree.tree_leaves(params):
            if isinstance(leaf, torch.nn.Module):
                found += [weight for weight in leaf.parameters() if weight.requires_grad]
            elif isinstance(leaf, torch.Tensor) and leaf.is_floating_point():
                found.append(leaf)
        return list(dict.fromkeys(found))

    def on_host(self, array: Array) -> bool:
        return array.is_cpu

    def default_device(self) -> AbstractContextManager[Any]:
        return torch.device(self.device)

    def start_cold(self) -> None:
        # The first pullback imports much of torch.
        leaf = torch.zeros(1, requires_grad=True, device=self.device)
        torch.autograd.grad(2 * leaf, leaf, torch.ones_like(leaf))
        if "torch._dynamo" in sys.modules:
            torch.compiler.reset()

    def _device_peak_bytes(self, call: Call) -> int:
        torch.accelerator.reset_peak_memory_stats(self.device)
        before = torch.accelerator.memory_allocated(self.device)
        call()
        return torch.accelerator.max_memory_allocated(self.device) - before


def _differentiable(tensor: torch.Tensor) -> torch.Tensor:
    return (
        tensor if tensor.requires_grad or not tensor.is_floating_point() else tensor.detach().requires_grad_()
    )
