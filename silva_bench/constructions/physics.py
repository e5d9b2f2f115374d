"""The physics-informed equilibrium: z(t) = f(z(t), t), its time derivative, and the three-term loss."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from silva_bench.backends import Array, Backend, Map
from silva_bench.constructions.config import SolverConfig
from silva_bench.constructions.equilibrium import EquilibriumResult, find_equilibrium
from silva_bench.constructions.layout import Layout
from silva_bench.constructions.validation import (
    require_count,
    require_like,
    require_number,
    require_real,
    require_that,
)
from silva_bench.errors import InputError, require_choice
from silva_bench.solvers.criteria import irregular, probe_vector
from silva_bench.solvers.fixed_point import Hints, solve_resolvent
from silva_bench.solvers.options import Options
from silva_bench.solvers.resuming import resumable, resumable_linear
from silva_bench.solvers.status import publish

DERIVATIVE_MODES = ("auto", "dense", "matrix_free")
DENSE_DERIVATIVE_THRESHOLD = 2
MIXED_ROWS = (
    "the transition or readout mixes rows or is random, so dD/dt is not each row's own slope. Normalise with "
    "constants, not with statistics of the batch; to move all times together, set anderson_batch_dims=0"
)
CENTRED_TIMES = "the transition ignores a shift of all times, so dD/dt is 0. Normalise times with constants"


class PhysicsOutput(NamedTuple):
    output: Array
    state: Array
    solver_result: EquilibriumResult


class TimeDerivative(NamedTuple):
    """dD/dt and dz/dt, then the report of the derivative solve."""

    output: Array
    state: Array
    converged: Array
    status: Array
    residual: Array
    iterations: Array


class PhysicsLoss(NamedTuple):
    total: Array
    initial: Array
    residual: Array
    jacobian: Array
    prediction: Array
    time_derivative: Array
    equation_residual: Array
    forward_solve: EquilibriumResult
    derivative_solve: TimeDerivative


@dataclass(frozen=True)
class PhysicsSettings:
    state_dim: int
    output_dim: int
    time_dim: int = 1
    hidden_dim: int | None = None
    state_scale: float = 0.2
    derivative_mode: str = "auto"
    dense_derivative_threshold: int = DENSE_DERIVATIVE_THRESHOLD
    derivative_max_iter: int = 5000
    derivative_tol: float | None = None
    config: SolverConfig = SolverConfig()

    def __post_init__(self) -> None:
        for name in ("state_dim", "output_dim", "time_dim", "derivative_max_iter"):
            require_count(name, getattr(self, name))
        require_count("dense_derivative_threshold", self.dense_derivative_threshold, least=0)
        require_number("state_scale", self.state_scale)
        if self.hidden_dim is not None:
            require_count("hidden_dim", self.hidden_dim)
        require_choice("derivative_mode", self.derivative_mode, DERIVATIVE_MODES)
        if self.derivative_tol is not None:
            require_number("derivative_tol", self.derivative_tol, most=1)

    @property
    def layer_sizes(self) -> list[tuple[int, int]]:
        """Inputs and outputs of the built-in transition's source, inner and outer layers."""
        hidden = self.hidden_dim or self.state_dim
        return [(self.time_dim, self.state_dim), (self.state_dim, hidden), (hidden, self.state_dim)]


def default_transition(be: Backend, layers: Any, state: Array, times: Array) -> Array:
    """tanh(source(t) + state_scale * outer(tanh(inner(z))))."""
    return be.xp.tanh(
        layers.source(times) + layers.state_scale * layers.outer(be.xp.tanh(layers.inner(state)))
    )


def _keeps_rows_apart(be: Backend, product: Callable[..., Array], points: list[Array], unit: float) -> Array:
    """A Jacobian product commutes with scaling each row by its own factor only if it mixes no rows."""
    xp = be.xp
    factors = be.constant(irregular(len(points[0]))[:, None], points[0])
    tangents = [xp.broadcast_to(probe_vector(be, point), point.shape) for point in points]
    plain, scaled = product(*tangents), product(*(factors * tangent for tangent in tangents))
    return ~(abs(scaled - factors * plain) > unit**0.5 * xp.max(abs(plain)))


def _inner_rows(result: Any) -> Any:
    return result._make(None if field is None else field[1:-1] for field in result)


