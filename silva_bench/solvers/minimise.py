"""Descent to near a local minimum, which Newton's method for a root cannot tell from a maximum or a saddle.

J. Nocedal and S. J. Wright, Numerical Optimization (Springer, 2006), section 3.4: Newton with the Hessian's
eigenvalues made positive, and backtracking. Where the gradient vanishes it follows negative curvature.
"""

from typing import NamedTuple

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.criteria import epsilon
from silva_bench.solvers.dense import jacobians
from silva_bench.solvers.driver import column

CURVATURE_NOISE = 64
"""In units of eps: eigenvalues below this share of the largest have no reliable sign."""
SUFFICIENT_DECREASE = 0.1
"""The share of the predicted fall that a step must achieve."""


class _Descent(NamedTuple):
    x: Array
    energy: Array
    running: Array
    iterations: Array


def curvatures(be: Backend, hessians: Array) -> tuple[Array, Array, Array]:
    """Eigenvalues in rising order, their directions in columns, and their noise, in any units."""
    xp = be.xp
    hessians = xp.where(xp.isfinite(hessians), hessians, 0)
    diagonal = abs(xp.linalg.diagonal(hessians))
    scale = xp.where(diagonal > 0, diagonal, 1) ** -0.5
    values, vectors = be.per_matrix(xp.linalg.eigh, hessians * scale[:, None] * scale[:, :, None])
    noise = (
        CURVATURE_NOISE * epsilon(be, values) * xp.clip(xp.max(abs(values), axis=1, keepdims=True), min=1.0)
    )
    return values, vectors * scale[:, :, None], noise


def descend(be: Backend, energy: Map, gradient: Map, start: Array, max_iter: int) -> tuple[Array, Array]:
    """Lower an `energy` that is not negative until rounding hides its fall. Also returns the iterations."""
    xp, control, eps = be.xp, be.control, epsilon(be, start)

    def step(at: _Descent) -> _Descent:
        values, vectors, noise = curvatures(be, jacobians(be, gradient, at.x))
        slopes = (gradient(at.x)[:, None] @ vectors)[:, 0]
        moves = -slopes / xp.maximum(abs(values), noise)
        fall = be.to_control(-xp.sum(slopes * moves, axis=1) / 2)
        level = ~(fall > eps**0.5 * at.energy)
        escapes = level & be.to_control(values[:, 0] < -noise[:, 0])
        # As far as the quadratic model takes to reach zero.
        escape = xp.sqrt(2 * column(be, at.energy, at.x) / abs(values[:, :1])) * vectors[:, :, 0]
        direction = be.select(escapes, escape, (vectors @ moves[:, :, None])[:, :, 0])
        running = at.running & (escapes | ~level)

        def shorten(search: tuple[Array, ...]) -> tuple[Array, ...]:
            length, _, searching = search
            length = control.where(searching, length / 2, length)
            value = be.to_control(energy(at.x + column(be, length, at.x) * direction))
            predicted = control.where(escapes, length**2 * at.energy, length * fall)
            enough = value < at.energy - SUFFICIENT_DECREASE * predicted
            return length, value, searching & ~enough & (length > eps)

        first = control.full_like(at.energy, 2), at.energy, running
        length, value, _ = be.while_loop(lambda search: be.any_row(search[2]), shorten, first)
        moved = running & (length > eps)
        x = be.select(moved, at.x + column(be, length, at.x) * direction, at.x)
        iterations = at.iterations + moved
        # A root's energy would fall for ever, and Newton's method for roots is the quicker way to it.
        running = moved & (iterations < max_iter) & (value > eps * initial)
        return _Descent(x, control.where(moved, value, at.energy), running, iterations)

    initial = be.to_control(energy(start))
    count = control.zeros(len(start), dtype="int32")
    end = be.while_loop(lambda at: be.any_row(at.running), step, _Descent(start, initial, initial > 0, count))
    return end.x, end.iterations
