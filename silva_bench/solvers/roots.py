"""When a root of general equations counts as found."""

from dataclasses import dataclass

import numpy as np

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.criteria import ROUNDING_FLOOR, STALLED_FLOOR, epsilon, probe_vector
from silva_bench.solvers.driver import ResidualStatistics


@dataclass(frozen=True)
class Root:
    """`residual(x) = 0` for equations in unknown units, each held to the size of its own terms.

    That size is measured by nudging `x`.
    """

    be: Backend
    residual: Map
    start: Array
    tol: float
    scale = np.inf
    """Each equation is sized by itself, so the residual need not fall from a peak."""
    plain: int = 0
    """This many leading equations are `x - g(x)` and are held to `x`: stricter when they are stiff."""
    fixed_terms: Map | None = None
    """The size of the terms that do not move with `x`."""
    earlier_size: Array = None
    """The largest unknown of earlier steps: constants in an equation keep their rounding as `x` decays."""
    doubled: Map | None = None
    """The residual on the rows of two points together, where one call is cheaper than two."""

    def _at_both(self, x: Array, other: Array) -> tuple[Array, Array]:
        if self.doubled is None:
            return self.residual(x), self.residual(other)
        both = self.doubled(self.be.xp.concat([x, other]))
        return both[: len(x)], both[len(x) :]

    def evaluate(self, x: Array) -> tuple[Array, ResidualStatistics]:
        be, xp, eps = self.be, self.be.xp, epsilon(self.be, x)
        nudge, magnitude, factors = eps**0.5, abs(x), probe_vector(be, x)
        largest = xp.max(magnitude, axis=1, keepdims=True)
        # As for a fixed point, a state below the rounding of its start is zero.
        largest = xp.maximum(largest, eps * xp.max(abs(self.start), axis=1, keepdims=True))
        # An unknown that is zero picks up rounding from the others, so it borrows a size from them.
        tol, borrowed = max(self.tol, ROUNDING_FLOOR * eps), nudge * largest
        size = xp.where(magnitude > tol * borrowed, magnitude, borrowed)
        # Never across zero, where a square root or logarithm ends.
        change = xp.where(2 * nudge * size < magnitude, factors, xp.copysign(factors, x))
        residual, nudged = self._at_both(x, x + nudge * size * change)
        terms = abs(nudged - residual) / nudge
        terms = xp.where(xp.isfinite(terms), terms, 0)
        if self.fixed_terms is not None:
            terms = terms + self.fixed_terms(x)

        plain = be.constant(np.arange(x.shape[1]) < self.plain, x)
        allowed = tol * (plain * size + (1 - plain) * terms) + xp.finfo(x.dtype).smallest_normal
        # Stiff terms round coarsely, but a residual within their rounding can still hide a large error in a
        # slow direction. So beyond a small factor it only counts once further steps stop lowering it.
        allowed = allowed + xp.minimum(ROUNDING_FLOOR * eps * terms, ROUNDING_FLOOR * allowed)
        error = abs(residual)
        error_ratio = xp.max(error / allowed, axis=1)

        def at_floor() -> Array:
            # One nudge can cancel within an equation, so the floor goes by the largest equation of each kind.
            floor = sum(kind * xp.max(kind * terms, axis=1, keepdims=True) for kind in (plain, 1 - plain))
            if self.earlier_size is not None:
                floor = floor * xp.where(self.earlier_size > largest, self.earlier_size / largest, 1)
            return be.to_control(xp.all(error <= allowed + STALLED_FLOOR * eps * floor, axis=1))

        norm = be.to_control(xp.max(error, axis=1))
        return residual, ResidualStatistics(
            norm, be.to_control(error_ratio), be.control.zeros_like(norm), at_floor
        )
