"""When a linear system with an operator of any norm counts as solved."""

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.criteria import (
    ENTRY_ERROR,
    LEAST_CONDITION,
    NEGLIGIBLE,
    ROUNDING_FLOOR,
    STALLED_FLOOR,
    ScaledNorm,
    epsilon,
    probe_vector,
    ratio,
    tolerance,
)
from silva_bench.solvers.driver import Method, ResidualStatistics, State, begin, iterate
from silva_bench.solvers.status import Outcome


class Linear:
    """`product(x) = rhs`, to `tol |rhs|`.

    Under the default tolerance, None, the solve then goes on while that helps equations with small terms.
    """

    def __init__(self, be: Backend, product: Map, rhs: Array, tol: float | Array | None) -> None:
        self.by_entry, tol = tol is None, tolerance(be, tol, rhs)
        self.be, self.product, self.rhs, self.eps = be, product, rhs, epsilon(be, rhs)
        self.norm = ScaledNorm(be, rhs)
        self.scale = self.norm(rhs)
        self.allowed = be.control.maximum(tol, ROUNDING_FLOOR * self.eps) * self.scale

    def solve(self, method: Method, max_iter: int, guess: Array = None) -> tuple[Array, Outcome]:
        be = self.be
        x, residual = (
            (be.xp.zeros_like(self.rhs), self.rhs) if guess is None else (guess, self.residual(guess))
        )
        statistics = self._statistics(self.scale if guess is None else self.norm(residual), 0 * self.scale)
        return iterate(self, method, begin(be, x, residual, statistics, self.scale), max_iter)[0].answer

    def residual(self, x: Array) -> Array:
        return self.rhs - self.product(x)

    def evaluate(self, x: Array, earlier: State, method: Method) -> tuple[Array, ResidualStatistics]:
        be, residual = self.be, self.residual(x)
        if self.by_entry:
            return self._by_entry(x, residual, earlier)
        norm = self.norm(residual)
        terms = be.cond(
            be.any_row(norm > self.allowed), lambda: self.norm(self._response(x)), lambda: 0 * norm
        )
        return residual, self._statistics(norm, self.eps * (terms + self.scale))

    def _response(self, x: Array) -> Array:
        """About the size of the terms that the product sums."""
        return self.product(x * probe_vector(self.be, x))

    def _by_entry(self, x: Array, residual: Array, earlier: State) -> tuple[Array, ResidualStatistics]:
        be, xp, control, response = self.be, self.be.xp, self.be.control, self._response(x)
        norm, response_norm = self.norm.of_each(residual, response)
        whole = self._statistics(norm, self.eps * (response_norm + self.scale))
        terms = abs(response) + abs(self.rhs)
        terms = terms + NEGLIGIBLE * xp.max(terms, axis=1, keepdims=True) + xp.finfo(x.dtype).smallest_normal
        allowed = ENTRY_ERROR / LEAST_CONDITION * tolerance(be, None, x)
        entry_ratio = be.along_rows(maxima=[abs(residual) / terms])[0] / allowed

        just_met = earlier.norm > control.maximum(self.allowed, STALLED_FLOOR * whole.rounding)
        refine = (entry_ratio > 1) & earlier.active & (just_met | (entry_ratio < earlier.error_ratio / 2))
        # The rounding of the large equations is no part of what is left to solve.
        unsolved = xp.where(abs(residual) > ROUNDING_FLOOR * self.eps * terms, residual, 0)
        only_small_left = (entry_ratio > 1) & ((whole.error_ratio <= 1) | whole.at_floor)
        return be.select(only_small_left, unsolved, residual), whole._replace(
            error_ratio=control.where(
                refine, control.maximum(whole.error_ratio, entry_ratio), whole.error_ratio
            ),
            at_floor=whole.at_floor & ~refine,
        )

    def _statistics(self, norm: Array, rounding: Array) -> ResidualStatistics:
        error_ratio = ratio(self.be, norm, self.allowed)
        return ResidualStatistics(norm, error_ratio, rounding, norm <= STALLED_FLOOR * rounding)
