"""When a residual counts as zero. Every rule is relative, so it holds at any scale."""

import functools

import numpy as np

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.driver import ResidualStatistics, State

ROUNDING_FLOOR = 8
"""In units of eps: no tolerance is tighter."""
STALLED_FLOOR = 64
"""In units of eps: what is accepted once the residual has stopped falling."""
ENTRY_FLOOR = 16
"""The rounding floor of one entry, in eps times its terms: twice a norm's, since the worst must meet it."""
ENTRY_ERROR = 100
"""Under the default tolerance, the largest error of an entry, in tolerances times that entry."""
LEAST_CONDITION = 10
"""An error is taken to be at least this many residuals, since a slow mode can hide behind faster ones."""
NEGLIGIBLE = 1e-25
"""An entry below this share of its row's largest is zero. Else a diffusion would be followed to underflow."""


def epsilon(be: Backend, like: Array) -> float:
    return float(be.xp.finfo(like.dtype).eps)


def tolerance(be: Backend, tol: float | Array | None, like: Array) -> float:
    """The requested tolerance, or the dtype's default."""
    return tol if tol is not None else 1e-10 if epsilon(be, like) < 1e-10 else 1e-6


@functools.lru_cache(maxsize=16)
def irregular(width: int) -> np.ndarray:
    generator = np.random.default_rng(0)
    return generator.choice([-1, 1], width) * generator.uniform(0.5, 1.5, width)


def probe_vector(be: Backend, like: Array) -> Array:
    """Fixed, irregular factors of either sign and size near 1, one per column: a probe that needs no seed."""
    return be.constant(irregular(like.shape[-1]), like)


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

    def __call__(self, rows: Array) -> Array:
        return self.be.to_control(self.be.xp.linalg.vector_norm(rows * self.inverse_unit, axis=1)) * self.unit


class Linear:
    """`product(x) = rhs` for an operator of any norm, to `tol |rhs|`.

    Under the default tolerance, None, the solve then goes on while that helps equations with small terms.
    """

    def __init__(self, be: Backend, product: Map, rhs: Array, tol: float | Array | None) -> None:
        self.by_entry, tol = tol is None, tolerance(be, tol, rhs)
        self.be, self.product, self.rhs, self.eps = be, product, rhs, epsilon(be, rhs)
        self.norm = ScaledNorm(be, rhs)
        self.scale = self.norm(rhs)
        self.allowed = be.control.maximum(tol, ROUNDING_FLOOR * self.eps) * self.scale

    def residual(self, x: Array) -> Array:
        return self.rhs - self.product(x)

    def evaluate(self, x: Array) -> tuple[Array, ResidualStatistics]:
        residual = self.residual(x)
        norm = self.norm(residual)
        if self.by_entry:
            return self._by_entry(x, residual, norm)
        unmet = (norm > self.allowed).any()
        terms = self.be.cond(
            unmet, lambda: self.norm(self.product(x * probe_vector(self.be, x))), lambda: 0 * norm
        )
        return residual, self.statistics(norm, self.eps * (terms + self.scale))

    def _by_entry(self, x: Array, residual: Array, norm: Array) -> tuple[Array, ResidualStatistics]:
        be, xp, control = self.be, self.be.xp, self.be.control
        response = self.product(x * probe_vector(be, x))
        whole = self.statistics(norm, self.eps * (self.norm(response) + self.scale))
        terms = abs(response) + abs(self.rhs)
        terms = terms + NEGLIGIBLE * xp.max(terms, axis=1, keepdims=True) + xp.finfo(x.dtype).smallest_normal
        allowed = ENTRY_ERROR / LEAST_CONDITION * tolerance(be, None, x)
        entry_ratio = be.to_control(xp.max(abs(residual) / terms, axis=1)) / allowed

        def look_closer(earlier: State) -> ResidualStatistics:
            just_met = earlier.norm > control.maximum(self.allowed, STALLED_FLOOR * whole.rounding)
            refine = (entry_ratio > 1) & earlier.active & (just_met | (entry_ratio < earlier.error_ratio / 2))
            return whole._replace(
                error_ratio=control.where(
                    refine, control.maximum(whole.error_ratio, entry_ratio), whole.error_ratio
                ),
                at_floor=lambda: whole.at_floor() & ~refine,
            )

        # The rounding of the large equations is no part of what is left to solve.
        unsolved = xp.where(abs(residual) > ROUNDING_FLOOR * self.eps * terms, residual, 0)
        only_small_left = (entry_ratio > 1) & ((whole.error_ratio <= 1) | whole.at_floor())
        return be.select(only_small_left, unsolved, residual), whole._replace(look_closer=look_closer)

    def statistics(self, norm: Array, rounding: Array) -> ResidualStatistics:
        return ResidualStatistics(
            norm, ratio(self.be, norm, self.allowed), rounding, lambda: norm <= STALLED_FLOOR * rounding
        )
