"""One attempt at a Radau IIA step: a predicted start, simplified Newton, an error estimate and the next size.

E. Hairer and G. Wanner, Solving Ordinary Differential Equations II (Springer, 1996), section IV.8.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from silva_bench.backends import Array, Map
from silva_bench.constructions.collocation import Collocation, field
from silva_bench.constructions.probe_tangent import probe_tangent
from silva_bench.constructions.radau_linear import by_gmres, by_modes, is_dense
from silva_bench.constructions.stage_solver import StageSolver
from silva_bench.constructions.stages import INSIDE, Dae
from silva_bench.solvers.criteria import epsilon
from silva_bench.solvers.roots import ROUNDING, TIGHTEST

NEWTON_BUDGET = 8
"""From a predicted start, a step that needs more iterations is cheaper to shorten."""
NEWTON_SHARE = 0.03
"""The most of the tolerance that is left to Newton. The estimate is of a lower order than the step, so the
share falls with the root of rtol, as the step's real error does."""
PROBE_SLACK = 10
"""Times rtol. The estimate is of order s, and at this slack a resting oscillation still meets rtol."""
SAFETY = 0.85
"""Steps aim below the tolerance, since a rejection costs a whole step."""
SHRINK, GROW = 0.2, 8.0
"""Limits on the change of the step size, beyond which the estimate's order says little."""


class Attempt(NamedTuple):
    """All but the first two are control values."""

    values: Array
    """y and z at the start and at each stage, `(batch, s + 1, n + m)`."""
    residual: Array
    error: Array
    """In multiples of the tolerance: infinite where the stages were not solved."""
    iterations: Array


class _Step(NamedTuple):
    """What the state and the probe tangent share."""

    scales: Array
    solve: Map
    interpolates: Array


class _Iterate(NamedTuple):
    increments: Array
    residual: Array
    size: Array
    iterations: Array
    running: Array
    solved: Array


