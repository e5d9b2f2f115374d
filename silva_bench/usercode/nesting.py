"""Nested tuples, lists and dicts of arrays, seen as one array."""

import math
from itertools import accumulate, pairwise
from types import ModuleType
from typing import Any

import numpy as np

from silva_bench.errors import InputError
from silva_bench.frameworks.models.base import require_checkable

Array = Any


def to_numpy(array: Array) -> np.ndarray:
    return np.asarray(array.numpy(force=True) if hasattr(array, "detach") else array, float)


class Packing:
    """The floating-point arrays of `tree` side by side, row by row if they share a first axis. A lone array
    keeps its shape, and other leaves, such as masks and indices, are held fixed."""

    def __init__(self, framework: ModuleType, name: str, tree: Any, by_row: bool) -> None:
        self._framework = framework
        self.leaves, self._nest = framework.flatten(tree)
        self.arrays = {
            path: framework.detached(leaf)
            for path, leaf in self.leaves.items()
            if framework.is_array(leaf) and "float" in str(leaf.dtype)
        }
        if not self.arrays:
            raise InputError(
                f"{name} must hold a float32 or float64 array of the transition's framework; "
                "for tokens, pass their embedding"
            )
        for path, array in self.arrays.items():
            require_checkable(name + path, array)
            if not np.isfinite(to_numpy(array)).all() or 0 in array.shape:
                raise InputError(f"{name}{path} is empty or holds NaN or infinity")
        first_axes = {tuple(array.shape[:1]) for array in self.arrays.values()}
        self._rows = first_axes.pop() if by_row and len(first_axes) == 1 else ()
        self.packed = self.pack(self._nest(list((self.leaves | self.arrays).values())))

    def pack(self, tree: Any) -> Array:
        leaves = self._framework.flatten(tree)[0]
        if len(self.arrays) == 1:
            return leaves[next(iter(self.arrays))]
        return self._framework.concatenate([leaves[path].reshape(*self._rows, -1) for path in self.arrays])

    def unpack(self, packed: Array) -> Any:
        parts = [packed]
        if len(self.arrays) > 1:
            widths = (math.prod(array.shape[len(self._rows) :]) for array in self.arrays.values())
            parts = [
                # A copy, because the transition may take views that a slice does not allow.
                1 * self._framework.cast(packed[..., start:end], array).reshape(array.shape)
                for (start, end), array in zip(
                    pairwise([0, *accumulate(widths)]), self.arrays.values(), strict=True
                )
            ]
        return self._nest(list((self.leaves | dict(zip(self.arrays, parts, strict=True))).values()))
