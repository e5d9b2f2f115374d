"""When a point counts as the fixed point.

Its residual is small, it has stopped drifting and, under the default tolerance, each entry's estimated error
is small beside that entry.
"""

from functools import partial
from typing import NamedTuple

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.criteria import (
    ENTRY_ERROR,
    ENTRY_FLOOR,
    LEAST_CONDITION,
    ROUNDING_FLOOR,
    STALLED_FLOOR,
    ScaledNorm,
    epsilon,
    ratio,
    tolerance,
)
from silva_bench.solvers.driver import Method, ResidualStatistics, State, begin, column
from silva_bench.solvers.entries import Entries
from silva_bench.solvers.estimates import RESOLVED, is_flat, rounding_noise, secant
from silva_bench.solvers.options import Options
from silva_bench.solvers.rows import Rows, detect_coupling
from silva_bench.solvers.status import DRIFTING, Outcome

NEAR = 30
"""The condition is tracked from this error ratio on, while the residual still changes above its rounding."""
FAST_CONDITION = 30
"""Up to this condition the steps plainly shrink geometrically."""
LARGEST_ERROR = 0.01
"""Above that condition, no tolerance excuses an estimated error beyond this share of the state."""
UNDERSTATEMENT = 8
"""Accelerated steps cancel the slow modes, so their secants understate the condition by up to about this."""
DEEPEST = 64
"""How far below an entry's floor steps may go on: its terms can be overstated by about this."""


class Candidate(NamedTuple):
    x: Array
    residual: Array
    norm: Array
    size: Array
    small: Array
    """The rows whose norm passes."""
    stalled: Array
    """Those that have stopped improving, not far above their rounding."""


class CloserLook(NamedTuple):
    error_ratio: Array
    at_floor: Array
    condition: Array
    drifting: Array


