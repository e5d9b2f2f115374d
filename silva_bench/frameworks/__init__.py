"""The harness's one way into torch and JAX: arrays, derivatives, compilation, time and memory.

Nothing here uses `silva_bench.backends`, so a fault there cannot hide itself.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache, cached_property
from importlib import import_module
from typing import Any

import numpy as np

from silva_bench.errors import InputError
from silva_bench.frameworks.meters import Call, Prepare, host_peak_bytes

Array = Any
Tree = Any
Build = Callable[[], tuple[Any, ...]]
"""Returns `(loss, params, *inputs)`. `loss(params, *inputs)` is a scalar, or a dict of terms to add up."""


def tree_map(function: Callable[[Any], Any], tree: Tree) -> Tree:
    if isinstance(tree, dict):
        return {key: tree_map(function, value) for key, value in tree.items()}
    if isinstance(tree, tuple | list):
        return tuple(tree_map(function, value) for value in tree)
    return None if tree is None else function(tree)


class Arrays(ABC):
    """One framework at one dtype on one device. Use it inside `scope`."""

    xp: Any
    """The array API, and the layers of `silva_problems.namespace.LAYERS`."""

    def __init__(self, dtype: str, device: str) -> None:
        self.dtype, self.device = dtype, device

    def native(self, tree: Tree) -> Tree:
        """Copies of NumPy arrays or numbers, the floating ones in this dtype."""

        def convert(leaf: Any) -> Array:
            floating = np.asarray(leaf).dtype.kind == "f"
            return self._from_numpy(np.array(leaf, dtype=self.dtype if floating else None))

        return tree_map(convert, tree)

    def numpy(self, tree: Tree) -> Tree:
        return tree_map(self._to_numpy, tree)

    @abstractmethod
    def _from_numpy(self, array: np.ndarray) -> Array: ...

    @abstractmethod
    def _to_numpy(self, array: Array) -> np.ndarray: ...

    @abstractmethod
    def scope(self, seed: int) -> AbstractContextManager[None]:
        """Sets the framework's global state for a case, and restores it afterwards."""

    @abstractmethod
    def compile(self, function: Callable[..., Tree]) -> Callable[..., Tree]: ...

    @abstractmethod
    def pullback(
        self,
        function: Callable[..., tuple[Array, Tree]],
        inputs: tuple[Array, ...],
        cotangent: Array,
        nested: bool = False,
    ) -> tuple[Tree, tuple[Array, ...]]:
        """For `function(*inputs) -> (output, extra)`: `extra`, and the gradients of <cotangent, output>.

        `nested` is for use inside another pullback, which then differentiates these gradients.
        """

    def hessian_product(
        self,
        function: Callable[..., tuple[Array, Tree]],
        inputs: tuple[Array, ...],
        cotangent: Array,
        direction: tuple[Array, ...],
    ) -> tuple[Tree, tuple[Array, ...]]:
        """As `pullback`, with the Hessian of <cotangent, output> times `direction` for the gradients."""

        # The loss also gets weight decay, whose share is taken off again. With no such direct term, a
        # gradient that has lost its graph raises, and hides that in a real loss it is silently wrong.
        def slope(*inputs: Array) -> tuple[Array, Tree]:
            extra, gradients = self.pullback(function, inputs, cotangent, nested=True)
            blocks = zip(gradients, inputs, direction, strict=True)
            return sum(self.xp.sum((gradient + x) * along) for gradient, x, along in blocks), extra

        extra, products = self.pullback(slope, inputs, self.xp.ones_like(self.xp.sum(cotangent)))
        return extra, tuple(product - along for product, along in zip(products, direction, strict=True))

    @abstractmethod
    def pushforward(
        self, function: Callable[..., Array], inputs: tuple[Array, ...], tangents: tuple[Array, ...]
    ) -> Array:
        """A directional derivative by forward mode."""

    @abstractmethod
    def vmap(self, function: Callable[..., Tree]) -> Callable[..., Tree]: ...

    @abstractmethod
    def live_arrays(self) -> int:
        """How many of the framework's arrays exist in this process."""

    def compilations(self) -> AbstractContextManager[list[str]]:
        """Collects one entry for each program compiled inside it; an eager framework has none."""
        return nullcontext([])

    @abstractmethod
    def value_and_gradient(self, build: Build, jit: bool = True, timed: bool = True) -> Prepare:
        """Calls that return the loss and a list of its gradients, one for each trainable array.

        Where a call could write to its inputs, each gets its own from `build`. A call that is not `timed`
        may be compiled in haste.
        """

    @abstractmethod
    def value(self, function: Callable[..., Array], *inputs: Tree) -> Call:
        """A call that evaluates `function(*inputs)`, which writes to none of them, and nothing else."""

    @abstractmethod
    def trainable(self, params: Any) -> list[Array]:
        """The arrays that get a gradient, in an array, a module or a container of them."""

    @abstractmethod
    def on_host(self, array: Array) -> bool: ...

    @abstractmethod
    def default_device(self) -> AbstractContextManager[Any]:
        """Inside it, code that names no device makes its arrays on this one."""

    @abstractmethod
    def start_cold(self) -> None:
        """Finish the framework's own start-up and drop what it has compiled, before timing a first call."""

    def peak_bytes(self, call: Call) -> int | None:
        """The most memory that a warmed call holds at once on this device, if anything here can see it."""
        if self.device != "cpu":
            return self._device_peak_bytes(call)
        return host_peak_bytes(call) if self._host_meter_sees_arrays else None

    @abstractmethod
    def _device_peak_bytes(self, call: Call) -> int | None: ...

    @cached_property
    def _host_meter_sees_arrays(self) -> bool:
        """On AArch64 torch takes tensors from a pool of its own, and every peak would look constant."""
        array = self.native(np.ones(2**16))
        double = self.value(lambda x: 2 * x, array)
        double()
        return host_peak_bytes(double) >= array.nbytes

    def noted(self, note: Callable[[], None], result: Array) -> Array:
        """`result`, calling `note` whenever it is computed, compiled or not."""
        note()
        return result

    def observe(self, call: Call) -> None:
        """Make a call for the sake of its monitors and notes, and return when all have run."""
        call()


def total(loss: Any) -> Array:
    """The scalar that a `Build`'s loss stands for."""
    summed: Array = sum(loss.values()) if isinstance(loss, Mapping) else loss
    if not hasattr(summed, "shape") or math.prod(summed.shape) != 1:
        found = f"shape {tuple(summed.shape)}" if hasattr(summed, "shape") else type(summed).__name__
        raise InputError(f"loss must return a scalar array or a dict of them, not {found}")
    return summed.reshape(())


@cache
def arrays_for(backend: str, dtype: str = "float64", device: str = "cpu") -> Arrays:
    return import_module(f"{__name__}.on_{backend}").FrameworkArrays(dtype, device)
