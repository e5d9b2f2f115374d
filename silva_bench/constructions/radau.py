"""One attempt at a Radau IIA step: a predicted start, the stage solve, an error estimate and the next size.

E. Hairer and G. Wanner, Solving Ordinary Differential Equations II (Springer, 1996), section IV.8.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from silva_bench.backends import Array, Backend
from silva_bench.constructions.stage_solver import StageSolver
from silva_bench.constructions.stages import Stages, inside
from silva_bench.constructions.tableaux import Tableau
from silva_bench.solvers.continuation import inspect_move
from silva_bench.solvers.criteria import epsilon
from silva_bench.solvers.root_newton import Iterate, Newton
from silva_bench.solvers.roots import ROUNDING, Root
from silva_bench.solvers.status import CONVERGED

NEWTON_BUDGET = 12
"""From a predicted start, a step that needs more iterations is cheaper to shorten."""
SAFETY = 0.85
"""Steps aim below the tolerance, since a rejection costs a whole step."""
SHRINK, GROW = 0.2, 8.0
"""Limits on the change of the step size, beyond which the estimate's order says little."""
RESTING_GROWTH = 4
"""Times the order's root of rtol: a decay exp(-t / T) is then met to rtol whatever T is."""
RESTING_RADIANS = 16
"""A method's error constant is about 1e-4, so this resolves some eight periods across the span to rtol."""


class Collocation:
    """The polynomial through the start of a step and its stages, in the share of the step that has passed."""

    def __init__(self, tableau: Tableau) -> None:
        self.nodes = np.array([0.0, *tableau.c])
        self.others = np.array([np.delete(self.nodes, j) for j in range(len(self.nodes))])
        self.denominators = (self.nodes[:, None] - self.others).prod(axis=1)
        widest = np.diff(self.nodes).argmax()
        self.checked = np.array([0.0, self.nodes[widest : widest + 2].mean()])
        """Where the defect is measured: at the start, and in the widest gap between nodes."""
        gaps = self.checked[:, None, None] - self.others
        slopes = sum(np.delete(gaps, k, axis=2).prod(axis=2) for k in range(len(tableau.c)))
        self.checked_values, self.checked_slopes = (
            gaps.prod(axis=2) / self.denominators,
            slopes / self.denominators,
        )
        eigenvalues, vectors = np.linalg.eig(np.array(tableau.a))
        chosen = eigenvalues.real.argmax()
        self.gamma = float(abs(eigenvalues[chosen]))
        self.eigenvector = (vectors[:, chosen] / vectors[-1, chosen]).real
        """On stages in these proportions, the stage matrix acts as I - gamma h J does on one state."""

    def evaluate(self, be: Backend, values: Array, shares: Array) -> Array:
        """`values` is `(..., nodes, n)`, and `shares` has its leading axes."""
        count = len(self.nodes) - 1
        gaps = shares[..., None, None] - be.constant(self.others[1:], values)
        weights = functools.reduce(lambda a, b: a * b, (gaps[..., k] for k in range(count)))
        weights = weights / be.constant(self.denominators[1:], values)
        increments = values[..., 1:, :] - values[..., :1, :]
        return values[..., 0, :] + be.xp.sum(weights[..., None] * increments, axis=-2)


collocation = functools.cache(Collocation)


class Attempt(NamedTuple):
    solve: Iterate
    values: Array
    """y and z at the start and at each stage, `(batch, s + 1, n + m)`."""
    error: Array
    """A control value, in multiples of the tolerance: infinite where the stages were not solved."""
    rests: Array
    """A control flag: whether y moved by less than the tolerance, so that the error says nothing."""


