"""Between a user's state and the `(rows, n)` arrays that solvers work on."""

import math

from silva_bench.backends import Array, Map
from silva_bench.errors import InputError


class Layout:
    def __init__(self, shape: tuple[int, ...], batch_dims: int | None) -> None:
        self.shape = tuple(shape)
        if batch_dims is None:
            batch_dims = int(len(shape) >= 2)
        if batch_dims > len(shape):
            raise InputError("a scalar state has no batch axis; use 0 batch dimensions")
        if 0 in self.shape:
            raise InputError(f"the state is empty: its shape is {self.shape}")
        self.batch_shape = self.shape[:batch_dims]
        self.flat_shape = (math.prod(self.batch_shape), math.prod(self.shape[batch_dims:]))

    def flatten(self, state: Array) -> Array:
        return state if self.shape == self.flat_shape else state.reshape(self.flat_shape)

    def restore(self, rows: Array) -> Array:
        return rows if self.shape == self.flat_shape else rows.reshape(self.shape)

    def on_rows(self, function: Map) -> Map:
        if self.shape == self.flat_shape:
            return function
        return lambda rows: self.flatten(function(self.restore(rows)))
