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
    NEGLIGIBLE,
    ROUNDING_FLOOR,
    STALLED_FLOOR,
    ScaledNorm,
    epsilon,
    ratio,
    tolerance,
)
from silva_bench.solvers.driver import Method, ResidualStatistics, State, begin, column
from silva_bench.solvers.estimates import RESOLVED, entry_terms, is_flat, rounding_noise, secant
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


class CloserLook(NamedTuple):
    error_ratio: Array
    at_floor: Array
    condition: Array
    drifting: Array


class FixedPoint:
    """`x = f(x)`, to `tol |x|`. `image` is `f(start)`."""

    has_one_root = False
    accelerated = False
    """Whether the points come from a method other than plain iteration."""
    probes_wait = 0
    """Iterations for which a row whose norm passes goes on with the others, if theirs does not."""

    def __init__(self, be: Backend, f: Map, start: Array, image: Array, options: Options) -> None:
        self.be, self.f, self.eps = be, f, epsilon(be, start)
        self.start, self.first_residual = start, image - start
        self.rounding_unit, self.by_entry = options.rounding_unit, options.tol is None
        self.tol = tolerance(be, options.tol, start)
        self.stalled_floor = max(STALLED_FLOOR * self.eps, RESOLVED * self.rounding_unit)
        # Beyond this the residual test is met over a range so wide that a map with no root meets it too.
        self.largest_condition = min(max(self.tol, self.eps), tolerance(be, None, start)) ** (-2 / 3)
        self.norm = ScaledNorm(be, abs(start) + abs(image))
        # The other methods treat each row by itself, whatever the stopping rule does.
        joins_rows = options.solver in ("auto", "picard") and len(start) > 1
        self.rows = detect_coupling(be, f, start, image, self._elsewhere(image)) if joins_rows else Rows(be)
        self.scale, self.first_norm = self.size(start), self.size(self.first_residual)

    def _elsewhere(self, image: Array) -> Array:
        """Another point at which `f` is defined."""
        return image

    def size(self, x: Array) -> Array:
        """The norm of each row or, if rows are coupled, of all together."""
        return self.rows.norm(self.norm(x))

    def residual(self, x: Array) -> Array:
        return self.f(x) - x

    def relaxed(self, damping: float) -> Map:
        return self.f if damping == 1 else lambda x: x + damping * self.residual(x)

    def allowed(self, size: Array) -> Array:
        # A state below the rounding of its start is zero; without this a root at zero is never reached.
        relative = max(self.tol, ROUNDING_FLOOR * self.eps)
        return self.be.control.maximum(relative * size, self.tol * self.eps * self.scale)

    def is_small(self, norm: Array, size: Array) -> Array:
        """Whether the residual's norm passes, if need be at the rounding floor."""
        return norm <= self.be.control.maximum(self.allowed(size), self.stalled_floor * size)

    def terms(self, x: Array, residual: Array, turn: Array) -> Array:
        """The size of each entry's terms, never zero."""
        return entry_terms(self.be, self.f, x, x + residual, turn, self.rounding_unit) + self._least_terms(x)

    def _least_terms(self, x: Array) -> Array:
        """Those whose rounding is what counts as zero."""
        xp = self.be.xp
        zero = NEGLIGIBLE * xp.max(abs(x), axis=1, keepdims=True) + xp.finfo(x.dtype).smallest_normal
        return zero / self.eps + self.tol / ENTRY_FLOOR * abs(self.start)

    def begin(self) -> State:
        """The state at the start, where only an exact root is accepted: one point cannot show a drift."""
        unmet = self.be.control.fmax(ratio(self.be, self.first_norm, self.allowed(self.scale)), 2)
        statistics = ResidualStatistics(
            self.first_norm, unmet * (self.first_norm != 0), self.eps * self.scale
        )
        return begin(self.be, self.start, self.first_residual, statistics, self.scale)

    def evaluate(self, x: Array) -> tuple[Array, ResidualStatistics]:
        residual = self.residual(x)
        norm, size = self.size(residual), self.size(x)
        whole = ResidualStatistics(norm, ratio(self.be, norm, self.allowed(size)), self.eps * size)
        return residual, whole._replace(look_closer=partial(self._look_closer, x, residual, whole))

    def _look_closer(
        self, x: Array, residual: Array, whole: ResidualStatistics, earlier: State
    ) -> ResidualStatistics:
        """The tests beyond the norm's cost evaluations, so only the rows that they can decide get them."""
        control, norm, size = self.be.control, whole.norm, whole.rounding / self.eps
        open_rows = ~(earlier.converged & (norm == earlier.norm))
        small = open_rows & ((whole.error_ratio <= 1) | ((earlier.idle > 0) & self.is_small(norm, size)))
        waiting = small & False
        if self.by_entry and self.probes_wait:
            waiting = small & (earlier.active & ~small).any() & (earlier.spent < self.probes_wait)
        open_rows, small = open_rows & ~waiting, small & ~waiting
        # Stalled above the floor, the terms may be constants that cancel. They must leave half of the digits.
        stalled = open_rows & (earlier.idle >= Method.floor_patience) & (norm <= self.eps**0.5 * size)
        stalled = stalled & (norm <= 2 * earlier.best_norm)
        point = Candidate(x, residual, norm, size, small, stalled)
        examined = open_rows & self._needs_examining(point)

        unexamined = CloserLook(
            2 * waiting.astype(norm.dtype), small & False, earlier.condition, small & False
        )
        found = self.be.cond(examined.any(), partial(self._examine, earlier, point), lambda: unexamined)
        look = CloserLook(*(control.where(examined, *pair) for pair in zip(found, unexamined, strict=True)))
        return whole._replace(
            error_ratio=control.maximum(look.error_ratio, control.where(open_rows, whole.error_ratio, 0)),
            at_floor=lambda: look.at_floor,
            condition=look.condition,
            drifting=look.drifting,
        )

    def _needs_examining(self, point: Candidate) -> Array:
        return point.stalled | self.is_small(point.norm / NEAR, point.size)

    def _examine(self, earlier: State, point: Candidate) -> CloserLook:
        be, xp, control = self.be, self.be.xp, self.be.control
        x, residual, norm, size, small, stalled = point
        scale = column(be, size + xp.finfo(x.dtype).smallest_normal / self.eps, x)
        if self.by_entry:
            probed = small | stalled
            terms = be.cond(probed.any(), lambda: self.terms(x, residual, earlier.spent), lambda: abs(x))
            scale = be.select(probed, terms, xp.broadcast_to(scale, x.shape))
        else:
            terms = abs(x) + self.eps * scale
        condition, unchanged, level = secant(self.rows, earlier, x, residual, scale)

        relative = ratio(be, norm, control.maximum(size, self.eps * self.scale))
        entry_ratio, aim, at_floor = 0 * norm, 0 * norm, small
        if self.by_entry:
            entry_ratio, aim, at_floor = self._entry_errors(point, scale, condition, relative)
        worst = control.maximum(relative, ENTRY_FLOOR * self.eps * entry_ratio * small)
        error = control.where(condition > FAST_CONDITION, condition * worst, 0)
        # A residual that stays the same, well above its rounding, is a drift at constant speed.
        steady = unchanged & (level > 2 * self.stalled_floor) & (relative > self.eps)
        drift_ratio = control.fmax(error / LARGEST_ERROR, 2 * steady.astype(norm.dtype))

        at_floor = small & at_floor
        unexplained = stalled & ~at_floor

        def within_noise() -> Array:
            noise = RESOLVED * rounding_noise(be, self.f, x, residual)
            return unexplained & self._at_floor(residual, noise, terms)

        at_floor = (at_floor & (drift_ratio <= 1)) | be.cond(
            unexplained.any(), within_noise, lambda: unexplained
        )
        drifting = small & (condition > self.largest_condition)
        return CloserLook(
            control.maximum(aim, drift_ratio), at_floor & (error <= LARGEST_ERROR), condition, drifting
        )

    def _entry_errors(
        self, point: Candidate, terms: Array, condition: Array, relative: Array
    ) -> tuple[Array, Array, Array]:
        """The worst entry's error ratio; a stricter one to aim for while steps help; and `_at_floor`."""
        be, control, x = self.be, self.be.control, point.x
        assumed = control.fmax(condition * (UNDERSTATEMENT if self.accelerated else 1), LEAST_CONDITION)
        allowed = column(be, ENTRY_ERROR * self.tol / assumed, x) * abs(x)
        # An entry inherits the error of its terms, however small its own residual happens to be.
        inherited = column(be, relative, x) * (terms - self._least_terms(x))
        residual = be.xp.maximum(abs(point.residual), inherited)
        entry_ratio = self._entry_ratio(residual, allowed, terms)
        # A large condition makes a large error even of the floor.
        depth = column(be, control.clip(condition / FAST_CONDITION, 1, DEEPEST), x)
        aim = control.maximum(entry_ratio, self._entry_ratio(point.residual, allowed, terms / depth))
        return entry_ratio, aim, self._at_floor(residual, allowed, terms)

    def _at_floor(self, residual: Array, allowed: Array, terms: Array) -> Array:
        """Whether every entry passes, at the rounding that is accepted once the residual stops falling."""
        return (
            self._entry_ratio(residual, allowed, self.stalled_floor / (ENTRY_FLOOR * self.eps) * terms) <= 1
        )

    def _entry_ratio(self, residual: Array, allowed: Array, terms: Array) -> Array:
        """The worst entry's residual over what it is `allowed`, or over the rounding of its `terms`."""
        xp = self.be.xp
        allowed = xp.maximum(allowed, ENTRY_FLOOR * self.eps * terms)
        return self.rows.max(self.be.to_control(xp.max(abs(residual) / allowed, axis=1)))

    def refuse_plateaus(self, state: State, rows: Array) -> State:
        """One long step can end where the residual of a map with no root has rounded to zero."""
        be, rows = self.be, rows & state.converged & (state.iterations > 0)
        probe = partial(is_flat, be, self.residual, self.start, state, LARGEST_ERROR, self.largest_condition)
        flat = rows & be.cond(rows.any(), probe, lambda: rows)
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
