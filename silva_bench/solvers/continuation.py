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
LONG_MOVE = 0.2
"""Over this share of the way Newton may wander. A shorter move is cheaper to shorten again."""
SEGMENT_POINTS = 12
"""Points at which a move is searched for a fold. The reversed stretch of a cubic is over half of a jump."""
SEGMENT_SLACK = 1e-3
"""The share of its largest value by which a correction may rise from rounding and inexact solves."""
WATCHED_SHARE = 0.1
"""Entries that move less than this share of the one that moves most only follow the others."""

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
    found = be.while_loop(lambda path: be.any_row(path.running), advance, first).found
    failed = rows & ~found.converged
    return found._replace(
        residual=be.cond(be.any_row(failed), lambda: residual(found.x), lambda: found.residual)
    )


def inspect_move(be: Backend, correction: Map, start: Array, root: Array, rows: Array) -> tuple[Array, Array]:
    """Follow the Newton `correction` from `start` to just past `root`: along one branch it falls steadily.

    Returns the `rows` in which it rises and falls again, as it does between two branches, and those in which
    it does not fall past the root, as where the residual has only rounded to zero.
    """
    xp, move = be.xp, root - start
    share = abs(move) / entry_sizes(be, root, start)
    most = largest(be, share)
    rows = rows & (most > 8 * epsilon(be, root) ** 0.5)

    def search() -> tuple[Array, Array]:
        watched = share >= column(be, WATCHED_SHARE * most, root)

        def visit(seen: tuple[Array, ...]) -> tuple[Array, ...]:
            index, point, peak, rise, _, before = seen
            height = xp.sign(move) * correction(point)
            rise = xp.where((height - before > rise) & (index > 0), height - before, rise)
            peak = xp.where(abs(height) > peak, abs(height), peak)
            return index + 1, start + move * ((index + 1) / SEGMENT_POINTS), peak, rise, before, height

        zero = xp.zeros_like(move)
        *_, peak, rise, at_root, beyond = be.repeat(
            SEGMENT_POINTS + 2, visit, (zero[0, 0], start, *[zero] * 4)
        )
        level = beyond >= at_root
        rises = (rise > SEGMENT_SLACK * peak) & ~level
        rising, flat = be.along_rows(maxima=[watched & rises, watched & level])
        return rows & rising, rows & flat

    return be.cond(be.any_row(rows), search, lambda: (rows, rows))


def find_root(newton: Newton, root: Root, start: Array, rows: Array) -> Found:
    """Any root, by the Newton homotopy `residual(x) = (1 - s) residual(start)`."""
    be, initial = root.be, root.residual(start)

    def attempt(reached: Array, target: Array, x: Array, rows: Array) -> tuple[Iterate, Array]:
        offset = column(be, 1 - target, x) * initial

        def constant_terms(x: Array) -> Array:
            return abs(offset) + (root.constant_terms(x) if root.constant_terms else 0)

        shifted = replace(root, residual=lambda x: root.residual(x) - offset, constant_terms=constant_terms)
        end = newton(shifted, x, rows, patient=target - reached > LONG_MOVE)

        def correction(x: Array) -> Array:
            return newton.solver.solve(be, root.residual, end.factors, shifted.residual(x))

        return end, ~inspect_move(be, correction, x, end.x, end.strayed & (end.status == CONVERGED))[1]

    return follow_root(be, attempt, root.residual, start, rows)
