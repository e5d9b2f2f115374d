"""When a residual counts as zero. Every rule is relative, so it holds at any scale."""

import functools

import numpy as np

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.driver import ResidualStatistics, State, begin

ROUNDING_FLOOR = 8
"""In units of eps: no tolerance is tighter."""
STALLED_FLOOR = 64
"""In units of eps: what is accepted once the residual has stopped falling."""


def epsilon(be: Backend, like: Array) -> float:
    return float(be.xp.finfo(like.dtype).eps)


def tolerance(be: Backend, tol: float | None, like: Array) -> float:
    """The requested tolerance, or the dtype's default."""
    return tol if tol is not None else 1e-10 if epsilon(be, like) < 1e-10 else 1e-6


@functools.lru_cache(maxsize=16)
def _irregular(width: int) -> np.ndarray:
    generator = np.random.default_rng(0)
    return generator.choice([-1, 1], width) * generator.uniform(0.5, 1.5, width)


def probe_vector(be: Backend, like: Array) -> Array:
    """Fixed, irregular factors of either sign and size near 1, one per column: a probe that needs no seed."""
    return be.constant(_irregular(like.shape[-1]), like)


def ratio(be: Backend, residual: Array, allowed: Array) -> Array:
    """`residual / allowed` for control values, with 0 / 0 = 0."""
    return be.control.where(residual == 0, 0, residual / allowed)


class ScaledNorm:
    """Row norms in a unit taken from the start, so that squares neither overflow nor vanish."""

    def __init__(self, be: Backend, sample: Array) -> None:
        self.be = be
        largest = be.to_control(be.xp.max(abs(sample), axis=1))
        self.unit = be.control.where(largest > be.xp.finfo(sample.dtype).smallest_normal, largest, 1)
        self.inverse_unit = be.from_control(1 / self.unit[:, None], sample)

    def in_units(self, linear: Map, rows: Array) -> Array:
        """`linear(rows)`, for a map that has only the range of float32."""
        return linear(rows * self.inverse_unit) / self.inverse_unit

    def __call__(self, rows: Array) -> Array:
        return self.be.to_control(self.be.xp.linalg.vector_norm(rows * self.inverse_unit, axis=1)) * self.unit


class FixedPoint:
    """`x = f(x)`, to `tol |x|`; or, given `rhs`, the linear `x = f(x) = rhs + J x`, to `tol |rhs|`."""

    def __init__(
        self, be: Backend, f: Map, start: Array, first_residual: Array, tol: float | Array, linear: bool
    ) -> None:
        self.be, self.f, self.eps = be, f, epsilon(be, start)
        self.norm = ScaledNorm(be, abs(start) + abs(first_residual))
        self.scale = self.norm(start)
        self.relative = ROUNDING_FLOOR * self.eps if linear else max(tol, ROUNDING_FLOOR * self.eps)
        # A state below the rounding of its start is zero; without this a root at zero is never reached.
        self.absolute = tol * (self.norm(first_residual) if linear else self.eps * self.scale)

    def residual(self, x: Array) -> Array:
        return self.f(x) - x

    def relaxed(self, damping: float) -> Map:
        return self.f if damping == 1 else lambda x: x + damping * self.residual(x)

    def begin(self, x: Array, residual: Array) -> State:
        """The state at the start point."""
        return begin(self.be, x, residual, self.statistics(self.norm(residual), self.scale), self.scale)

    def evaluate(self, x: Array) -> tuple[Array, ResidualStatistics]:
        residual = self.residual(x)
        return residual, self.statistics(self.norm(residual), self.norm(x))

    def statistics(self, norm: Array, size: Array) -> ResidualStatistics:
        control = self.be.control
        error_ratio = ratio(self.be, norm, control.maximum(self.relative * size, self.absolute))

        def at_floor() -> Array:
            # A row that passes near zero is the difference of terms as large as its neighbours.
            neighbours = control.where(control.isfinite(size), size, 0).max()
            return norm <= control.minimum(STALLED_FLOOR * self.eps * neighbours, self.eps**0.5 * size)

        return ResidualStatistics(norm, error_ratio, self.eps * size, at_floor)


class Linear:
    """`product(x) = rhs` for an operator of any norm, to `tol |rhs|`."""

    def __init__(
        self, be: Backend, product: Map, rhs: Array, tol: float | Array, measures_floor: bool = True
    ) -> None:
        self.measures_floor = measures_floor
        self.be, self.product, self.rhs, self.eps = be, product, rhs, epsilon(be, rhs)
        self.norm = ScaledNorm(be, rhs)
        self.scale = self.norm(rhs)
        self.allowed = be.control.maximum(tol, ROUNDING_FLOOR * self.eps) * self.scale

    def residual(self, x: Array) -> Array:
        return self.rhs - self.product(x)

    def evaluate(self, x: Array) -> tuple[Array, ResidualStatistics]:
        residual = self.residual(x)
        norm = self.norm(residual)
        if not self.measures_floor:
            return residual, self.statistics(norm, 0 * norm)
        unmet = (norm > self.allowed).any()
        terms = self.be.cond(
            unmet, lambda: self.norm(self.product(x * probe_vector(self.be, x))), lambda: 0 * norm
        )
        return residual, self.statistics(norm, self.eps * (terms + self.scale))

    def statistics(self, norm: Array, rounding: Array) -> ResidualStatistics:
        return ResidualStatistics(
            norm, ratio(self.be, norm, self.allowed), rounding, lambda: norm <= STALLED_FLOOR * rounding
        )
