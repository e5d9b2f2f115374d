import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from silva_bench.frameworks.on_jax import configure
from silva_bench.measuring.frameworks import Framework
from silva_bench.measuring.meters import Call
from silva_bench.measuring.workloads.base import Array, Arrays


class Timed(Framework):
    name = "jax"
    xp = jax.numpy
    gelu = staticmethod(functools.partial(jax.nn.gelu, approximate=False))
    sigmoid = staticmethod(jax.nn.sigmoid)

    def __init__(self, dtype: str, device: str, jit: bool) -> None:
        super().__init__(dtype, device, jit)
        # One process measures both dtypes; a float32 run still has float32 arrays throughout.
        configure("float64", device)
        # Starting XLA would otherwise be charged to whichever first call came first.
        self.value(lambda arrays: arrays["x"] + 1, {"x": np.zeros(1)})()

    def value_and_gradient(
        self, loss: Callable[[Arrays], Array], parameters: Arrays, inputs: Arrays, timed: bool = True
    ) -> Call:
        function = jax.value_and_grad(lambda learned, given: loss(learned | given))
        if self.jit:
            function = jax.jit(function) if timed else self._arrays.compile(function)
        return _Finished(function, *self._arrays.native((parameters, inputs)))

    def value(self, function: Callable[[Arrays], Array], arrays: Arrays) -> Call:
        return _Finished(jax.jit(function), self._arrays.native(arrays))

    def peak_bytes(self, call: Any) -> int:
        if self.device == "cpu" or not self.jit:
            return super().peak_bytes(call)
        # The device allocator's peak cannot be reset, but XLA plans every buffer of a program ahead.
        plan = call.function.lower(*call.arguments).compile().memory_analysis()
        return plan.temp_size_in_bytes + plan.output_size_in_bytes

    def forget(self) -> None:
        jax.clear_caches()

    def on_each_run(self, note: Callable[[], None], result: Array) -> None:
        # A callback with no operand is hoisted out of loops, and one with a mapped operand runs for each row.
        total: Any = jax.custom_batching.custom_vmap(lambda value: value.sum())
        total.def_vmap(lambda size, batched, value: (total(value), False))
        jax.debug.callback(lambda _: note(), total(jax.lax.stop_gradient(result)))

    def observe(self, call: Call) -> None:
        call()
        # Callbacks may still be pending when the outputs are ready.
        jax.effects_barrier()


class _Finished:
    """A call that waits for its outputs. Arrays stay arguments, so that none is folded into a constant."""

    def __init__(self, function: Callable[..., Any], *arguments: Arrays) -> None:
        self.function, self.arguments = function, arguments

    def __call__(self) -> Any:
        return jax.block_until_ready(self.function(*self.arguments))
