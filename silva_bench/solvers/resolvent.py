"""The linear fixed points `x = rhs + J x` that the derivatives of an equilibrium need."""

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.criteria import ENTRY_ERROR, LEAST_CONDITION, ROUNDING_FLOOR, probe_vector
from silva_bench.solvers.driver import State, column
from silva_bench.solvers.options import Options
from silva_bench.solvers.stopping import Candidate, CloserLook, FixedPoint

LARGEST_AMPLIFICATION = 1000
"""An entry with no right-hand side of its own is held as if its value were this many times one."""


class Resolvent(FixedPoint):
    """Solved from zero, to `tol |rhs|`. That is a backward error, so no condition has to be estimated."""

    has_one_root = True

    def __init__(self, be: Backend, product: Map, rhs: Array, options: Options) -> None:
        self.product, self.rhs = product, rhs
        super().__init__(be, lambda x: rhs + product(x), be.xp.zeros_like(rhs), rhs, options)

    def _elsewhere(self, image: Array) -> Array:
        # Not `rhs`, most of whose rows may be zero.
        return column(self.be, self.norm.unit, image) * probe_vector(self.be, image)

    def allowed(self, size: Array) -> Array:
        return self.be.control.maximum(ROUNDING_FLOOR * self.eps * size, self.tol * self.first_norm)

    def _needs_examining(self, point: Candidate) -> Array:
        return point.small

    def _examine(self, earlier: State, point: Candidate) -> CloserLook:
        entry_ratio, at_floor = 0 * point.norm, point.small
        if self.by_entry:
            source = abs(self.rhs) + abs(point.x) / LARGEST_AMPLIFICATION
            allowed = ENTRY_ERROR / LEAST_CONDITION * self.tol * source
            terms = self.terms(point.x, point.residual, earlier.spent)
            entry_ratio = self._entry_ratio(point.residual, allowed, terms)
            at_floor = self._at_floor(point.residual, allowed, terms)
        return CloserLook(entry_ratio, at_floor, earlier.condition, at_floor & False)
