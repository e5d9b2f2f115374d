"""How a workload is run on each framework: its arrays, its compiled gradient, its memory meter."""

import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from silva_bench.measuring.meters import Call, host_peak_bytes
from silva_bench.measuring.workloads.base import Array, Arrays, Ops
from silva_bench.running.xla import quick_compilation


class Framework(Ops):
    name: str

    def __init__(self, dtype: str, device: str, jit: bool) -> None:
        self.dtype, self.device, self.jit = dtype, device, jit
        # Our own public API, imported now so that no first call pays for the import.
        self.api = importlib.import_module(f"silva_bench.{self.name}")

    def array(self, value: np.ndarray) -> Array:
        raise NotImplementedError

    def to_numpy(self, value: Array) -> np.ndarray:
        raise NotImplementedError

    def value_and_gradient(
        self, loss: Callable[[Arrays], Array], parameters: Arrays, inputs: Arrays, timed: bool = True
    ) -> Call:
        """A call that returns the loss and its gradient in `parameters`. Both are given as NumPy arrays.

        A call that is not `timed` may be compiled in haste.
        """
        raise NotImplementedError

    def value(self, function: Callable[[Arrays], Array], arrays: Arrays) -> Call:
        """A call that evaluates `function` and nothing else."""
        raise NotImplementedError

    def peak_bytes(self, call: Call) -> int:
        return host_peak_bytes(call)

    def forget(self) -> None:
        """Drop what earlier cases traced and compiled, so that the next first call is a true one."""

    def on_each_run(self, note: Callable[[], None], result: Array) -> None:
        """Call `note` whenever `result` is computed, compiled or not."""
        note()

    def _arrays(self, values: Arrays) -> Arrays:
        return {name: self.array(value) for name, value in values.items()}

    def _cast(self, value: np.ndarray) -> np.ndarray:
        return value.astype(self.dtype) if value.dtype.kind == "f" else value


class Torch(Framework):
    name = "torch"

    def __init__(self, dtype: str, device: str, jit: bool) -> None:
        import torch

        super().__init__(dtype, device, jit)
        self.xp = torch
        self.linear = torch.nn.functional.linear
        self.gelu = torch.nn.functional.gelu
        self.sigmoid = torch.sigmoid
        # The first pullback imports much of torch, which is no part of any workload's first call.
        leaf = torch.zeros(1, requires_grad=True)
        torch.autograd.grad(2 * leaf, leaf, torch.ones(1))

    def array(self, value: np.ndarray) -> Array:
        return self.xp.tensor(self._cast(value), device=self.device)

    def to_numpy(self, value: Array) -> np.ndarray:
        return value.detach().cpu().numpy()

    def value_and_gradient(
        self, loss: Callable[[Arrays], Array], parameters: Arrays, inputs: Arrays, timed: bool = True
    ) -> Call:
        leaves = {name: self.xp.nn.Parameter(value) for name, value in self._arrays(parameters).items()}
        arrays = leaves | self._arrays(inputs)

        def call() -> tuple[Array, Arrays]:
            value = loss(arrays)
            gradient = self.xp.autograd.grad(value, list(leaves.values()), materialize_grads=True)
            return self._finished((value.detach(), dict(zip(leaves, gradient, strict=True))))

        return call

    def value(self, function: Callable[[Arrays], Array], arrays: Arrays) -> Call:
        tensors = self._arrays(arrays)
        return lambda: self._finished(function(tensors))

    def peak_bytes(self, call: Call) -> int:
        if self.device == "cpu":
            return host_peak_bytes(call)
        allocator = self.xp.accelerator
        allocator.reset_peak_memory_stats(self.device)
        before = allocator.memory_allocated(self.device)
        call()
        return allocator.max_memory_allocated(self.device) - before

    def _finished(self, result: Any) -> Any:
        if self.device != "cpu":
            self.xp.accelerator.synchronize(self.device)
        return result


class Jax(Framework):
    name = "jax"

    def __init__(self, dtype: str, device: str, jit: bool) -> None:
        import jax

        super().__init__(dtype, device, jit)
        # References are compared in float64; a float32 run still has float32 arrays throughout.
        jax.config.update("jax_enable_x64", True)
        self.jax, self.xp = jax, jax.numpy
        self.gelu = functools.partial(jax.nn.gelu, approximate=False)
        self.sigmoid = jax.nn.sigmoid
        # Starting XLA would otherwise be charged to whichever first call came first.
        self.value(lambda arrays: arrays["x"] + 1, {"x": np.zeros(1)})()

    def array(self, value: np.ndarray) -> Array:
        platform, _, index = self.device.partition(":")
        return self.jax.device_put(self._cast(value), self.jax.devices(platform)[int(index or 0)])

    def to_numpy(self, value: Array) -> np.ndarray:
        return np.asarray(value)

    def value_and_gradient(
        self, loss: Callable[[Arrays], Array], parameters: Arrays, inputs: Arrays, timed: bool = True
    ) -> Call:
        function = self.jax.value_and_grad(lambda learned, given: loss(learned | given))
        arguments = self._arrays(parameters), self._arrays(inputs)
        if not self.jit:
            return lambda: self.jax.block_until_ready(function(*arguments))
        options = None if timed else quick_compilation()
        return _Compiled(self.jax, self.jax.jit(function, compiler_options=options), *arguments)

    def value(self, function: Callable[[Arrays], Array], arrays: Arrays) -> Call:
        return _Compiled(self.jax, self.jax.jit(function), self._arrays(arrays))

    def forget(self) -> None:
        self.jax.clear_caches()

    def on_each_run(self, note: Callable[[], None], result: Array) -> None:
        # A callback with no operand is hoisted out of loops, and one with a mapped operand runs for each row.
        total = self.jax.custom_batching.custom_vmap(lambda value: value.sum())
        total.def_vmap(lambda size, batched, value: (total(value), False))
        self.jax.debug.callback(lambda _: note(), total(self.jax.lax.stop_gradient(result)))

    def peak_bytes(self, call: Any) -> int:
        if self.device == "cpu" or not self.jit:
            return host_peak_bytes(call)
        # The device allocator's peak cannot be reset, but XLA plans every buffer of a program ahead.
        plan = call.program.memory_analysis()
        return plan.temp_size_in_bytes + plan.output_size_in_bytes


class _Compiled:
    """Compiles on its first call. Arrays stay arguments, so that none is folded into a constant."""

    def __init__(self, jax: ModuleType, jitted: Any, *arguments: Arrays) -> None:
        self.jax, self.jitted, self.arguments = jax, jitted, arguments

    @property
    def program(self) -> Any:
        return self.jitted.lower(*self.arguments).compile()

    def __call__(self) -> Any:
        return self.jax.block_until_ready(self.jitted(*self.arguments))


@functools.cache
def framework(backend: str, dtype: str = "float64", device: str = "cpu", jit: bool = True) -> Framework:
    return {"torch": Torch, "jax": Jax}[backend](dtype, device, jit)
