"""Iterative refinement of a linear system with a fixed approximate inverse, judged by the true residual.

N. J. Higham, Accuracy and Stability of Numerical Algorithms (SIAM, 2002), chapter 12.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.criteria import epsilon, probe_vector, ratio
from silva_bench.solvers.dense import transposed_matrices
from silva_bench.solvers.roots import LARGEST_NOISE, ROUNDING, TIGHTEST, largest
from silva_bench.solvers.status import CONVERGED, NON_FINITE, STALLED, Outcome

DIRECT_BUDGET = 50
"""An exact factorisation needs one step. More are for rows that a function couples weakly."""
FIRST_RUN = 3
"""The fewest steps from which a rate can be read, once the first one's transient has passed."""
RUN_GROWTH = 4
"""A run of unchecked steps is at most this many times all before it, since early rates mislead."""


def next_run(be: Backend, needed: Array, spent: Array, limit: int) -> Array:
    """How many unchecked steps to take, if `needed` are left at the present rate. Later steps are slower."""
    control = be.control
    longest = control.minimum(FIRST_RUN + RUN_GROWTH * spent, limit - spent)
    return control.minimum(control.ceil(1.1 * needed), longest).astype("int32")


class _Refined(NamedTuple):
    x: Array
    residual: Array
    norm: Array
    unmet: Array
    run: Array
    spent: Array


def refine(
    be: Backend,
    product: Map,
    inverse: Map,
    rhs: Array,
    tol: float,
    first_run: Array,
    limit: int,
    inflow: Callable[[Array], Array] | None = None,
) -> tuple[Array, Outcome]:
    """Solve `rhs + product(x) = 0` to `tol |rhs|` in the largest entry, or to the rounding of its terms.

    Where rows feed each other, `inflow(x)` is as large as what each receives, and counts as part of `rhs`.
    """
    control, eps, norm = be.control, epsilon(be, rhs), partial(largest, be)
    scale = norm(rhs)

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        x = state[0] + inverse(state[1])
        return x, rhs + product(x)

    def size(x: Array) -> Array:
        return scale if inflow is None else scale + inflow(x)

    def advance(at: _Refined) -> _Refined:
        x, residual = be.repeat(at.run, step, (at.x, at.residual))
        left = norm(residual)
        error_ratio = ratio(be, left, max(tol, TIGHTEST * eps) * size(x))
        # A row that is not finite must not stop the others.
        open_rows = (error_ratio > 1) & control.isfinite(left)
        fall = control.log(control.where(at.norm > 0, at.norm, size(x)) / left) / at.run.astype(left.dtype)
        needed = control.where(open_rows & (fall > 0), control.log(error_ratio) / fall, 0)
        (needed,) = be.across_rows(maxima=[control.where(needed <= limit, needed, 0)])
        spent = at.spent + at.run
        return _Refined(x, residual, left, ~(error_ratio <= 1), next_run(be, needed, spent, limit), spent)

    run = control.asarray(first_run, dtype="int32")
    start = _Refined(be.xp.zeros_like(rhs), rhs, scale, scale != 0, run, 0 * run)
    end = be.while_loop(lambda at: at.run > 0, advance, start)

    def unsound() -> Array:
        probe = probe_vector(be, rhs)
        response = rhs + product(end.x * probe)
        rounding = eps * (norm(response) + size(end.x))
        # Terms that dwarf the right-hand side mean a singular matrix, or only stiff equations in other units.
        determined = norm(inverse(eps * abs(response) * probe)) < eps**0.5 * norm(end.x)
        regular = (rounding <= LARGEST_NOISE * size(end.x)) | determined
        return doubtful & ~((end.norm <= ROUNDING * rounding) & regular)

    # A residual of exactly zero may have been rounded to it.
    doubtful = end.unmet | ((end.norm == 0) & (scale != 0))
    failed = be.cond(be.any_row(doubtful), unsound, lambda: doubtful)
    status = control.where(failed, control.where(control.isfinite(scale), STALLED, NON_FINITE), CONVERGED)
    return end.x, Outcome(status.astype("int32"), end.norm, end.spent * (scale != 0))


def solve_directly(be: Backend, product: Map, rhs: Array, tol: float) -> tuple[Array, Outcome]:
    """Solve `rhs + product(x) = 0` by the LU factors of each row's matrix."""
    factors = be.lu_factor(-transposed_matrices(be, product, rhs).mT)
    return refine(be, product, lambda residual: be.lu_solve(factors, residual), rhs, tol, 1, DIRECT_BUDGET)
