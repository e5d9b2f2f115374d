"""When a root of general equations counts as found: by the error in each entry, not by the residual alone."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.criteria import epsilon, irregular
from silva_bench.solvers.driver import column

TIGHTEST = 8
"""In units of eps: no tolerance is tighter."""
ROUNDING = 64
"""In units of eps: the residual that rounding can leave, relative to the terms of an equation."""
SMALL_ENTRY_SLACK = 100
"""In units of the tolerance: the error left to an entry near zero, once its equations are at rounding."""
LONGEST_DIFFERENCE = 1e-3
"""The relative finite-difference step at loose tolerances: short enough to stay in an equation's domain."""
LARGEST_NOISE = 0.01
"""Corrections above this share of the solution are not rounding noise, but a sign of a singular Jacobian."""


def largest_each(be: Backend, *arrays: Array) -> tuple[Array, ...]:
    """The largest magnitude in each row of some arrays of one shape, as control values."""
    return be.along_rows(maxima=[abs(array) for array in arrays])


def largest(be: Backend, rows: Array) -> Array:
    return largest_each(be, rows)[0]


class Accuracy(NamedTuple):
    """Control values. The ratio is in multiples of what is allowed."""

    error_ratio: Array
    at_floor: Array
    """Whether the point is to be accepted if the corrections have stopped shrinking."""


@dataclass(frozen=True)
class Root:
    """`residual(x) = 0` in each row, for equations and unknowns in any units."""

    be: Backend
    residual: Map
    tol: float
    typical: Array
    """The size that each unknown has had: constants in an equation keep their rounding as `x` decays."""
    constant_terms: Map | None = None
    """The size of the terms that do not move with `x`, where it is known."""

    def terms(self, x: Array, residual: Array, directions: int = 2) -> Array:
        """The size of each equation's terms at `x`, by finite differences from its `residual` there."""
        be, xp = self.be, self.be.xp
        step = min(max(self.tol, ROUNDING * epsilon(be, x)), LONGEST_DIFFERENCE)

        def measure(measured: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            point, other, terms = measured
            change = abs(self.residual(point) - residual)
            return other, other, xp.where((change > terms) & (change < xp.inf), change, terms)

        # One direction can cancel within an equation.
        shares = (be.constant(step * np.roll(irregular(x.shape[1]), shift), x) for shift in (0, 1))
        terms = (
            be.repeat(directions, measure, (*(x + x * share for share in shares), xp.zeros_like(x)))[2] / step
        )
        return terms if self.constant_terms is None else terms + self.constant_terms(x)

    def accuracy(self, x: Array, residual: Array, terms: Array, correction: Array, rate: Array) -> Accuracy:
        """Judge `x` by the next `correction` of an iteration that contracts at `rate`.

        Either each entry's error is small beside that entry, or each equation holds to rounding. The residual
        counts in the first case too, since an outdated Jacobian can make a correction too small.
        """
        be, xp, control, eps = self.be, self.be.xp, self.be.control, epsilon(self.be, x)
        tol, magnitude, error = max(self.tol, TIGHTEST * eps), abs(x), abs(correction)
        underflow = float(xp.finfo(x.dtype).smallest_normal) / eps
        size = xp.maximum(magnitude, self.typical)
        peak, extent = largest_each(be, x, size)
        peak = column(be, peak, x)
        # An entry whose root is zero would otherwise have to underflow.
        zero = eps**2 * peak + underflow
        relative, near_zero, residual_ratio, length = largest_each(
            be,
            error / (tol * magnitude + zero),
            error / (tol * xp.minimum(peak, SMALL_ENTRY_SLACK * size) + zero),
            residual / (ROUNDING * eps * terms + underflow),
            error,
        )
        within_tolerance = control.maximum(
            relative / control.maximum(1 - rate, 0.01), residual_ratio * min(1, ROUNDING * eps / tol)
        )
        error_ratio = control.minimum(within_tolerance, control.maximum(near_zero, residual_ratio))
        return Accuracy(error_ratio, (residual_ratio <= 1) & (length <= LARGEST_NOISE * extent + underflow))


def entry_sizes(be: Backend, x: Array, other: Array) -> Array:
    """Units for the entries of a move between two points. An entry near zero borrows from its row."""
    xp = be.xp
    size = xp.maximum(abs(x), abs(other))
    floor = epsilon(be, x) ** 0.5 * largest(be, size) + float(xp.finfo(x.dtype).smallest_normal)
    return size + column(be, floor, x)
