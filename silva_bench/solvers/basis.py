"""Orthonormal residual directions, each with the step that causes it: the memory of Anderson and GMRES."""

from typing import NamedTuple

from silva_bench.backends import Array, Backend
from silva_bench.solvers.criteria import epsilon
from silva_bench.solvers.driver import column

DEPENDENT = 16
"""In units of eps: a direction that keeps less of its length than this lay in the basis already."""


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
    before = direction
    for _ in range(passes):
        overlap = be.project(basis.directions, direction, slot)
        direction = direction - be.combine(basis.directions, overlap)
        step = step - be.combine(basis.steps, overlap)
    length, earlier_length = map(be.control.sqrt, be.along_rows(squares=[direction, before]))
    usable = length > noise + DEPENDENT * epsilon(be, direction) * earlier_length
    direction, step = (
        be.select(usable, part / column(be, length, part), be.xp.zeros_like(part))
        for part in (direction, step)
    )
    return (
        Basis(be.store(basis.directions, slot, direction), be.store(basis.steps, slot, step)),
        direction,
        step,
    )
