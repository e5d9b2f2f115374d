"""Positive solutions of Poisson inverse problems, as equilibria of the Burg mirror step."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from silva_bench.backends import Array, Backend, Map
from silva_bench.constructions.config import SolverConfig
from silva_bench.constructions.equilibrium import EquilibriumResult, solve_equilibrium
from silva_bench.constructions.validation import require_like, require_number, require_real, require_that
from silva_bench.errors import InputError
from silva_bench.solvers.criteria import probe_vector, tolerance

LEAST_DENOMINATOR = 0.25
"""Keeps a long step positive. The denominator is 1 at an equilibrium, which is therefore not moved."""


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

    def _split_gradient(self, x: Array, y: Array) -> tuple[Array, Array]:
        """The objective's gradient as the difference of two non-negative parts."""
        xp = self.be.xp
        intensity = require_like(self.be, "the forward operator's value", self.project(x), y)
        empty = (y == 0) & (intensity == 0)
        falling, rising = (
            self.back_project(xp.ones_like(y)),
            self.back_project(y / xp.where(empty, 1, intensity)),
        )
        if self.regularizer_gradient is None:
            return falling, rising
        penalty = require_like(self.be, "the regulariser's gradient", self.regularizer_gradient(x), x)
        return falling + xp.where(penalty > 0, penalty, 0), rising - xp.where(penalty > 0, 0, penalty)

    def step(self, x: Array, y: Array) -> Array:
        falling, rising = self._split_gradient(x, y)
        denominator = 1 + self.step_size * x * (falling - rising)
        return x / self.be.xp.where(denominator < LEAST_DENOMINATOR, LEAST_DENOMINATOR, denominator)

    def balance(self, x: Array, y: Array) -> Array:
        """1 where the gradient vanishes, and above 1 where the objective would fall if `x` grew."""
        xp = self.be.xp
        shift = self._stiffness(x) * x
        falling, rising = (part + shift for part in self._split_gradient(x, y))
        return xp.where(falling > 0, rising, 1) / xp.where(falling > 0, falling, 1)

    def _stiffness(self, x: Array) -> Array:
        """About the regulariser's curvature. Added to both parts, it shortens the step and moves no root."""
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
    z0 = require_that(be, z0, z0 > 0, "z0 must be positive")

    def step(x: Array) -> Array:
        # An extrapolating solver may cross zero; reflecting it back adds no equilibrium.
        x = abs(x)
        if burg is None:
            return transition(x, y)
        # The Burg step is only stable for counts below 2 / step_size, and crawls far below that.
        # This one has the same equilibria, and so the same exact gradient, at every scale.
        if (config.solver, config.backward_mode) == ("auto", "implicit"):
            return x * burg.balance(x, y)
        return burg.step(x, y)

    result = solve_equilibrium(be, step, z0, config)
    x = abs(result.z)
    if burg is None:
        return MirrorOutput(x, x, result)
    if config.on_failure == "raise":
        slack = max(0.01, 10 * tolerance(be, config.tol, y) ** 0.5)
        message = "the solve ended at a component of zero that should grow; lower tol or give another z0"
        x = require_that(be, x, be.detached(lambda: burg.balance(x, y) <= 1 + slack), message)
    return MirrorOutput(x, burg.project(x), result)