@dataclass(frozen=True)
class Physics:
    be: Backend
    transition: Callable[[Array, Array], Array]
    readout: Map
    settings: PhysicsSettings

    def _times(self, name: str, times: Array) -> Array:
        require_real(self.be, name, times)
        if times.ndim < 2 and self.settings.time_dim == 1:
            times = times.reshape(-1, 1)
        require_real(self.be, name, times, (None, self.settings.time_dim))
        return times

    def _read(self, state: Array) -> Array:
        shape = (len(state), self.settings.output_dim)
        return require_like(self.be, "the readout's value", self.readout(state), state, shape)

    def _solve(self, times: Array, z0: Array = None) -> tuple[EquilibriumResult, Hints]:
        shape = (len(times), self.settings.state_dim)
        z0 = self.be.zeros(shape, times) if z0 is None else require_like(self.be, "z0", z0, times, shape)
        return find_equilibrium(self.be, lambda z: self.transition(z, times), z0, self.settings.config)

    def predict(self, times: Array, z0: Array = None) -> PhysicsOutput:
        result, _ = self._solve(self._times("times", times), z0)
        return PhysicsOutput(self._read(result.z), result.z, result)

    def _derivative_options(self, mode: str | None, like: Array) -> Options:
        settings, config = self.settings, self.settings.config
        mode = settings.derivative_mode if mode is None else mode
        require_choice("derivative mode", mode, DERIVATIVE_MODES)
        dense = mode == "dense" or (mode == "auto" and like.shape[1] <= settings.dense_derivative_threshold)
        return config.linear_options(
            "dense" if dense else "auto",
            settings.derivative_tol,
            settings.derivative_max_iter,
            self.be.rounding_unit(like),
        )

    def _differentiate(
        self, times: Array, state: Array, mode: str | None, hints: Hints
    ) -> tuple[TimeDerivative, Array]:
        """The time derivative, and the prediction that comes with it."""
        be, config = self.be, self.settings.config
        if self.settings.time_dim != 1:
            raise InputError(f"a time derivative needs time_dim=1, not {self.settings.time_dim}")
        layout = Layout(state.shape, config.anderson_batch_dims)
        options = self._derivative_options(mode, layout.flatten(state))
        remedy = "Raise derivative_max_iter or try derivative_mode='dense'."
        ones = be.xp.ones_like(times)

        declared_coupled = config.anderson_batch_dims == 0

        def solve() -> tuple[Array, Any, Array]:
            product = be.linearize(self.transition, state, times)[1]
            along_state = layout.on_rows(lambda w: product(w, None))
            rhs = layout.flatten(product(None, ones))
            if declared_coupled:
                # Times that are centred on their own statistics do not move when all move together.
                uneven = abs(product(None, be.constant(irregular(len(times))[:, None], times)))
                apart = ~(be.xp.max(abs(rhs)) < options.rounding_unit**0.5 * be.xp.max(uneven))
            else:
                apart = _keeps_rows_apart(be, product, [state, times], options.rounding_unit)
            return *solve_resolvent(be, along_state, rhs, options, hints), apart

        def adjoint(product: Map, rhs: Array, transposed: bool) -> Array:
            supervisor = config.supervisor("derivative adjoint", remedy)
            return supervisor.review(be, *solve_resolvent(be, product, rhs, options, hints))

        rate, outcome, apart = be.detached(solve)
        rate = require_that(be, rate, apart, CENTRED_TIMES if declared_coupled else MIXED_ROWS)
        supervisor = config.supervisor("derivative", remedy)
        rate = supervisor.review(be, rate, outcome)
        # dz/dt is the fixed point of the transition's total derivative, which also depends on z.
        total_derivative = layout.on_rows(lambda w: be.linearize(self.transition, state, times)[1](w, ones))
        rate = resumable(be, total_derivative, rate, config.alpha)
        resumed = resumable_linear(be, adjoint, config.alpha)
        recorded: list[Array] = []
        root, rate = (
            rate,
            be.implicit(total_derivative, rate, resumed, fixed_point=True, inspect=recorded.append),
        )
        if recorded:
            outcome = supervisor.confirm(be, root, recorded[0] - root, outcome, options.rounding_unit)
        rate = layout.restore(rate)
        prediction, along_readout = be.linearize(self._read, state)
        if not declared_coupled:
            apart = be.detached(lambda: _keeps_rows_apart(be, along_readout, [state], options.rounding_unit))
            rate = require_that(be, rate, apart, MIXED_ROWS)
        report = publish(be, outcome, rate, layout.batch_shape)
        return TimeDerivative(along_readout(rate), rate, *report), prediction

    def time_derivative(self, times: Array, state: Array, mode: str | None = None) -> TimeDerivative:
        times = self._times("times", times)
        require_like(self.be, "state", state, times, (len(times), self.settings.state_dim))
        return self._differentiate(times, state, mode, Hints())[0]

    def _trace_apart(
        self, times: Array, start: Array
    ) -> tuple[EquilibriumResult, TimeDerivative, Array, Array]:
        """The solves and the prediction at `times`, and the prediction at `start`."""
        forward, hints = self._solve(times)
        return (
            forward,
            *self._differentiate(times, forward.z, None, hints),
            self._read(self._solve(start)[0].z),
        )

    def _trace_together(
        self, times: Array, start: Array
    ) -> tuple[EquilibriumResult, TimeDerivative, Array, Array]:
        """The same from one batch. The start stands at both ends, to show if a row sees its neighbours."""
        be, xp = self.be, self.be.xp
        batch = xp.concat([start, times, start])
        forward, hints = self._solve(batch)
        derivative, prediction = self._differentiate(batch, forward.z, None, hints)

        unit = be.rounding_unit(batch)

        def rows_apart() -> Array:
            z = forward.z
            # Two rows, because XLA copies whole weight matrices to multiply a single one.
            alone = self.transition(xp.concat([z[:1]] * 2), xp.concat([start] * 2))
            slack = 2 * forward.residual[0] + unit**0.5 * xp.max(abs(z))
            return ~(xp.maximum(abs(alone - z[:1]), abs(z[-1:] - z[:1])) > slack)

        prediction = require_that(be, prediction, be.detached(rows_apart), MIXED_ROWS)
        return _inner_rows(forward), _inner_rows(derivative), prediction[1:-1], prediction[:1]

    def _jacobian_term(self, times: Array, state: Array, probes: Array) -> Array:
        be = self.be
        require_like(be, "probes", probes, state, (None, *state.shape))
        pullback = be.vjp(lambda z: self.transition(z, times), state)[1]
        products = pullback(probes[0]) if len(probes) == 1 else be.vmap(pullback)(probes)
        return be.xp.sum(products**2) / (len(probes) * len(state))

    def loss(
        self,
        times: Array,
        dynamics: Callable[[Array, Array], Array],
        initial_time: Array,
        initial_state: Array,
        weights: tuple[Any, Any],
        probes: Array,
    ) -> PhysicsLoss:
        """`weights` are those of the residual and the Jacobian term; without `probes` the latter is 0."""
        be, xp = self.be, self.be.xp
        times = self._times("times", times)
        points, outputs = len(times), self.settings.output_dim
        start = self._times("initial_time", be.constant(initial_time, times))
        target = be.constant(initial_state, times)
        if len(start) != 1 or tuple(target.shape) not in (
            (outputs,),
            (1, outputs),
            () if outputs == 1 else None,
        ):
            raise InputError(
                f"initial_time must be one time and initial_state have shape (1, {outputs}), "
                f"not {tuple(start.shape)} and {tuple(target.shape)}"
            )

        coupled = self.settings.config.anderson_batch_dims == 0
        forward, derivative, prediction, first = (self._trace_apart if coupled else self._trace_together)(
            times, start
        )
        mismatch = derivative.output - require_like(
            be, "the value of dynamics", dynamics(times, prediction), prediction
        )
        initial = xp.sum((first - target) ** 2)
        residual = xp.sum(mismatch**2) / points
        jacobian = (
            xp.zeros_like(residual) if probes is None else self._jacobian_term(times, forward.z, probes)
        )
        total = initial + weights[0] * residual + weights[1] * jacobian
        if self.settings.config.on_failure == "raise":
            message = "the loss is not finite: check initial_state, the weights, the readout and dynamics"
            total = require_that(be, total, xp.isfinite(total), message)
        return PhysicsLoss(
            total, initial, residual, jacobian, prediction, derivative.output, mismatch, forward, derivative
        )


def probe_shape(
    be: Backend, settings: PhysicsSettings, times: Array, weight: Any, samples: int
) -> tuple[int, ...] | None:
    """The shape of the Hutchinson probes to draw, or None if the Jacobian term is switched off."""
    require_count("jacobian_samples", samples)
    require_real(be, "times", times)
    if not be.is_array(weight):
        require_number("jacobian_weight", weight)
        if weight == 0:
            return None
    return samples, len(times.reshape(-1, settings.time_dim)), settings.state_dim
