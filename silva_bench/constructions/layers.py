"""The methods of the public layers. Each framework's module adds only the fields and the random draws."""

from collections.abc import Callable
from typing import Any, ClassVar

from silva_bench.backends import Array, Backend, Map
from silva_bench.constructions.dae import DAERollout, DAEStepResult, Integrator
from silva_bench.constructions.graph import convection_diffusion, solve_graph
from silva_bench.constructions.integration import MAX_STEPS, DAESolution, Integration
from silva_bench.constructions.mirror import Burg, solve_mirror
from silva_bench.constructions.physics import Physics, PhysicsSettings
from silva_bench.constructions.stages import Dae, Field


class PhysicsLayer:
    backend: ClassVar[Backend]
    transition: Callable[[Array, Array], Array]
    readout: Map
    settings: PhysicsSettings

    def _physics(self) -> Physics:
        return Physics(self.backend, self.transition, self.readout, self.settings)

    def forward(self, times: Array, *, z0: Array = None, return_result: bool = False) -> Any:
        """The prediction at `times`; with `return_result`, also the state and how its solve went."""
        result = self._physics().predict(times, z0)
        return result if return_result else result.output

    def implicit_time_derivative(
        self, times: Array, state: Array, *, mode: str | None = None, return_result: bool = False
    ) -> Any:
        """dD/dt at the equilibrium `state`, with all times moving together."""
        result = self._physics().time_derivative(times, state, mode)
        return result if return_result else result.output


class DAELayer:
    backend: ClassVar[Backend]
    integrator: Integrator

    def forward(
        self,
        differential: Array,
        algebraic: Array,
        step_size: Any,
        dynamics: Field,
        constraint: Field | None = None,
        *,
        time: Any = None,
    ) -> DAEStepResult:
        """One implicit Runge-Kutta step of y' = dynamics(y, z), 0 = constraint(y, z).

        Args:
            differential: y, of shape `(batch, n)`.
            algebraic: a guess of z, of shape `(batch, m)`, or None if there is no constraint.
            step_size: one number.
            dynamics: takes `(y, z)` for one sample, and returns a vector like y.
            constraint: the same, and returns a vector like z.
            time: the start of the step. If it is given, the callables take `(t, y, z)`.
        """
        return self.integrator.step(
            self.backend, differential, algebraic, step_size, dynamics, constraint, time
        )

    def rollout(
        self,
        y0: Array,
        z0: Array,
        times: Any,
        dynamics: Field,
        constraint: Field | None = None,
        *,
        time_dependent: bool = False,
    ) -> DAERollout:
        """One step for each interval of `times`, with no control of the error.

        Args:
            y0: the start, of shape `(batch, n)`.
            z0: a guess of z there, of shape `(batch, m)`, or None if there is no constraint.
            times: the grid, starting with the time of `y0`.
            dynamics: takes `(y, z)` for one sample, and returns a vector like y.
            constraint: the same, and returns a vector like z.
            time_dependent: whether the callables take `(t, y, z)`.
        """
        return self.integrator.rollout(self.backend, y0, z0, times, dynamics, constraint, time_dependent)

    def integrate(
        self,
        y0: Any,
        z0: Any,
        times: Any,
        dynamics: Field,
        constraint: Field | None = None,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        mass: Any = None,
        jumps: Any = None,
        args: Any = None,
        max_steps: int = MAX_STEPS,
        time_dependent: bool = False,
    ) -> DAESolution:
        """The states at `times`, by Radau IIA steps that each sample sizes to meet the tolerances.

        Args:
            y0: the start: an array or nested tuples, lists and dicts of them, with a first axis of samples.
            z0: a guess of z there, in the same form, or None if there is no constraint.
            times: the outputs in rising or falling order, starting with the time of `y0`.
            dynamics: takes `(y, z)` for one sample, and returns a value like y.
            constraint: the same, and returns a value like z.
            rtol: the relative error allowed in a step; by default 1e-6, or 1e-4 in float32.
            atol: the absolute error allowed; by default rtol / 1000, times y0's largest entry if below 1.
            mass: a constant matrix M, singular or not, for M y' = dynamics.
            jumps: times at which an input switches. No step crosses one.
            args: arrays, nested or not, with a leading axis of samples. The callables take one sample's last.
            max_steps: the most steps to try, rejected ones included.
            time_dependent: whether the callables take t first.
        """
        integration = Integration(self.integrator.tableau, self.integrator.solver, rtol, atol, max_steps)
        dae = Dae.of(self.backend, dynamics, constraint, time_dependent)
        return integration(dae, y0, z0, times, mass, jumps, args)


class BurgLayer:
    backend: ClassVar[Backend]
    forward_operator: Any
    adjoint_operator: Map | None
    regularizer_gradient: Map | None
    step_size: float

    def _burg(self) -> Burg:
        return Burg(
            self.backend,
            self.forward_operator,
            self.adjoint_operator,
            self.regularizer_gradient,
            self.step_size,
        )

    def forward(self, state: Array, observation: Array) -> Array:
        """One mirror step from `state`."""
        return self._burg().step(state, observation)


class MirrorLayer:
    backend: ClassVar[Backend]
    transition: Any
    config: Any

    def forward(self, observation: Array, *, z0: Array = None, return_result: bool = False) -> Any:
        """The equilibrium for `observation`; with `return_result`, also how its solve went."""
        transition = self.transition
        if getattr(type(transition), "forward", None) is BurgLayer.forward:
            transition = transition._burg()
        result = solve_mirror(self.backend, transition, observation, z0, self.config)
        return result if return_result else result.output


class GraphTransitionLayer:
    backend: ClassVar[Backend]

    def forward(
        self,
        state: Array,
        x: Array,
        edge_index: Array,
        *,
        edge_weight: Array = None,
        edge_velocity: Array = None,
    ) -> Array:
        """One step of the nodes' states, given their features `x`."""
        return convection_diffusion(self.backend, self, x, edge_index, edge_weight, edge_velocity)(state)


class GraphLayer:
    backend: ClassVar[Backend]
    transition: Any
    readout: Any

    def _read(self, state: Array) -> Array:
        return self.readout(state)

    def forward(
        self,
        x: Array,
        edge_index: Array,
        *,
        edge_weight: Array = None,
        edge_velocity: Array = None,
        z0: Array = None,
        return_result: bool = False,
    ) -> Any:
        """Each node's output; with `return_result`, also the states and how their solve went."""
        built_in = getattr(type(self.transition), "forward", None) is GraphTransitionLayer.forward
        edges = {"edge_weight": edge_weight, "edge_velocity": edge_velocity}
        result = solve_graph(self.backend, self, built_in, x, edge_index, z0, **edges)
        return result if return_result else result.output