@dataclass(frozen=True)
class Radau:
    tableau: Tableau
    solver: StageSolver
    rtol: float
    atol: Array
    """`(batch, 1)`."""

    def _predicted(self, stages: Stages, values: Array, stretch: Array) -> Array:
        be, width = stages.be, stages.y.shape[2]
        shares = 1 + stretch[:, None] * be.constant(self.tableau.c, values)
        ahead = collocation(self.tableau).evaluate(be, values[:, None], shares)
        return be.xp.concat(
            [ahead[..., :width].reshape(len(ahead), -1), ahead[..., width:].reshape(len(ahead), -1)], axis=1
        )

    def _defects(self, stages: Stages, values: Array) -> Array:
        """The polynomial's defect in the equations at its two checked points, as stage residuals."""
        be, xp, width, polynomial = stages.be, stages.be.xp, stages.y.shape[2], collocation(self.tableau)
        increments = values - values[:, :1]
        states = values[:, :1] + be.mix(be.constant(polynomial.checked_values, values), increments)
        changes = be.mix(be.constant(polynomial.checked_slopes, values), increments[..., :width])
        start = stages.time + inside(be, stages.time, stages.step_size)
        times = start[:, None] + stages.step_size[:, None] * be.constant(polynomial.checked, values)
        slopes, violations = stages.dae.slopes_and_violations(times, states[..., :width], states[..., width:])
        proportions = be.constant(polynomial.eigenvector[:, None], values)
        parts = polynomial.gamma * (stages.length * slopes - changes), -violations
        spread = [
            (proportions * part[:, :, None]).reshape(len(values), 2, stages.count * part.shape[2])
            for part in parts
        ]
        return xp.concat(spread, axis=2)

    def attempt(
        self, stages: Stages, earlier: Array, stretch: Array, peaks: Array, rows: Array, interpolates: Array
    ) -> Attempt:
        """Step the control mask `rows`, by `stretch` times the step whose values were `earlier`.

        The usual estimate bounds the error at the end of a step. Stiff and algebraic entries can be right
        there and wrong inside it, so a row that `interpolates` is held to the tolerance inside as well.
        """
        be, xp, solver, width = stages.be, stages.be.xp, self.solver, stages.y.shape[2]
        start = self._predicted(stages, earlier, stretch)
        # The estimate is of a lower order than the step, whose real error is well below rtol.
        tol = solver.tol or self.rtol * min(0.03, self.rtol**0.5)
        root = Root(be, stages.residual, tol, stages.pack(peaks[:, :width], peaks[:, width:]))
        linear = solver.stage_linear(be, start)
        budget = (
            solver.max_iter if solver.damping < 1 or solver.ridge else min(solver.max_iter, NEWTON_BUDGET)
        )
        end = Newton(linear, budget, solver.damping, min_iter=1)(root, start, rows)

        def solve(rhs: Array) -> Array:
            return linear.solve(be, stages.residual, end.factors, rhs)

        solved = rows & (end.status == CONVERGED)
        jumped, false_root = inspect_move(
            be, lambda u: solve(stages.residual(u)), start, end.x, solved & end.strayed
        )
        values = xp.concat([earlier[:, -1:], xp.concat(stages.unpack(end.x), axis=2)], axis=1)
        allowed = self.atol + self.rtol * xp.maximum(abs(values[:, 0]), abs(values[:, -1]))
        # An algebraic entry can be a difference of larger ones, and is solved for again at each output.
        rounding = ROUNDING * epsilon(be, values) * xp.max(abs(values[:, -1]), axis=1, keepdims=True)
        allowed = xp.concat([allowed[:, :width], allowed[:, width:] + rounding], axis=1)
        defects = self._defects(stages, values)

        def error(point: int) -> Array:
            at_end = xp.concat(stages.unpack(solve(defects[:, point])), axis=2)[:, -1]
            return be.to_control(xp.sqrt(xp.mean((at_end / allowed) ** 2, axis=1)))

        estimate = error(0)
        within = be.cond(interpolates.any(), lambda: error(1), lambda: estimate)
        estimate = be.control.where(interpolates, be.control.maximum(estimate, within), estimate)
        sound = solved & ~jumped & ~false_root & be.control.isfinite(estimate)
        moves = abs(values - values[:, :1])[..., :width] > allowed[:, None, :width]
        rests = ~be.to_control(xp.any(moves, axis=(1, 2)))
        return Attempt(end, values, be.control.where(sound, estimate, np.inf), rests)

    def resting_step(self, be: Backend, size: Array, span: Array) -> Array:
        """The longest step after one of `size` at rest. The derivatives of a resting state still move.

        Slow growth follows every mode that decays, and the limit follows what oscillates or is forced.
        """
        share = self.rtol ** (1 / (2 * len(self.tableau.c) - 1))
        return be.xp.minimum((1 + RESTING_GROWTH * share) * size, span * share / RESTING_RADIANS)

    def step_factor(self, be: Backend, error: Array, earlier_error: Array, stretch: Array) -> Array:
        """By how much to change the step size. An `earlier_error` of zero stands for none."""
        control, exponent = be.control, 1 / (len(self.tableau.c) + 1)
        # Gustafsson's predictive control slows down ahead of an error that is growing.
        trend = control.where(
            (earlier_error > 0) & (error <= 1), stretch * (earlier_error / error) ** exponent, 1
        )
        return control.clip(SAFETY * control.fmin(trend, 1) * error**-exponent, SHRINK, GROW)
