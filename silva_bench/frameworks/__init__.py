"""Arrays, derivatives and compilation for checks, straight from each framework.

Nothing here uses `silva_bench.backends`, so a fault there cannot hide itself.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

Array = Any
Tree = Any


def tree_map(function: Callable[[Any], Any], tree: Tree) -> Tree:
    if isinstance(tree, dict):
        return {key: tree_map(function, value) for key, value in tree.items()}
    if isinstance(tree, tuple | list):
        return tuple(tree_map(function, value) for value in tree)
    return None if tree is None else function(tree)


class Arrays(ABC):
    """One framework at one dtype on one device. Use it inside `scope`."""

    xp: Any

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


@cache
def arrays_for(backend: str, dtype: str = "float64", device: str = "cpu") -> Arrays:
    return import_module(f"{__name__}.on_{backend}").FrameworkArrays(dtype, device)
