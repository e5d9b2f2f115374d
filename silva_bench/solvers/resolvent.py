"""The linear fixed points `x = rhs + J x` that the derivatives of an equilibrium need."""

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.criteria import (
    ENTRY_ERROR,
    ENTRY_FLOOR,
    LEAST_CONDITION,
    ROUNDING_FLOOR,
    probe_vector,
)
from silva_bench.solvers.driver import Method, State, column
from silva_bench.solvers.options import Options
from silva_bench.solvers.rows import Rows, detect_coupling
from silva_bench.solvers.stopping import Candidate, CloserLook, FixedPoint

LARGEST_AMPLIFICATION = 1000
"""An entry with no right-hand side of its own is held as if its value were this many times one."""


class Resolvent(FixedPoint):
    """Solved from zero, to `tol |rhs|`. That is a backward error, so no condition has to be estimated."""

    has_one_root = True

    def __init__(self, be: Backend, product: Map, rhs: Array, options: Options) -> None:
        self.product, self.rhs = product, rhs
        super().__init__(be, lambda x: rhs + product(x), be.xp.zeros_like(rhs), rhs, options)

    def _coupling(self, image: Array) -> Rows:
        # Not at `rhs`, most of whose rows may be zero.
        elsewhere = self.start + probe_vector(self.be, image)
        return detect_coupling(self.be, self.product, self.start, self.start, elsewhere)

    def allowed(self, size: Array) -> Array:
        return self.be.control.maximum(ROUNDING_FLOOR * self.eps * size, self.tol * self.first_norm)

    def _is_near(self, point: Candidate, passable: Array) -> Array:
        return point.small

    def _examine(self, point: Candidate, earlier: State, method: Method) -> CloserLook:
        be, xp, (x, residual, norm, _, small, stalled) = self.be, self.be.xp, point
        never = small & False

        def by_entry() -> CloserLook:
            terms = self.entries.terms(x, residual, earlier.spent)
            source = abs(self.rhs) + abs(x) / LARGEST_AMPLIFICATION
            allowed = ENTRY_ERROR / LEAST_CONDITION * self.tol * source
            # Where plain iteration diverges, J x may be far larger than x, and so may its rounding.
            expansive = terms.total + column(be, stalled, x) * terms.response
            entry_ratio, floor_ratio = self.entries.worst(
                (residual, xp.maximum(allowed, ENTRY_FLOOR * self.eps * terms.total)),
                (residual, xp.maximum(allowed, self.stalled_floor * expansive)),
            )
            if self.by_entry:
                return CloserLook(entry_ratio, floor_ratio <= 1, earlier.condition, never)
            return CloserLook(0 * norm, small | (floor_ratio <= 1), earlier.condition, never)

        if self.by_entry:
            return by_entry()
        return be.cond(
            be.any_row(stalled & ~small),
            by_entry,
            lambda: CloserLook(0 * norm, small, earlier.condition, never),
        )
