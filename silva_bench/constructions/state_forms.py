"""Nested states, per-sample arguments and a mass matrix, brought to the form y' = f(y, z), 0 = g(y, z)."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from silva_bench.backends import Array, Backend
from silva_bench.constructions.stages import Dae, Field
from silva_bench.constructions.validation import require_like, require_real
from silva_bench.errors import InputError

Restore = Callable[[Array, Array], tuple[Any, Any]]
"""Takes solved states, with any leading axes, back to the form in which their start was given."""


class _Packing:
    """The leaves of a nested state side by side in one vector."""

    def __init__(self, be: Backend, name: str, state: Any, like: Array = None) -> None:
        self.be, self.name, self.example = be, name, state
        self.leaves, self.nest = be.tree_flatten(state)
        if not self.leaves:
            raise InputError(f"{name} holds no array")
        require_real(be, name, self.leaves[0])
        like = self.leaves[0] if like is None else like
        for leaf in self.leaves:
            require_like(be, name, leaf, like, (*like.shape[:1], *getattr(leaf, "shape", ())[1:]))
            if not leaf.ndim:
                raise InputError(f"{name} needs a leading axis of samples")
        self.shapes = [tuple(leaf.shape[1:]) for leaf in self.leaves]

    def start(self) -> Array:
        flat = [leaf.reshape(len(leaf), math.prod(leaf.shape[1:])) for leaf in self.leaves]
        return self.be.xp.concat(flat, axis=1)

    def unpack(self, vector: Array) -> Any:
        edges = pairwise(accumulate(map(math.prod, self.shapes), initial=0))
        parts = zip(edges, self.shapes, strict=True)
        return self.nest([vector[..., a:b].reshape((*vector.shape[:-1], *shape)) for (a, b), shape in parts])

    def pack(self, name: str, value: Any) -> Array:
        try:
            leaves = self.be.tree_flatten(value, self.example)[0]
        except ValueError as error:
            raise InputError(f"the value of {name} must be nested as {self.name} is") from error
        parts = zip(leaves, self.leaves, self.shapes, strict=True)
        return self.be.xp.concat(
            [require_like(self.be, f"the value of {name}", *part).reshape(-1) for part in parts]
        )


def flattened(dae: Dae, y0: Any, z0: Any, args: Any) -> tuple[Dae, Array, Array, Restore]:
    """The equations on vectors. The user's functions get `args` as one more argument, if there are any."""
    be, timed = dae.be, int(dae.time_dependent)
    y = _Packing(be, "the differential state", y0)
    z = None if z0 is None else _Packing(be, "the algebraic state", z0, y.leaves[0])
    values, nest = ([], None) if args is None else be.tree_flatten(args)
    for value in values:
        if not be.is_array(value) or tuple(value.shape[:1]) != (len(y.leaves[0]),):
            raise InputError(
                f"each of args must be an array with a leading axis of {len(y.leaves[0])} samples"
            )

    def restore(flat_y: Array, flat_z: Array) -> tuple[Any, Any]:
        return y.unpack(flat_y), z.unpack(flat_z) if z else flat_z

    def on_vectors(name: str, function: Field, result: _Packing | None) -> Field:
        def call(*arguments: Array) -> Array:
            extra = [nest(list(arguments[timed + 2 :]))] if nest else []
            value = function(*arguments[:timed], *restore(*arguments[timed : timed + 2]), *extra)
            return result.pack(name, value) if result else value

        return call

    constraint = None if dae.constraint is None else on_vectors("constraint", dae.constraint, z)
    flat = replace(
        dae, dynamics=on_vectors("dynamics", dae.dynamics, y), constraint=constraint, args=tuple(values)
    )
    return flat, y.start(), z and z.start(), restore


def _mass_matrix(mass: Any, width: int) -> np.ndarray:
    if getattr(mass, "requires_grad", False):
        raise InputError("mass requires a gradient, but it is a constant: divide by it in dynamics instead")
    try:
        matrix = np.array(mass.tolist() if hasattr(mass, "tolist") else mass, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(
            "mass must be a constant matrix of real numbers; under jit, give a NumPy array"
        ) from error
    if matrix.shape != (width, width) or not np.isfinite(matrix).all() or not matrix.any():
        raise InputError(f"mass must be a finite matrix of shape ({width}, {width}), and not all zero")
    return matrix


def without_mass(dae: Dae, y: Array, z: Array, mass: Any, eps: float) -> tuple[Dae, Array, Array, Restore]:
    """M y' = f in coordinates that split y into a part that M sees, and an algebraic part that it does not.

    `eps` is the precision of M, which decides its rank.
    """
    be, xp, width, timed = dae.be, dae.be.xp, y.shape[1], int(dae.time_dependent)
    matrix = _mass_matrix(mass, width)
    # The equations' units must not decide the rank: a capacitance may be 1e-12 beside a mass of 1.
    units = np.where(matrix.any(axis=1), abs(matrix).max(axis=1), 1)
    left, values, right = np.linalg.svd(matrix / units[:, None])
    rank = int((values > width * eps * values[0]).sum())
    combine = left.T / units / np.r_[values[:rank], np.ones(width - rank)][:, None]
    if rank == width:
        # The tolerances then apply to the user's own entries.
        combine, right = right.T @ combine, np.eye(width)
    combine, right = be.constant(combine, y), be.constant(right, y)

    def restore(seen: Array, algebraic: Array) -> tuple[Array, Array]:
        return xp.concat([seen, algebraic[..., : width - rank]], axis=-1) @ right, algebraic[
            ..., width - rank :
        ]

    def call(function: Field, arguments: tuple[Array, ...]) -> Array:
        return function(*arguments[:timed], *restore(*arguments[timed : timed + 2]), *arguments[timed + 2 :])

    def constraint(*arguments: Array) -> Array:
        own = [] if dae.constraint is None else [call(dae.constraint, arguments)]
        return xp.concat([combine[rank:] @ call(dae.dynamics, arguments), *own])

    reduced = replace(
        dae,
        dynamics=lambda *arguments: combine[:rank] @ call(dae.dynamics, arguments),
        constraint=dae.constraint if rank == width else constraint,
    )
    turned = y @ right.T
    return reduced, turned[:, :rank], xp.concat([turned[:, rank:], z], axis=1), restore
