"""Positive solutions of Poisson inverse problems, as equilibria of the Burg mirror step."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from silva_bench.backends import Array, Backend, Map
from silva_bench.constructions.config import SolverConfig
from silva_bench.constructions.equilibrium import EquilibriumResult, find_equilibrium
from silva_bench.constructions.mirror_contrast import measure_contrast, refine
from silva_bench.constructions.validation import require_like, require_number, require_real, require_that
from silva_bench.errors import InputError
from silva_bench.solvers.criteria import epsilon, irregular, probe_vector, tolerance
from silva_bench.solvers.status import Outcome

LEAST_DENOMINATOR = 0.25
"""Keeps a long step positive. The denominator is 1 at an equilibrium, which is therefore not moved."""
LEAST_SHARE = 0.25
"""The same for the scaled step: a pixel keeps this share, so that no counted intensity reaches zero."""


class MirrorOutput(NamedTuple):
    output: Array
    intensity: Array
    solver_result: EquilibriumResult


@dataclass(frozen=True)
class Burg:
    be: Backend
    operator: Any
    adjoint: Map | None
    regularizer_gradient: Map | None
    step_size: float

    def __post_init__(self) -> None:
        require_number("step_size", self.step_size, positive=True)
        if callable(self.operator) != (self.adjoint is not None):
            raise InputError("give adjoint_operator if, and only if, forward_operator is a callable")
        if self.operator is not None and not callable(self.operator):
            require_real(self.be, "forward_operator", self.operator, (None, None))

    def project(self, x: Array) -> Array:
        if self.operator is None:
            return x
        return self.operator(x) if callable(self.operator) else x @ self.operator.mT

    def back_project(self, y: Array) -> Array:
        if self.operator is None:
            return y
        if self.adjoint is not None:
            return self.adjoint(y)
        return (
            require_like(self.be, "the observation", y, self.operator, (None, len(self.operator)))
            @ self.operator
        )

    def _gradient(self, x: Array, y: Array) -> tuple[Array, Array, Array]:
        """The intensity, 1 where it and the count are zero; A^T (y / A x); the regulariser's gradient."""
        intensity = require_like(self.be, "the forward operator's value", self.project(x), y)
        intensity = self.be.xp.where((y == 0) & (intensity == 0), 1, intensity)
        penalty = 0 * x
        if self.regularizer_gradient is not None:
            penalty = require_like(self.be, "the regulariser's gradient", self.regularizer_gradient(x), x)
        return intensity, self.back_project(y / intensity), penalty

    def step(self, x: Array, y: Array) -> Array:
        _, demand, penalty = self._gradient(x, y)
        gradient = self.back_project(self.be.xp.ones_like(y)) - demand + penalty
        denominator = 1 + self.step_size * x * gradient
        return x / self.be.xp.where(denominator < LEAST_DENOMINATOR, LEAST_DENOMINATOR, denominator)

    def scaled_step(self, x: Array, y: Array) -> Array:
        """A gradient step over a diagonal bound on the curvature (Erdogan and Fessler 1999), kept positive.

        It has the Burg step's equilibria, and so its exact gradient, but its rate does not depend on the
        scale of the counts. High contrast still slows it; `mirror_contrast` finishes those solves.
        """
        be, xp = self.be, self.be.xp
        intensity, demand, penalty = self._gradient(x, y)
        supply = self.back_project(xp.ones_like(y))
        gradient = supply - demand + penalty
        # Where the intensity is above the count, the count's own curvature would overshoot.
        weights = xp.where(y > 0, xp.maximum(y / intensity, xp.ones_like(y)) / intensity, 0)
        curvature = self.back_project(weights * self.project(xp.ones_like(x)))
        if self.regularizer_gradient is not None:
            curvature = curvature + self._stiffness(x) + abs(penalty) / xp.where(x > 0, x, 1)
        curvature = be.stop_gradient(curvature)
        # A pixel that no count asks for goes straight to zero.
        least = LEAST_SHARE * x * be.constant(demand > penalty.clip(max=0), x)
        bounded = gradient > (x - least) * curvature
        return xp.where(bounded, least, x - gradient / xp.where(curvature > 0, curvature, 1))

    def wants_growth(self, x: Array, y: Array, slack: float) -> Array:
        """Where the objective would fall if `x` grew, by more than `slack` of the gradient's terms."""
        _, demand, penalty = self._gradient(x, y)
        supply = self.back_project(self.be.xp.ones_like(y))
        return demand - supply - penalty > slack * (supply + abs(penalty) + self._stiffness(x) * x)

    def is_non_negative(self, x: Array, y: Array) -> Array:
        """A callable is tried on ones and on two sparse patterns, to within its rounding."""
        be, xp = self.be, self.be.xp
        if not callable(self.operator):
            return xp.all(y >= 0) if self.operator is None else xp.all(self.operator >= 0)
        order = np.arange(math.prod(x.shape[1:])).reshape(x.shape[1:])
        patterns = (order >= 0, order == order.size // 2, irregular(order.size).reshape(order.shape) > 1.3)
        images = xp.stack([self.project(be.constant(pattern, x) * xp.ones_like(x)) for pattern in patterns])
        return xp.all(images >= -(epsilon(be, x) ** 0.5) * xp.max(abs(images)))

    def _stiffness(self, x: Array) -> Array:
        """About the regulariser's curvature. It only shortens the step, and moves no root."""
        if self.regularizer_gradient is None:
            return 0
        be, xp, x = self.be, self.be.xp, self.be.stop_gradient(x)
        axes = tuple(range(1, x.ndim))
        change = 1e-3 * x * probe_vector(be, x.reshape(len(x), -1)).reshape(x.shape[1:])
        response = abs(self.regularizer_gradient(x + change) - self.regularizer_gradient(x))
        size = xp.max(abs(change), axis=axes, keepdims=True)
        return be.stop_gradient(xp.max(response, axis=axes, keepdims=True) / xp.where(size > 0, size, 1))

    def start(self, y: Array) -> Array:
        xp = self.be.xp
        ones = xp.ones_like(self.back_project(y))
        axes = tuple(range(1, y.ndim))
        level = xp.sum(y, axis=axes) / xp.sum(self.project(ones), axis=axes)
        return ones * xp.where(level > 0, level, 1).reshape(-1, *[1] * (ones.ndim - 1))


def solve_mirror(be: Backend, transition: Any, y: Array, z0: Array, config: SolverConfig) -> MirrorOutput:
    """`transition` is a `Burg`, or any callable of the state and the observation."""
    xp = be.xp
    require_real(be, "the observation", y)
    if y.ndim < 2:
        raise InputError(f"the observation must have a batch axis, not shape {tuple(y.shape)}")
    y = require_that(be, y, xp.isfinite(y) & (y >= 0), "the observation must be finite and not negative")
    burg = transition if isinstance(transition, Burg) else None
    if z0 is None:
        z0 = be.stop_gradient(xp.ones_like(y) if burg is None else burg.start(y))
    require_like(be, "z0", z0, y, tuple(z0.shape) if burg is None else tuple(burg.back_project(y).shape))
    if burg is not None:
        non_negative = be.detached(lambda: burg.is_non_negative(z0, y))
        y = require_that(be, y, non_negative, "forward_operator must have no negative entry")
    z0 = require_that(be, z0, z0 > 0, "z0 must be positive")
    # The Burg step is only stable for counts below 2 / step_size, and crawls far below that.
    scaled = burg is not None and (config.solver, config.backward_mode) == ("auto", "implicit")

    def step(x: Array) -> Array:
        # An extrapolating solver may cross zero; reflecting it back adds no equilibrium.
        x = abs(x)
        if burg is None:
            return transition(x, y)
        return burg.scaled_step(x, y) if scaled else burg.step(x, y)

    def finish(flat_step: Map, x: Array, outcome: Outcome) -> tuple[Array, Outcome]:
        assert burg is not None
        contrast = measure_contrast(be, burg.project, burg.back_project, y, len(x))
        return refine(be, flat_step, x, outcome, contrast, config.max_iter)

    result = find_equilibrium(be, step, z0, config, finish if scaled and config.tol is None else None)[0]
    x = abs(result.z)
    if burg is None:
        return MirrorOutput(x, x, result)
    if config.on_failure == "raise":
        slack = max(0.01, 10 * tolerance(be, config.tol, y) ** 0.5)
        message = "the solve ended at a component of zero that should grow; lower tol or give another z0"
        x = require_that(be, x, be.detached(lambda: ~burg.wants_growth(x, y, slack)), message)
    return MirrorOutput(x, burg.project(x), result)
