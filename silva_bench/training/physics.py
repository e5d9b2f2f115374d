"""Train a physics-informed equilibrium on an initial-value problem, on either backend."""

from collections.abc import Callable
from typing import Any

import numpy as np

from silva_bench.frameworks import Array, arrays_for
from silva_bench.training import optimisers
from silva_bench.training.defect import Equation
from silva_bench.training.model import Discriminator, Model, chebyshev
from silva_bench.training.network import Network
from silva_bench.training.optimisers import Vector, Watch
from silva_bench.training.program import on_numpy, with_gradient
from silva_bench.training.settings import Settings
from silva_bench.training.windows import WindowTrainer
from silva_problems import OdeProblem

TEST_POINTS = 1001
INSTANCE_NOISE = 0.01
# One network is kept if its estimated IAE is below this, both as it stands and relative to the solution.
GOOD_ENOUGH = {"float64": 1e-5, "float32": 1e-4}


class PhysicsTask:
    """Holds the compiled programs, so one task serves every seed. Use it inside `arrays.scope`."""

    def __init__(
        self, problem: OdeProblem, settings: Settings, backend: str, dtype: str, device: str
    ) -> None:
        self.problem, self.settings, self.backend = problem, settings, backend
        self.arrays = arrays = arrays_for(backend, dtype, device)
        self.model = Model(settings.width, len(problem.initial_state), problem.span)
        self.discriminator = Discriminator(2 * self.model.outputs)
        self.network = Network(self.model, backend, arrays, settings.backward)
        self.equation = Equation(problem, arrays)
        self.in_windows = WindowTrainer(self.equation, backend)
        start, end = problem.span
        self.collocation = start + (end - start) * chebyshev(settings.points)
        self.times = np.linspace(start, end, TEST_POINTS)
        self.reference = problem.solution(self.times)
        self.predict = on_numpy(arrays, self._predict)
        self.terms = on_numpy(arrays, lambda weights: self._terms(self._loss(weights)))
        self.residuals = on_numpy(arrays, self._residuals_and_jacobian)
        self.squared = with_gradient(arrays, self._squared)
        self.adversarial = with_gradient(arrays, self._adversarial)

    def draw(self, rng: np.random.Generator) -> Vector:
        return self.model.draw(rng)

    def optimiser(self, start: Vector, rng: np.random.Generator) -> Callable[[Watch], Vector]:
        """Compiles what the optimiser needs, and returns the run itself."""
        settings = self.settings
        if settings.optimiser == "least-squares":
            self.residuals(start)
            return lambda watch: optimisers.least_squares(self.residuals, start, settings.steps, watch)
        if settings.objective == "adversarial":
            return self._contest(start, rng)
        self.squared(start)
        if settings.optimiser == "bfgs":
            return lambda watch: optimisers.bfgs(self.squared, start, settings.steps, watch)
        return lambda watch: self._adam(lambda weights: self.squared(weights)[1], start, watch)

    def good_enough(self, weights: Vector) -> bool:
        """Judged from the equation alone: the reference only ever scores a model."""
        found = self.network.trace(weights, self.times)
        with np.errstate(all="ignore"):
            error = self.equation.error(self.times, found.output, found.output_rate, self.equation.start)
            spacing = self.times[1] - self.times[0]
            size = min(1.0, spacing * np.abs(found.output).sum())
            return bool(spacing * error.sum() <= GOOD_ENOUGH[self.arrays.dtype] * size)

    def _adam(self, gradient: Callable[[Vector], Vector], start: Vector, watch: Watch) -> Vector:
        settings = self.settings
        return optimisers.adam(self.backend, gradient, start, settings.steps, settings.learning_rate, watch)

    def _contest(self, start: Vector, rng: np.random.Generator) -> Callable[[Watch], Vector]:
        """Model and discriminator step together, as one vector."""
        both, size = np.concatenate([start, self.discriminator.draw(rng)]), len(start)

        def gradient(weights: Vector) -> Vector:
            noise = rng.normal(0, INSTANCE_NOISE, (2, self.settings.points, self.discriminator.inputs))
            return self.adversarial(weights, weights[size:], noise)[1]

        gradient(both)
        return lambda watch: self._adam(gradient, both, lambda weights: watch(weights[:size]))[:size]

    def _dynamics(self, times: Array, states: Array) -> Array:
        return self.problem.dynamics(self.arrays.xp, times, states)

    def _unless_failed(self, values: Array, converged: Array) -> Array:
        return self.arrays.xp.where(converged, values, np.nan)

    def _predict(self, weights: Array) -> Array:
        result = self.network.layer(weights)(self.arrays.native(self.times[:, None]), return_result=True)
        return self._unless_failed(result.output, result.solver_result.converged[:, None])

    def _loss(self, weights: Array) -> Any:
        native, (points, width) = self.arrays.native, (self.settings.points, self.model.width)
        times, probes = native(self.collocation[:, None]), None
        if self.settings.jacobian_weight:
            # One probe for each direction makes Hutchinson's estimate exact.
            probes = native(np.broadcast_to(width**0.5 * np.eye(width)[:, None], (width, points, width)))
        return self.network.layer(weights).physics_loss(
            times,
            self._dynamics,
            initial_time=times[:1],
            initial_state=native(self.equation.start[None]),
            jacobian_weight=self.settings.jacobian_weight,
            probes=probes,
        )

    def _terms(self, loss: Any) -> dict[str, Array]:
        names = ["total", "initial", "residual"] + ["jacobian"] * bool(self.settings.jacobian_weight)
        return {name: getattr(loss, name) for name in names}

    def _squared(self, weights: Array) -> tuple[Array, Array]:
        loss = self._loss(weights)
        solved = self.arrays.xp.all(loss.forward_solve.converged & loss.derivative_solve.converged)
        return loss.total, self._unless_failed(loss.total, solved)

    def _adversarial(self, both: Array, fixed_discriminator: Array, noise: Array) -> tuple[Array, Array]:
        """One scalar whose gradient is the generator's in the model and the discriminator's in itself."""
        xp, size = self.arrays.xp, len(both) - len(fixed_discriminator)
        loss = self._loss(both[:size])
        start = loss.prediction[:1] - self.arrays.native(self.equation.start)
        residual = xp.concat([loss.equation_residual, xp.broadcast_to(start, loss.prediction.shape)], axis=1)

        def objective(weights: Array) -> Any:
            judge = self.discriminator.function(xp, weights)
            return self.network.api.silva_adversarial_residual_loss(
                judge, residual + noise[0], reference=noise[1]
            )

        generator = objective(fixed_discriminator).generator + self.settings.jacobian_weight * loss.jacobian
        return generator + objective(both[size:]).discriminator, generator

    def _residuals_and_jacobian(self, weights: Array) -> tuple[Array, Array]:
        """The vector whose squared norm is the physics loss, and its Jacobian from one backward pass.

        Each residual gets a row of the batch with its own copy of the weights. Rows are independent, so the
        gradient of their sum in one copy is that residual's row of the Jacobian.
        """
        xp, native = self.arrays.xp, self.arrays.native
        points, outputs = self.settings.points, self.model.outputs
        times = native(np.repeat([self.collocation[0], *self.collocation], outputs)[:, None])
        component = native(np.tile(np.eye(outputs), (points + 1, 1)))

        def residuals(copies: Array) -> tuple[Array, Array]:
            (output, rate, _, _), converged = self.network.values_and_rates(copies, times)
            initial = output[:outputs] - native(self.equation.start)
            equation = (rate - self._dynamics(times, output))[outputs:] / points**0.5
            values = xp.sum(component * xp.concat([initial, equation]), axis=1)
            return values, self._unless_failed(values, converged)

        copies = xp.tile(weights, (len(times), 1))
        values, (jacobian,) = self.arrays.pullback(residuals, (copies,), xp.ones_like(times[:, 0]))
        return values, jacobian
