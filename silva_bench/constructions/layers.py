"""The methods of the public layers. Each framework's module adds only the fields and the random draws."""

from collections.abc import Callable
from typing import Any, ClassVar

from silva_bench.backends import Array, Backend, Map
from silva_bench.constructions.dae import DAERollout, DAEStepResult, Integrator
from silva_bench.constructions.graph import convection_diffusion, solve_graph
from silva_bench.constructions.mirror import Burg, solve_mirror
from silva_bench.constructions.physics import Physics, PhysicsSettings
from silva_bench.constructions.stages import Field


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
        """One step. The callables take `(y, z)` for one sample, or `(t, y, z)` if `time` is given."""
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
        """One step for each interval of `times`."""
        return self.integrator.rollout(self.backend, y0, z0, times, dynamics, constraint, time_dependent)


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