class Radau:
    """Steps of samples that start at `y` and `z`. `atol` and `unit`, a typical entry, are `(batch, 1)`."""

    def __init__(
        self,
        dae: Dae,
        polynomial: Collocation,
        solver: StageSolver,
        y: Array,
        z: Array,
        rtol: float,
        atol: Array,
        unit: Array,
    ) -> None:
        be, xp = dae.be, dae.be.xp
        self.be, self.polynomial, self.solver, self.rtol, self.atol = be, polynomial, solver, rtol, atol
        self.width, self.field, state = y.shape[1], partial(field, dae, y.shape[1]), xp.concat([y, z], axis=1)
        self.mask = be.constant(np.arange(state.shape[1]) < self.width, y)
        self.newton_share = solver.tol / rtol if solver.tol else min(NEWTON_SHARE, rtol**0.5)
        self.slopes, self.checked_values, self.checked_slopes, self.eigenvector = (
            be.constant(matrix, y)
            for matrix in (
                polynomial.slopes,
                polynomial.checked_values,
                polynomial.checked_slopes,
                polynomial.eigenvector[:, None],
            )
        )
        sizes = self.mask * xp.maximum(abs(be.stop_gradient(state)), unit)
        self.probe = probe_tangent(be, self.field, state, sizes, dae.args, polynomial.count + 2)
        state = be.stop_gradient(state)
        stages = xp.stack([state] * polynomial.count, axis=1)
        # A replay only proposes: the error estimate judges its result by the real equations.
        self.field_at = be.replay(self.field, stages[..., 0], stages)
        if is_dense(solver, state):
            self.factor = by_modes(be, polynomial, self.field, self.mask, state)
        else:
            self.factor = by_gmres(be, polynomial, self.field, self.mask, solver, self.width)

    def _norm(self, scaled: Array) -> Array:
        flat = scaled.reshape(len(scaled), -1)
        return self.be.to_control(self.be.xp.linalg.vector_norm(flat, axis=1)) / flat.shape[1] ** 0.5

    def _rounding(self, magnitude: Array) -> Array:
        """An algebraic entry can be a difference of larger ones. It is solved for again at each output."""
        eps = epsilon(self.be, magnitude)
        if self.width == len(self.mask):
            return TIGHTEST * eps * magnitude
        largest = self.be.xp.max(magnitude, axis=-1, keepdims=True)
        return self.be.xp.where(self.mask > 0, TIGHTEST * eps * magnitude, ROUNDING * eps * largest)

    def _newton(
        self,
        step: _Step,
        at_stages: Map,
        start: Array,
        guess: Array,
        measure: Callable[[Array, Array], Array],
        rows: Array,
    ) -> _Iterate:
        """`measure(correction, stages)` is in multiples of the error that may be left."""
        be, control = self.be, self.be.control

        def iterate(at: _Iterate) -> _Iterate:
            residual = step.scales * at_stages(start + at.increments) - self.mask * be.mix(
                self.slopes, at.increments
            )
            correction = step.solve(residual)
            increments = be.select(at.running, at.increments + correction, at.increments)
            size = self._norm(measure(correction, start + increments))
            # One small correction proves nothing, since a steep Jacobian makes any small: it takes a rate.
            rate, iterations = size / at.size, at.iterations + at.running
            solved = at.running & ((size == 0) | (size * rate <= 1 - rate))
            diverges = ~control.isfinite(size) | ((iterations > 1) & (rate >= 1) & (size > 1))
            running = at.running & ~solved & ~diverges & (iterations < NEWTON_BUDGET)
            return _Iterate(
                increments,
                be.select(at.running, residual, at.residual),
                size,
                iterations,
                running,
                at.solved | solved,
            )

        nothing = control.zeros_like(be.to_control(start[:, 0, 0]))
        first = _Iterate(guess, guess, nothing, nothing.astype("int32"), rows, rows & False)
        return be.while_loop(lambda at: at.running.any(), iterate, first)

    def _estimate(self, step: _Step, end: _Iterate, checked_field: Array, allowed: Array) -> Array:
        """The polynomial's defect at the start, filtered by the stage matrix, bounds the error at the end.

        Stiff and algebraic entries can be right there and wrong inside the step, so a row that interpolates
        an output is held to the tolerance inside as well.
        """
        be, control = self.be, self.be.control
        defects = step.scales * checked_field - self.mask * be.mix(self.checked_slopes, end.increments)

        def include(found: tuple[Array, Array]) -> tuple[Array, Array]:
            point, error = found
            filtered = step.solve(self.eigenvector * defects[:, point][:, None])[:, -1:]
            counts = step.interpolates | (point == 0)
            return point + 1, control.where(
                counts, control.maximum(error, self._norm(filtered / allowed)), error
            )

        error = be.repeat(1 + step.interpolates.any(), include, (0, control.zeros_like(end.size)))[1]
        return control.where(end.solved & control.isfinite(error), error, np.inf)

    def _probed(
        self, step: _Step, at_points: Map, earlier: Array, guess: Array, peaks: Array, rows: Array
    ) -> tuple[Array, Array]:
        """The probe tangent's values and error. That of z follows from that of y, and is not judged."""
        be, xp, start, count = self.be, self.be.xp, earlier[:, -1:], self.polynomial.count

        def allowed(values: Array) -> Array:
            return (
                PROBE_SLACK
                * (self.atol[:, None] + self.rtol * xp.maximum(abs(values), peaks[:, None]))
                / self.mask
            )

        def at_stages(stages: Array) -> Array:
            return at_points(xp.concat([stages, start, start], axis=1))[:, :count]

        end = self._newton(
            step,
            at_stages,
            start,
            guess,
            lambda change, stages: change / (NEWTON_SHARE * allowed(stages)),
            rows,
        )
        stages, checked = start + end.increments, start + be.mix(self.checked_values, end.increments)
        checked_field = at_points(xp.concat([stages, checked], axis=1))[:, count:]
        return xp.concat([start, stages], axis=1), self._estimate(
            step, end, checked_field, allowed(stages[:, -1:])
        )

    def attempt(
        self,
        time: Array,
        size: Array,
        stretch: Array,
        earlier: Array,
        tangent: Array,
        peaks: Array,
        rows: Array,
        probed: Array,
        interpolates: Array,
    ) -> tuple[Attempt, Array]:
        """Step the `rows` from `time` by `size`: `stretch` times the step whose values were `earlier`.

        Also the values of the probe `tangent`, whose error counts in the `probed` rows.
        """
        be, xp, control, polynomial, start = (
            self.be,
            self.be.xp,
            self.be.control,
            self.polynomial,
            earlier[:, -1:],
        )
        count, shares = polynomial.count, np.r_[polynomial.nodes, polynomial.checked].astype(time.dtype)
        # The nodes on the edges are moved in, past an input that switches there.
        rounding = INSIDE * epsilon(be, start) * control.maximum(abs(time), abs(time + size))
        inward = (control.sign(size) * control.minimum(rounding, abs(size) / 4))[:, None]
        edges = (shares == 0).astype(time.dtype) - (shares == 1)
        times = be.constant(time[:, None] + (size[:, None] * shares + inward * edges), start)
        ahead = polynomial.weights(control, 1 + stretch[:, None] * shares[:count]) - (shares[:count] == 1)
        ahead = be.constant(ahead[..., None], start)

        def predicted(values: Array) -> Array:
            return xp.sum(ahead * (values[:, None, 1:] - values[:, None, :1]), axis=2)

        def allowed(values: Array) -> tuple[Array, Array]:
            magnitude = xp.maximum(abs(start), abs(values))
            return self.atol[:, None] + self.rtol * magnitude, self._rounding(magnitude)

        def measure(correction: Array, stages: Array) -> Array:
            tolerance, rounding = allowed(stages)
            return xp.clip(abs(correction) - rounding, min=0.0) / (self.newton_share * tolerance)

        guess, scales = (
            predicted(earlier),
            be.constant(size[:, None, None], start) * self.mask + (1 - self.mask),
        )
        step = _Step(scales, self.factor(times[:, :count], start + guess, scales), rows & interpolates)
        end = self._newton(step, self.field_at(times[:, :count], guess), start, guess, measure, rows)
        stages, checked = start + end.increments, start + be.mix(self.checked_values, end.increments)
        error = self._estimate(step, end, self.field(times[:, count:], checked), sum(allowed(stages[:, -1:])))
        tried = Attempt(xp.concat([start, stages], axis=1), end.residual, error, end.iterations)
        if self.probe is None:
            return tried, tangent
        probe, rows = self.probe, self.probe.active & rows & (error <= 1)

        def with_probe() -> tuple[Array, Array]:
            at_points = probe.field_at(times, xp.concat([stages, checked], axis=1))
            values, own = self._probed(step, at_points, tangent, predicted(tangent), peaks, rows)
            return values, control.where(rows & probed, control.maximum(error, own), error)

        tangent, error = be.cond(rows.any(), with_probe, lambda: (tangent, error))
        return tried._replace(error=error), tangent

    def step_factor(self, error: Array, earlier_error: Array, stretch: Array) -> Array:
        """By how much to change the step size. An `earlier_error` of zero stands for none."""
        control, exponent = self.be.control, 1 / (self.polynomial.count + 1)
        # Gustafsson's predictive control slows down ahead of an error that is growing.
        trend = control.where(
            (earlier_error > 0) & (error <= 1), stretch * (earlier_error / error) ** exponent, 1
        )
        return control.minimum(
            control.maximum(SAFETY * control.fmin(trend, 1) * error**-exponent, SHRINK), GROW
        )
