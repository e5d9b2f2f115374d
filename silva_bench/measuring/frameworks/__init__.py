"""How a workload is timed on each framework: its finished calls and its memory meter."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib import import_module

import numpy as np

from silva_bench.frameworks import arrays_for
from silva_bench.measuring.meters import Call, host_peak_bytes
from silva_bench.measuring.workloads.base import Array, Arrays, Ops
from silva_bench.subjects.ours import public_module


class Framework(Ops, ABC):
    name: str

    def __init__(self, dtype: str, device: str, jit: bool) -> None:
        self.device, self.jit = device, jit
        self._arrays = arrays_for(self.name, dtype, device)
        # Imported now, so that no first call pays for the import.
        self.api = public_module(self.name)

    def to_numpy(self, value: Array) -> np.ndarray:
        return self._arrays.numpy(value)

    @abstractmethod
    def value_and_gradient(
        self, loss: Callable[[Arrays], Array], parameters: Arrays, inputs: Arrays, timed: bool = True
    ) -> Call:
        """A call that returns the loss and its gradient in `parameters`. Both are given as NumPy arrays.

        A call that is not `timed` may be compiled in haste.
        """

    @abstractmethod
    def value(self, function: Callable[[Arrays], Array], arrays: Arrays) -> Call:
        """A call that evaluates `function` and nothing else."""

    def peak_bytes(self, call: Call) -> int:
        return host_peak_bytes(call)

    def forget(self) -> None:
        """Drop what earlier cases traced and compiled, so that the next first call is a true one."""

    def on_each_run(self, note: Callable[[], None], result: Array) -> None:
        """Call `note` whenever `result` is computed, compiled or not."""
        note()

    def observe(self, call: Call) -> None:
        """Make a call for the sake of its monitors and notes, and return when all have run."""
        call()


@functools.cache
def framework(backend: str, dtype: str = "float64", device: str = "cpu", jit: bool = True) -> Framework:
    return import_module(f"{__name__}.on_{backend}").Timed(dtype, device, jit)
