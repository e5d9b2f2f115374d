"""Following a root along a family of equations, from a member whose root is known.

P. Deuflhard, Newton Methods for Nonlinear Problems (Springer, 2004), section 5.1: classical continuation.
The whole way is tried first, so an easy problem costs one Newton solve.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.criteria import epsilon
from silva_bench.solvers.driver import column
from silva_bench.solvers.root_newton import Iterate, Newton
from silva_bench.solvers.roots import Root, entry_sizes, largest
from silva_bench.solvers.status import CONVERGED, MAX_ITER, NON_FINITE, STALLED, Outcome

MAX_ATTEMPTS = 400
"""Closing in on a sharp bend and leaving it takes about three attempts for each bit of its width."""
SEGMENT_POINTS = 12
"""Points at which a move is searched for a fold. The reversed stretch of a cubic is over half of a jump."""
SEGMENT_SLACK = 1e-3
"""The share of the first residual by which a later one may rise from rounding and inexact solves."""

Attempt = Callable[[Array, Array, Array, Array], tuple[Iterate, Array]]
"""`attempt(reached, target, x, rows)`: Newton's result at `target` from the root `x` at `reached`, and
whether it lies on the same branch."""


class Found(NamedTuple):
    x: Array
    residual: Array
    status: Array
    iterations: Array

    @staticmethod
    def nothing(be: Backend, start: Array) -> "Found":
        count = be.control.zeros(len(start), dtype="int32")
        return Found(start, be.xp.zeros_like(start), count + STALLED, count)

    @property
    def converged(self) -> Array:
        return self.status == CONVERGED

    def outcome(self, be: Backend) -> Outcome:
        return Outcome(self.status, largest(be, self.residual), self.iterations)


def stand_in(be: Backend, lost: Array, values: Array) -> Array:
    """`values` with a sound row in place of each `lost` one, cut from the graph.

    A lost row may have infinite slopes, and zero times those would spoil the gradients that all rows share.
    """
    return be.select(lost, be.xp.broadcast_to(be.stop_gradient(values)[lost.argmin()], values.shape), values)


class _Path(NamedTuple):
    found: Found
    reached: Array
    increment: Array
    running: Array
    attempts: Array


def follow_root(be: Backend, attempt: Attempt, residual: Map, start: Array, rows: Array) -> Found:
    """Carry the `rows` of `start` from parameter 0 to 1, where the equations are `residual`."""
    control, eps = be.control, epsilon(be, start)

    def advance(path: _Path) -> _Path:
        found, running = path.found, path.running
        target = control.where(running, control.minimum(path.reached + path.increment, 1), 1)
        end, same_branch = attempt(path.reached, target, found.x, running)
        accepted = running & (end.status == CONVERGED) & same_branch
        reached = control.where(accepted, target, path.reached)
        increment = (target - path.reached) * control.where(accepted, 2, 0.25).astype(target.dtype)
        # No shorter move cures a spent budget, or a residual that is not finite where the move starts.
        hopeless = (end.status == MAX_ITER) | (end.status == NON_FINITE)
        stuck = (increment < eps**0.5 / 64 * (reached + eps)) | (path.attempts >= MAX_ATTEMPTS)
        status = control.where(reached == 1, CONVERGED, control.where(hopeless, end.status, STALLED))
        kept = accepted | (running & hopeless)
        found = Found(
            be.select(kept, end.x, found.x),
            be.select(kept, end.residual, found.residual),
            control.where(running, status, found.status).astype("int32"),
            found.iterations + end.iterations,
        )
        return _Path(found, reached, increment, running & (status == STALLED) & ~stuck, path.attempts + 1)

    zero = control.zeros_like(largest(be, start))
    first = _Path(Found.nothing(be, start), zero, zero + 1, rows, control.asarray(0, dtype="int32"))
    found = be.while_loop(lambda path: path.running.any(), advance, first).found
    failed = rows & ~found.converged
    return found._replace(residual=be.cond(failed.any(), lambda: residual(found.x), lambda: found.residual))


def crosses_fold(be: Backend, correction: Map, start: Array, root: Array, rows: Array) -> Array:
    """Which of `rows` have a Newton `correction` that fails to fall steadily from `start` to past `root`.

    Between two branches it rises. At a false root, where the residual has only rounded to zero, it stays.
    """
    xp, control = be.xp, be.control
    move, sizes = root - start, entry_sizes(be, root, start)
    rows = rows & (largest(be, move / sizes) > 8 * epsilon(be, root) ** 0.5)

    def search() -> Array:
        # The cube lets the entries that move most decide, however many others there are.
        weights = (move / sizes) ** 3 / sizes

        def visit(seen: tuple[Array, ...]) -> tuple[Array, ...]:
            index, slack, _, before, rose = seen
            point = start + move * column(be, index / SEGMENT_POINTS, move)
            height = be.to_control(xp.sum(weights * correction(point), axis=1))
            slack = control.where(index == 0, SEGMENT_SLACK * abs(height), slack)
            return index + 1, slack, before, height, rose | ((index > 0) & (height > before + slack))

        zero = control.zeros_like(largest(be, move))
        *_, at_root, beyond, rose = be.repeat(SEGMENT_POINTS + 2, visit, (zero, zero, zero, zero, zero > 0))
        return rows & (rose | (beyond >= at_root))

    return be.cond(rows.any(), search, lambda: rows)


def find_root(newton: Newton, root: Root, start: Array, rows: Array) -> Found:
    """Any root, by the Newton homotopy `residual(x) = (1 - s) residual(start)`."""
    be, initial = root.be, root.residual(start)

    def attempt(reached: Array, target: Array, x: Array, rows: Array) -> tuple[Iterate, Array]:
        offset = column(be, 1 - target, x) * initial

        def constant_terms(x: Array) -> Array:
            return abs(offset) + (root.constant_terms(x) if root.constant_terms else 0)

        shifted = replace(root, residual=lambda x: root.residual(x) - offset, constant_terms=constant_terms)
        return newton(shifted, x, rows), rows

    return follow_root(be, attempt, root.residual, start, rows)
