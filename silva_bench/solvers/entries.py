"""Each entry's residual beside that entry, and beside the rounding of the terms that it sums."""

from typing import NamedTuple

from silva_bench.backends import Array, Map
from silva_bench.solvers.criteria import ENTRY_FLOOR, LEAST_CONDITION, NEGLIGIBLE, epsilon, irregular
from silva_bench.solvers.driver import column
from silva_bench.solvers.estimates import for_each
from silva_bench.solvers.rows import Rows

PROBE_PAIRS = 3
"""One probe vector cancels in some entry of a wide state, so a check takes two, and the next two others."""
CANCELLATION = 16
"""Random probes can understate terms that cancel, so what they find beyond the entry counts this often."""
OUTLIER = 16
"""That allowance ends at this many typical entries: beside an outlier it would cost the others digits."""
OUTLIER_SHARE = 1 / 8
"""Past that, this share of the terms counts, which puts the entry's floor at twice their rounding."""


class Terms(NamedTuple):
    """One size for each entry."""

    summed: Array
    """About |J| |x| + |x|, and at most the row's largest entry."""
    least: Array
    """Terms whose rounding is what counts as zero."""
    response: Array
    """About |J| |x| alone, however large."""

    @property
    def total(self) -> Array:
        return self.summed + self.least


class Entries:
    """For `x = f(x)`, solved from `start` to `tol`."""

    def __init__(self, rows: Rows, f: Map, start: Array, tol: float, rounding_unit: float) -> None:
        self.be, self.rows, self.f, self.eps = rows.be, rows, f, epsilon(rows.be, start)
        self.start, self.tol, self.step = start, tol, rounding_unit**0.5

    def terms(self, x: Array, residual: Array, turn: Array) -> Terms:
        """From two finite differences, which `turn` chooses."""
        be, xp, size, image = self.be, self.be.xp, abs(x), x + residual
        factors = 1 + self.step * irregular(2 * PROBE_PAIRS * x.shape[1]).reshape(PROBE_PAIRS, 2, -1)
        factors = be.constant(factors, x)[turn % PROBE_PAIRS]
        changes = for_each(be, lambda factor: abs(self.f(x * factor) - image), factors)
        response = xp.maximum(changes[0], changes[1]) / self.step
        beyond = xp.where(response > 2 * size, response - 2 * size, 0)
        roots, largest = be.along_rows(sums=[xp.sqrt(size)], maxima=[size])
        outlier = column(be, OUTLIER * (roots / x.shape[1]) ** 2, x)
        cancelling = xp.maximum(xp.minimum(CANCELLATION * beyond, outlier), OUTLIER_SHARE * beyond)
        # It is the error that must be negligible, so the residual's floor lies lower.
        negligible = NEGLIGIBLE / (ENTRY_FLOOR * LEAST_CONDITION) * largest
        zero = column(be, (negligible + xp.finfo(x.dtype).smallest_normal) / self.eps, x)
        least = zero + self.tol / ENTRY_FLOOR * abs(self.start)
        return Terms(xp.minimum(size + cancelling, column(be, largest, x)), least, response)

    def worst(self, *tests: tuple[Array, Array]) -> tuple[Array, ...]:
        """For each pair of a residual and what it is allowed, the largest ratio in each row."""
        return self.rows.reduce(maxima=[abs(residual) / allowed for residual, allowed in tests])
