"""One attempt at a Radau IIA step: a predicted start, simplified Newton, an error estimate and the next size.

E. Hairer and G. Wanner, Solving Ordinary Differential Equations II (Springer, 1996), section IV.8.
"""

from collections.abc import Callable
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from silva_bench.backends import Array, Map
from silva_bench.constructions.collocation import Collocation, field
from silva_bench.constructions.probe_tangent import probe_tangent
from silva_bench.constructions.radau_linear import Solves, by_gmres, by_modes, is_dense
from silva_bench.constructions.stage_solver import StageSolver
from silva_bench.constructions.stages import INSIDE, Dae
from silva_bench.solvers.criteria import epsilon
from silva_bench.solvers.roots import ROUNDING, TIGHTEST
from silva_bench.solvers.status import CONVERGED, MAX_ITER, STALLED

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

Measure = Callable[[Array, Array], Array]
"""`measure(correction, stages)`: the correction in multiples of the error that Newton may leave."""


class Plan(NamedTuple):
    """Control values for each sample."""

    time: Array
    size: Array
    stretch: Array
    """The size over that of the last accepted step."""
    rows: Array
    """Whether the sample steps at all."""
    probed: Array
    """Whether the error of the probe tangent counts."""
    interpolates: Array
    """Whether an output lies inside the step."""


class Attempt(NamedTuple):
    """From `error` on, control values."""

    values: Array
    """y and z at the start and at each stage, `(batch, s + 1, n + m)`."""
    tangent: Array
    """The same of the probe tangent."""
    residual: Array
    error: Array
    """In multiples of the tolerance: infinite where the stages were not solved."""
    iterations: Array


class _Step(NamedTuple):
    """What the state and the probe tangent share."""

    times: Array
    """Of the stages, and then of the checked points."""
    ahead: Array
    """From the increments of the last step to a prediction of this one's."""
    scales: Array
    solves: Solves
    interpolates: Array


