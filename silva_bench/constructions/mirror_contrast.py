"""Newton steps that finish a Poisson solve in which dim counts lie beside bright ones.

Light can then move between a bright pixel and its dim neighbours with almost no change in the likelihood.
That mode is too slow to show in a residual, even at the rounding floor, so the error has to be solved for.
"""

from typing import NamedTuple

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.criteria import ENTRY_ERROR, STALLED_FLOOR, epsilon, tolerance
from silva_bench.solvers.gmres import gmres
from silva_bench.solvers.status import CONVERGED, DRIFTING, NON_FINITE, Outcome

HIGH_CONTRAST = 25
"""Newton steps are taken above this contrast, where a float32 pixel can be 1% off, or if the solve failed."""
HIDDEN_ERROR = 400
"""The error that the stopping rule can miss, in tolerances times the contrast, as seen on blurs."""
SUSPECT_ERROR = 0.01
"""If that is above this share of a pixel, the solve stands only once Newton steps confirm it."""
LARGEST_ERROR = 0.05
"""If the counts' own rounding moves a dim pixel by more than this share, the dtype is too coarse."""
NEWTON_STEPS = 12
"""Two or three are usual; more are needed while pixels are still finding out whether they are zero."""
SETTLING_STEPS = 3
"""Plain steps after each, which remove what the bound on pixels has disturbed."""
KRYLOV_STEPS, RESTART = 1000, 100
"""Each bright pixel adds slow modes, and a cycle of GMRES must be long enough to meet several."""


class Contrast(NamedTuple):
    ratio: Array
    """For each row, the largest ratio of mean to harmonic mean among the counts that one pixel feeds."""
    dim_level: Array
    """For each pixel, the size against which its error is measured while it is near zero."""


def measure_contrast(be: Backend, project: Map, back_project: Map, y: Array, rows: int) -> Contrast:
    xp, counted = be.xp, be.constant(y > 0, y)
    y = xp.where(y > 0, y, 1)
    weight, mean, inverse = (back_project(counted * part) for part in (1, y, 1 / y))
    seen = weight > epsilon(be, y) ** 0.5 * xp.max(weight)
    ratio = xp.where(seen, mean / weight * (inverse / weight), 1)
    level = xp.where(seen, weight / inverse, xp.min(y)) / xp.max(project(xp.ones_like(weight)))
    return Contrast(be.to_control(xp.max(ratio.reshape(rows, -1), axis=1)), abs(level).reshape(rows, -1))


class _Progress(NamedTuple):
    x: Array
    open_rows: Array
    steps: Array


def refine(
    be: Backend, step: Map, x: Array, outcome: Outcome, contrast: Contrast, max_iter: int
) -> tuple[Array, Outcome]:
    """`step` is the layer's map on rows, and `outcome` that of its solve."""
    xp, control, eps, tol = be.xp, be.control, epsilon(be, x), tolerance(be, None, x)
    # A budget below these steps' own was meant to cap the work.
    retried = (outcome.status != NON_FINITE) & (contrast.ratio > 2) & (max_iter >= KRYLOV_STEPS)
    wanted = control.where(outcome.status == CONVERGED, contrast.ratio > HIGH_CONTRAST, retried)
    suspect = HIDDEN_ERROR * tol * contrast.ratio > SUSPECT_ERROR
    allowed = control.maximum(ENTRY_ERROR * tol, STALLED_FLOOR * eps * contrast.ratio)

    def newton(at: _Progress) -> _Progress:
        image, product = be.linearize(step, at.x)
        # In units of each pixel, so that the dim ones count.
        unit = at.x + contrast.dim_level
        rhs = be.select(at.open_rows, (image - at.x) / unit, xp.zeros_like(x))
        change, solved = gmres(
            be, lambda v: v - product(v * unit) / unit, rhs, eps**0.5, KRYLOV_STEPS, RESTART
        )
        moved = be.repeat(SETTLING_STEPS, step, xp.maximum(at.x + change * unit, at.x / 4))
        done = (be.to_control(xp.max(abs(change), axis=1)) <= allowed) & (solved.status == CONVERGED)
        return _Progress(be.select(at.open_rows, moved, at.x), at.open_rows & ~done, at.steps + 1)

    def refined() -> tuple[Array, Outcome]:
        first = _Progress(abs(x), wanted & (allowed <= LARGEST_ERROR), control.asarray(0, dtype="int32"))
        last = be.while_loop(lambda at: at.open_rows.any() & (at.steps < NEWTON_STEPS), newton, first)
        solved = first.open_rows & ~last.open_rows
        residual = be.to_control(xp.linalg.vector_norm(step(last.x) - last.x, axis=1))
        unsolved = control.where(suspect & (outcome.status == CONVERGED), DRIFTING, outcome.status)
        return be.select(solved, last.x, x), Outcome(
            control.where(solved, CONVERGED, unsolved),
            control.where(solved, residual, outcome.residual),
            outcome.iterations,
        )

    return be.cond(wanted.any(), refined, lambda: (x, outcome))
