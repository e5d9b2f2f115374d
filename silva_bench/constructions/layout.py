"""Between a user's state and the `(rows, n)` arrays that solvers work on."""

import math
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

from silva_bench.backends import Array, Backend, Map
from silva_bench.constructions.validation import require_like, require_real, require_same_dtype, widen
from silva_bench.errors import InputError


class Layout:
    def __init__(self, shape: tuple[int, ...], batch_dims: int | None) -> None:
        self.shape = tuple(shape)
        if batch_dims is None:
            batch_dims = int(len(shape) >= 2)
        if batch_dims > len(shape):
            raise InputError("a scalar state has no batch axis; use 0 batch dimensions")
        if 0 in self.shape[batch_dims:]:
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


class NestedLayout:
    """The same for a state that may be nested: its arrays lie side by side in each row.

    Unless told, it has rows if every array has two or more axes and all agree in the first.
    The rows of a half-precision state are float32, so that only the user's function rounds more coarsely.
    """

    def __init__(self, be: Backend, name: str, state: Any, batch_dims: int | None) -> None:
        self.be, self.state = be, state
        self.leaves, self.rebuild = be.tree_flatten(state)
        if not self.leaves:
            raise InputError(f"{name} holds no array")
        label = name if be.is_array(state) else f"each part of {name}"
        for leaf in self.leaves:
            if not (be.is_array(leaf) and be.is_half(leaf)):
                require_real(be, label, leaf)
            require_same_dtype(label, leaf, self.leaves[0])
        self.half = self.leaves[0].dtype if be.is_half(self.leaves[0]) else None
        batches = {tuple(leaf.shape[:1]) for leaf in self.leaves}
        if batch_dims is None:
            batch_dims = int(len(batches) == 1 and all(leaf.ndim >= 2 for leaf in self.leaves))
        if batch_dims and len(batches) > 1:
            raise InputError(f"the parts of {name} differ in their first axis, so it is not a batch axis")
        self.parts = [Layout(leaf.shape, batch_dims) for leaf in self.leaves]
        self.batch_shape = self.parts[0].batch_shape
        self.columns = list(pairwise(accumulate((part.flat_shape[1] for part in self.parts), initial=0)))

    def _join(self, leaves: list[Array]) -> Array:
        pieces = [part.flatten(widen(self.be, leaf)) for part, leaf in zip(self.parts, leaves, strict=True)]
        return pieces[0] if len(pieces) == 1 else self.be.xp.concat(pieces, axis=1)

    def flatten(self) -> Array:
        """A copy, so that a result is never the state itself."""
        return self._join(self.leaves) * 1

    def restore(self, rows: Array) -> Any:
        if self.half is not None:
            rows = self.be.xp.astype(rows, self.half)
        if len(self.parts) == 1:
            return self.rebuild([self.parts[0].restore(rows)])
        # Copies, since a slice of columns cannot be viewed in another shape, as the user's own arrays can.
        pieces = (rows[:, first:last] * 1 for first, last in self.columns)
        return self.rebuild([part.restore(piece) for part, piece in zip(self.parts, pieces, strict=True)])

    def on_rows(self, name: str, function: Callable[[Any], Any]) -> Map:
        """`function` on rows. Its value, called `name` in errors, is nested and shaped like the state."""
        be = self.be
        if be.is_array(self.state) and self.half is None:
            return self.parts[0].on_rows(lambda z: require_like(be, name, function(z), z))

        def flat(rows: Array) -> Array:
            value = function(self.restore(rows))
            try:
                leaves = be.tree_flatten(value, like=self.state)[0]
            except ValueError as error:
                raise InputError(f"{name} must be nested like the state: {error}") from error
            label = name if be.is_array(self.state) else f"each part of {name}"
            pairs = zip(leaves, self.leaves, strict=True)
            if self.half is None:
                return self._join([require_like(be, label, *pair) for pair in pairs])
            return self._join(
                [require_like(be, label, widen(be, leaf), rows, part.shape) for leaf, part in pairs]
            )

        return flat