class _Iterate(NamedTuple):
    increments: Array
    residual: Array
    size: Array
    """Of the last correction."""
    iterations: Array
    status: Array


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
        be, xp, state = dae.be, dae.be.xp, dae.be.xp.concat([y, z], axis=1)
        self.be, self.polynomial, self.solver, self.width = be, polynomial, solver, y.shape[1]
        self.rtol, self.atol, self.field = rtol, atol[:, None], partial(field, dae, self.width)
        self.newton_share = solver.tol / rtol if solver.tol else min(NEWTON_SHARE, rtol**0.5)
        self.mask = be.constant(np.arange(state.shape[1]) < self.width, y)
        self.slopes = be.constant(polynomial.slopes, y)
        self.checked_values = be.constant(polynomial.checked_values, y)
        self.checked_slopes = be.constant(polynomial.checked_slopes, y)
        sizes = self.mask * xp.maximum(abs(be.stop_gradient(state)), unit)
        self.probe = probe_tangent(be, self.field, state, sizes, dae.args, polynomial.count + 2)
        stages = xp.stack([be.stop_gradient(state)] * polynomial.count, axis=1)
        # A replay only proposes: the error estimate judges its result by the real equations.
        self.field_at = be.replay(self.field, stages[..., 0], stages)
        if is_dense(solver, state):
            self.factor = by_modes(be, polynomial, self.field, self.mask, stages[:, 0])
        else:
            self.factor = by_gmres(be, polynomial, self.field, self.mask, solver, self.width)

    def _norm(self, scaled: Array) -> Array:
        flat = scaled.reshape(len(scaled), -1)
        return self.be.control.sqrt(self.be.along_rows(squares=[flat])[0] / flat.shape[1])

    def _rounding(self, magnitude: Array) -> Array:
        """An algebraic entry can be a difference of larger ones. It is solved for again at each output."""
        xp, eps = self.be.xp, epsilon(self.be, magnitude)
        if self.width == len(self.mask):
            return TIGHTEST * eps * magnitude
        largest = xp.max(magnitude, axis=-1, keepdims=True)
        return xp.where(self.mask > 0, TIGHTEST * eps * magnitude, ROUNDING * eps * largest)

    def _predicted(self, ahead: Array, values: Array) -> Array:
        increments = values[:, 1:] - values[:, :1]
        return sum(ahead[:, :, stage, None] * increments[:, None, stage] for stage in range(ahead.shape[2]))

    def _newton(
        self, step: _Step, at_stages: Map, start: Array, guess: Array, measure: Measure, rows: Array
    ) -> _Iterate:
        be, control = self.be, self.be.control

        def iterate(at: _Iterate) -> _Iterate:
            running = at.status == MAX_ITER
            residual = step.scales * at_stages(start + at.increments) - self.mask * be.mix(
                self.slopes, at.increments
            )
            correction = step.solves.stages(residual)
            increments = be.select(running, at.increments + correction, at.increments)
            size = self._norm(measure(correction, start + increments))
            # One small correction proves nothing, since a steep Jacobian makes any small: it takes a rate.
            rate, iterations = size / at.size, at.iterations + running
            solved = (size == 0) | (size * rate <= 1 - rate)
            shrinks = (size <= 1) | (size < control.where(iterations > 1, at.size, np.inf))
            status = control.where(
                solved, CONVERGED, control.where(shrinks & (iterations < NEWTON_BUDGET), MAX_ITER, STALLED)
            )
            status = control.where(running, status, at.status).astype("int32")
            return _Iterate(increments, be.select(running, residual, at.residual), size, iterations, status)

        nothing, status = (
            control.zeros_like(be.to_control(start[:, 0, 0])),
            control.where(rows, MAX_ITER, STALLED),
        )
        first = _Iterate(guess, guess, nothing, nothing.astype("int32"), status.astype("int32"))
        return be.while_loop(lambda at: be.any_row(at.status == MAX_ITER), iterate, first)

    def _estimate(self, step: _Step, end: _Iterate, checked_field: Array, allowed: Array) -> Array:
        """The polynomial's defect at the start, filtered by the stage matrix, bounds the error at the end.

        Stiff and algebraic entries can be right there and wrong inside the step, so a row that interpolates
        an output is held to the tolerance inside as well.
        """
        be, control = self.be, self.be.control
        defects = step.scales * checked_field - self.mask * be.mix(self.checked_slopes, end.increments)

        def at(point: int) -> Array:
            return self._norm(step.solves.filtered(defects[:, point]) / allowed[:, 0])

        def with_inside() -> Array:
            return control.where(step.interpolates, control.maximum(at_end, at(1)), at_end)

        at_end = at(0)
        error = be.cond(be.any_row(step.interpolates), with_inside, lambda: at_end)
        return control.where((end.status == CONVERGED) & control.isfinite(error), error, np.inf)

    def _points(self, start: Array, increments: Array) -> Array:
        """The values at the stages, and then at the checked points."""
        return start + self.be.xp.concat([increments, self.be.mix(self.checked_values, increments)], axis=1)

    def _probed(
        self, step: _Step, at_points: Map, earlier: Array, peaks: Array, rows: Array
    ) -> tuple[Array, Array]:
        """The probe tangent's values and error. That of z follows from that of y, and is not judged."""
        xp, start, count = self.be.xp, earlier[:, -1:], self.polynomial.count

        def allowed(values: Array) -> Array:
            return PROBE_SLACK * (self.atol + self.rtol * xp.maximum(abs(values), peaks[:, None])) / self.mask

        def at_stages(stages: Array) -> Array:
            return at_points(xp.concat([stages, start, start], axis=1))[:, :count]

        def measure(correction: Array, stages: Array) -> Array:
            return correction / (NEWTON_SHARE * allowed(stages))

        end = self._newton(step, at_stages, start, self._predicted(step.ahead, earlier), measure, rows)
        points = self._points(start, end.increments)
        error = self._estimate(step, end, at_points(points)[:, count:], allowed(points[:, count - 1 : count]))
        return xp.concat([start, points[:, :count]], axis=1), error

    def _step(self, plan: Plan, earlier: Array) -> tuple[_Step, Array]:
        """Also the predicted increments, at which the Jacobian is taken."""
        be, control, polynomial, (time, size) = self.be, self.be.control, self.polynomial, plan[:2]
        nodes, shares = polynomial.nodes.astype(time.dtype), polynomial.shares.astype(time.dtype)
        # The points on the edges are moved in, past an input that switches there.
        rounding = INSIDE * epsilon(be, earlier) * control.maximum(abs(time), abs(time + size))
        inward = control.sign(size) * control.minimum(rounding, abs(size) / 4)
        edges = (shares == 0).astype(time.dtype) - (shares == 1)
        times = be.constant(time[:, None] + (size[:, None] * shares + inward[:, None] * edges), earlier)
        ahead = be.constant(
            polynomial.weights(control, 1 + plan.stretch[:, None] * nodes) - (nodes == 1), earlier
        )
        guess = self._predicted(ahead, earlier)
        scales = be.constant(size[:, None, None], earlier) * self.mask + (1 - self.mask)
        solves = self.factor(times[:, : len(nodes)], earlier[:, -1:] + guess, scales)
        return _Step(times, ahead, scales, solves, plan.interpolates), guess

    def attempt(self, plan: Plan, earlier: Array, tangent: Array, peaks: Array) -> Attempt:
        """The step after the one whose values, and whose probe tangent's, were `earlier` and `tangent`."""
        be, xp, control, count, start = (
            self.be,
            self.be.xp,
            self.be.control,
            self.polynomial.count,
            earlier[:, -1:],
        )

        def allowed(values: Array) -> tuple[Array, Array]:
            magnitude = xp.maximum(abs(start), abs(values))
            return self.atol + self.rtol * magnitude, self._rounding(magnitude)

        def measure(correction: Array, stages: Array) -> Array:
            tolerance, rounding = allowed(stages)
            return (xp.maximum(abs(correction), rounding) - rounding) / (self.newton_share * tolerance)

        step, guess = self._step(plan, earlier)
        end = self._newton(
            step, self.field_at(step.times[:, :count], guess), start, guess, measure, plan.rows
        )
        points = self._points(start, end.increments)
        checked_field = self.field(step.times[:, count:], points[:, count:])
        error = self._estimate(step, end, checked_field, add(*allowed(points[:, count - 1 : count])))
        if probe := self.probe:
            # A tangent that is about to overflow, as in a long chaotic run, must not stop the state.
            bounded = be.along_rows(maxima=[peaks])[0] < xp.finfo(peaks.dtype).max ** 0.5
            rows, unprobed = probe.active & bounded & (error <= 1), (tangent, error)

            def probed() -> tuple[Array, Array]:
                values, own = self._probed(step, probe.field_at(step.times, points), unprobed[0], peaks, rows)
                return be.select(rows, values, unprobed[0]), control.where(
                    rows & plan.probed, control.maximum(unprobed[1], own), unprobed[1]
                )

            tangent, error = be.cond(be.any_row(rows), probed, lambda: unprobed)
        return Attempt(
            xp.concat([start, points[:, :count]], axis=1), tangent, end.residual, error, end.iterations
        )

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
