"""Orthonormal residual directions, each with the step that causes it: the memory of Anderson and GMRES."""

from typing import NamedTuple

from silva_bench.backends import Array, Backend
from silva_bench.solvers.criteria import epsilon


class Basis(NamedTuple):
    directions: Array
    steps: Array


def empty_basis(be: Backend, slots: int, like: Array) -> Basis:
    return Basis(be.zeros((slots, *like.shape), like), be.zeros((slots, *like.shape), like))


def extend(
    be: Backend, basis: Basis, slot: Array, direction: Array, step: Array, noise: Array = 0, passes: int = 1
) -> tuple[Basis, Array, Array]:
    """Orthonormalise against the slots before `slot` and store there. Returns the stored pair too.

    A direction that is left no longer than `noise`, or is not finite, is stored as zero.
    """
    xp = be.xp
    before = xp.linalg.vector_norm(direction, axis=1, keepdims=True)
    for _ in range(passes):
        overlap = be.project(basis.directions, direction, slot)
        direction = direction - be.combine(basis.directions, overlap)
        step = step - be.combine(basis.steps, overlap)
    length = xp.linalg.vector_norm(direction, axis=1, keepdims=True)
    usable = length > noise + 16 * epsilon(be, direction) * before
    direction, step = xp.where(usable, direction / length, 0), xp.where(usable, step / length, 0)
    return (
        Basis(be.store(basis.directions, slot, direction), be.store(basis.steps, slot, step)),
        direction,
        step,
    )