class FixedPoint:
    """`x = f(x)`, to `tol |x|`. `image` is `f(start)`."""

    has_one_root = False

    def __init__(self, be: Backend, f: Map, start: Array, image: Array, options: Options) -> None:
        self.be, self.f, self.eps, self.options = be, f, epsilon(be, start), options
        self.start, self.first_residual = start, image - start
        self.by_entry, self.tol = options.tol is None, tolerance(be, options.tol, start)
        self.stalled_floor = max(STALLED_FLOOR * self.eps, RESOLVED * options.rounding_unit)
        # Beyond this the residual test is met over a range so wide that a map with no root meets it too.
        self.largest_condition = min(max(self.tol, self.eps), tolerance(be, None, start)) ** (-2 / 3)
        # The other methods treat each row by itself, whatever the stopping rule does.
        joins_rows = options.solver in ("auto", "picard") and len(start) > 1
        self.rows = self._coupling(image) if joins_rows else Rows(be)
        self.norm = ScaledNorm(be, start, *self.rows.reduce(maxima=[abs(start) + abs(image)]))
        self.scale, self.first_norm = self.sizes(start, self.first_residual)
        self.entries = Entries(self.rows, f, start, self.tol, options.rounding_unit)

    def _coupling(self, image: Array) -> Rows:
        return detect_coupling(self.be, self.f, self.start, image, image)

    def sizes(self, *arrays: Array) -> list[Array]:
        """The norm of each row or, if rows are coupled, of all together."""
        squares = self.rows.reduce(squares=[array * self.norm.inverse_unit for array in arrays])
        return [self.be.control.sqrt(square) * self.norm.unit for square in squares]

    def residual(self, x: Array) -> Array:
        return self.f(x) - x

    def allowed(self, size: Array) -> Array:
        # A state below the rounding of its start is zero; without this a root at zero is never reached.
        relative = max(self.tol, ROUNDING_FLOOR * self.eps)
        return self.be.control.maximum(relative * size, self.tol * self.eps * self.scale)

    def passable(self, size: Array) -> Array:
        """The largest norm that passes, if need be at the rounding floor."""
        return self.be.control.maximum(self.allowed(size), self.stalled_floor * size)

    def begin(self) -> State:
        """The state at the start, where only an exact root is accepted: one point cannot show a drift."""
        unmet = self.be.control.fmax(ratio(self.be, self.first_norm, self.allowed(self.scale)), 2)
        statistics = ResidualStatistics(
            self.first_norm, unmet * (self.first_norm != 0), self.eps * self.scale
        )
        return begin(self.be, self.start, self.first_residual, statistics, self.scale)

    def evaluate(self, x: Array, earlier: State, method: Method) -> tuple[Array, ResidualStatistics]:
        """The tests beyond the norm's cost evaluations, so only the rows that they can decide get them."""
        be, control, residual = self.be, self.be.control, self.residual(x)
        norm, size = self.sizes(residual, x)
        error_ratio, passable = ratio(be, norm, self.allowed(size)), self.passable(size)
        open_rows = ~earlier.converged | (norm != earlier.norm)
        resting = earlier.idle >= control.minimum(method.floor_patience, 1)
        small = open_rows & ((error_ratio <= 1) | (resting & (norm <= passable)))
        if self.by_entry and self.options.probes_wait:
            others_go_on = be.any_row(earlier.active & ~small) & (earlier.spent < self.options.probes_wait)
            waiting = small & others_go_on & control.logical_not(method.accelerated)
            error_ratio = control.where(waiting, 2, error_ratio)
            examinable = open_rows & ~waiting
        else:
            examinable = open_rows
        # Stalled above the floor, the terms may be constants that cancel. They must leave half of the digits.
        stalled = (earlier.idle >= method.floor_patience) & (norm <= self.eps**0.5 * size)
        point = Candidate(x, residual, norm, size, examinable & small, examinable & stalled)
        examined = examinable & (point.stalled | self._is_near(point, passable))
        error_ratio, never = control.where(open_rows, error_ratio, 0), control.zeros_like(small)

        def examine() -> CloserLook:
            found = self._examine(point, earlier, method)
            return CloserLook(
                control.where(examined, control.maximum(found.error_ratio, error_ratio), error_ratio),
                examined & found.at_floor,
                control.where(examined, found.condition, earlier.condition),
                examined & found.drifting,
            )

        unexamined = CloserLook(error_ratio, never, earlier.condition, never)
        look = be.cond(be.any_row(examined), examine, lambda: unexamined)
        return residual, ResidualStatistics(norm, look.error_ratio, self.eps * size, *look[1:])

    def _is_near(self, point: Candidate, passable: Array) -> Array:
        return point.norm <= NEAR * passable

    def _examine(self, point: Candidate, earlier: State, method: Method) -> CloserLook:
        be, xp, control = self.be, self.be.xp, self.be.control
        x, residual, norm, size, small, stalled = point
        scale = column(be, size + xp.finfo(x.dtype).smallest_normal / self.eps, x)
        if self.by_entry:
            probed = small | stalled
            summed, least = be.cond(
                be.any_row(probed), lambda: self.entries.terms(x, residual, earlier.spent)[:2], lambda: (x, x)
            )
            whole = xp.broadcast_to(scale, x.shape)
            terms = scale = be.select(probed, summed + least, whole)
            summed = be.select(probed, summed, whole)
        else:
            terms = abs(x) + self.eps * scale
        condition, unchanged, level = secant(self.rows, earlier, x, residual, scale)

        worst = relative = ratio(be, norm, control.maximum(size, self.eps * self.scale))
        aim, at_floor = 0 * norm, small
        if self.by_entry:
            # An entry inherits the error of its terms, however small its own residual happens to be.
            error = xp.maximum(abs(residual), column(be, relative, x) * summed)
            entry_ratio, aim, floor_ratio = self._entry_ratios(point, error, terms, condition, method)
            worst = control.maximum(relative, ENTRY_FLOOR * self.eps * entry_ratio * small)
            aim, at_floor = control.maximum(aim, entry_ratio), small & (floor_ratio <= 1)
        error_ratio = control.where(condition > FAST_CONDITION, condition * worst / LARGEST_ERROR, 0)
        # A residual that stays the same, well above its rounding, is a drift at constant speed.
        steady = unchanged & (level > 2 * self.stalled_floor) & (relative > self.eps)
        unexplained = stalled & ~at_floor

        def within_noise() -> Array:
            noise = RESOLVED * rounding_noise(be, self.f, x, residual)
            return unexplained & (
                self.entries.worst((residual, xp.maximum(noise, self.stalled_floor * terms)))[0] <= 1
            )

        at_floor = (at_floor & ~steady) | be.cond(be.any_row(unexplained), within_noise, lambda: unexplained)
        return CloserLook(
            control.maximum(aim, control.fmax(error_ratio, 2 * steady.astype(norm.dtype))),
            at_floor & (error_ratio <= 1),
            condition,
            small & (condition > self.largest_condition),
        )

    def _entry_ratios(
        self, point: Candidate, error: Array, terms: Array, condition: Array, method: Method
    ) -> tuple[Array, ...]:
        """The worst entry's error ratio, a stricter one to aim for, and that for a stalled row."""
        be, xp, control, x = self.be, self.be.xp, self.be.control, point.x
        assumed = control.where(method.accelerated, UNDERSTATEMENT * condition, condition)
        allowed = column(be, ENTRY_ERROR * self.tol / control.fmax(assumed, LEAST_CONDITION), x) * abs(x)
        floor = ENTRY_FLOOR * self.eps * terms
        # A large condition makes a large error even of the floor.
        depth = column(be, control.clip(condition / FAST_CONDITION, 1, DEEPEST), x)
        return self.entries.worst(
            (error, xp.maximum(allowed, floor)),
            (point.residual, xp.maximum(allowed, floor / depth)),
            (error, xp.maximum(allowed, self.stalled_floor * terms)),
        )

    def refuse_plateaus(self, state: State, rows: Array) -> State:
        """One long step can end where the residual of a map with no root has rounded to zero."""
        be, rows = self.be, rows & state.converged & (state.iterations > 0)
        probe = partial(is_flat, be, self.residual, self.start, state, LARGEST_ERROR, self.largest_condition)
        flat = rows & be.cond(be.any_row(rows), probe, lambda: rows)
        return state._replace(status=be.control.where(flat, DRIFTING, state.status))

    def answer(self, state: State) -> tuple[Array, Outcome]:
        """A row that diverged goes back to its start, where it cannot spoil its neighbours' gradients."""
        be = self.be
        diverged = ~state.converged & ~(self.eps * state.norm <= self.scale + self.first_norm)
        if self.rows.coupled is False:
            norm = be.control.where(diverged, self.first_norm, state.norm)
        else:
            norm = self.norm(be.select(diverged, self.first_residual, state.residual))
        return be.select(diverged, self.start, state.x), Outcome(state.status, norm, state.iterations)
