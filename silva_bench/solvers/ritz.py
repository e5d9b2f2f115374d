"""The leftmost eigenvalue of an operator, from a few products.

Y. Saad, Numerical Methods for Large Eigenvalue Problems (SIAM, 2011), section 6.2: Arnoldi's method.
"""

from typing import NamedTuple

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.criteria import ScaledNorm, epsilon
from silva_bench.solvers.driver import column


class RitzPair(NamedTuple):
    """For each row. The value is complex, and the vector is the real part of one of unit length."""

    value: Array
    vector: Array
    residual: Array
    unseen: Array
    """What is left of the start under the polynomial that is 1 at zero and vanishes at the Ritz values.

    If those are all in the right half-plane, no mode with a negative eigenvalue has a larger share of it.
    """


def unit_rows(be: Backend, rows: Array) -> Array:
    """Of length 1, or zero."""
    return be.xp.nan_to_num(rows / column(be, ScaledNorm(be, rows)(rows), rows))


def leftmost_ritz_pair(be: Backend, operator: Map, start: Array, steps: int) -> RitzPair:
    """Once the Krylov space of `start` is exhausted, further steps add Ritz values of zero."""
    xp, steps = be.xp, min(steps, start.shape[1])

    def orthogonal(basis: Array, slot: Array, vector: Array) -> tuple[Array, Array]:
        before = xp.linalg.vector_norm(vector, axis=1, keepdims=True)
        for _ in range(2):
            vector = vector - be.combine(basis, be.project(basis, vector, slot))
        length = xp.linalg.vector_norm(vector, axis=1, keepdims=True)
        new = length > epsilon(be, start) ** 0.75 * before
        return xp.where(new, vector / length, 0), xp.where(new, length, 0)

    def extend(state: tuple[Array, ...]) -> tuple[Array, ...]:
        slot, basis, images, vector, log_lengths = state
        image = xp.nan_to_num(operator(vector), nan=0.0, posinf=0.0, neginf=0.0)
        basis, images = be.store(basis, slot, vector), be.store(images, slot, image)
        vector, length = orthogonal(basis, slot + 1, image)
        return slot + 1, basis, images, vector, log_lengths + xp.log(length[:, 0])

    empty = (be.zeros((steps, *start.shape), start) for _ in range(2))
    first = be.control.asarray(0, dtype="int32"), *empty, unit_rows(be, start), xp.zeros_like(start[:, 0])
    _, *spaces, _, log_lengths = be.repeat(steps, extend, first)
    basis, images = (xp.permute_dims(space, (1, 0, 2)) for space in spaces)
    projected = basis @ images.mT
    values, vectors = be.per_matrix(lambda matrices: tuple(xp.linalg.eig(matrices)), projected)
    leftmost = xp.argmin(xp.real(values), axis=1, keepdims=True)
    weights = xp.real(xp.take_along_axis(vectors, leftmost[:, None], axis=2)).mT
    residual = xp.linalg.vector_norm(weights @ images - weights @ projected.mT @ basis, axis=(1, 2))
    unseen = xp.where(log_lengths == -xp.inf, 0, xp.exp(log_lengths - xp.sum(xp.log(abs(values)), axis=1)))
    value = xp.take_along_axis(values, leftmost, axis=1)[:, 0]
    return RitzPair(value, (weights @ basis)[:, 0], residual, unseen)
