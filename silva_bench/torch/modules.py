"""The constructions that hold parameters or settings, as `torch.nn.Module`s."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import torch
from torch import nn

from silva_bench import constructors
from silva_bench.backends import Array, Backend, Map
from silva_bench.constructions import adversarial, factor, layers, physics
from silva_bench.constructions.config import SolverConfig
from silva_bench.constructions.graph import graph_config
from silva_bench.constructions.validation import build_settings, require_layer_size, require_like
from silva_bench.interface import documented, solving, with_options
from silva_bench.torch.entry import entry
from silva_bench.torch.functions import BACKEND


class Module(nn.Module):
    backend: ClassVar[Backend] = BACKEND


class Linear(nn.Linear):
    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        require_layer_size(inputs, outputs)
        super().__init__(inputs, outputs, bias)

    def forward(self, input: Array) -> Array:
        if input.dtype != self.weight.dtype or input.shape[-1] != self.in_features:
            require_like(
                BACKEND, "a layer's input", input, self.weight, (*input.shape[:-1], self.in_features)
            )
        return super().forward(input)


class DefaultTransition(nn.Module):
    def __init__(self, settings: physics.PhysicsSettings) -> None:
        super().__init__()
        self.source, self.inner, self.outer = (Linear(*size) for size in settings.layer_sizes)
        self.state_scale = settings.state_scale

    def forward(self, state: Array, times: Array) -> Array:
        return physics.default_transition(BACKEND, self, state, times)


@documented
@solving(layers.PhysicsLayer, entry)
class SILVAPhysicsInformedEquilibrium(layers.PhysicsLayer, Module):
    @with_options(physics.PhysicsSettings)
    def __init__(
        self, state_dim: int, output_dim: int, *, transition: Any = None, readout: Any = None, **options: Any
    ) -> None:
        super().__init__()
        self.settings = build_settings(physics.PhysicsSettings, state_dim, output_dim, **options)
        self.transition = DefaultTransition(self.settings) if transition is None else transition
        self.readout = Linear(state_dim, output_dim) if readout is None else readout

    @documented
    def physics_loss(
        self,
        times: Array,
        dynamics: Callable[[Array, Array], Array],
        *,
        initial_time: Any,
        initial_state: Any,
        physics_weight: float = 1.0,
        jacobian_weight: float = 0.0,
        jacobian_samples: int = 1,
        probes: Array = None,
    ) -> physics.PhysicsLoss:
        shape = physics.probe_shape(BACKEND, self.settings, times, jacobian_weight, jacobian_samples)
        if probes is None and shape is not None:
            probes = 2 * torch.randint(2, shape, dtype=times.dtype, device=times.device) - 1
        weights = physics_weight, jacobian_weight
        return entry(self._physics().loss)(times, dynamics, initial_time, initial_state, weights, probes)


@documented
@solving(layers.DAELayer, entry)
class SILVAImplicitDAEStep(constructors.DAEStep, Module):
    pass


@documented
@solving(factor.Factor, entry, but=("supports_polarity", "residual", "energy"))
class DEQFactor(constructors.Factor, Module):
    pass


@documented
class SILVAResidualDiscriminator(nn.Module):
    def __init__(self, residual_dim: int, *, hidden_dim: int = 32, depth: int = 2) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            Linear(*size) for size in adversarial.layer_sizes(residual_dim, hidden_dim, depth)
        )

    def forward(self, residual: Array) -> Array:
        return adversarial.discriminate(BACKEND, list(self.layers), residual)


@documented
class SILVAGraphConvectionDiffusion(layers.GraphTransitionLayer, Module):
    def __init__(
        self,
        in_dim: int,
        state_dim: int,
        *,
        reaction_scale: float = 0.05,
        diffusion_scale: float = 0.1,
        advection_scale: float = 0.1,
        activation: Map = torch.tanh,
    ) -> None:
        super().__init__()
        self.source = Linear(in_dim, state_dim)
        self.reaction, self.diffusion, self.advection = (
            Linear(state_dim, state_dim, bias=False) for _ in range(3)
        )
        self.reaction_scale = reaction_scale
        self.diffusion_scale = diffusion_scale
        self.advection_scale = advection_scale
        self.activation = activation


@documented
@solving(layers.GraphLayer, partial(entry, keeps_autocast=True))
class SILVAPhysicsGuidedGraphDEQ(layers.GraphLayer, Module):
    def __init__(
        self,
        in_dim: int,
        state_dim: int,
        out_dim: int,
        *,
        transition: Any = None,
        readout: Map | None = None,
        config: SolverConfig | None = None,
    ) -> None:
        super().__init__()
        self.transition = (
            SILVAGraphConvectionDiffusion(in_dim, state_dim) if transition is None else transition
        )
        self.readout = Linear(state_dim, out_dim) if readout is None else readout
        self.in_dim, self.state_dim, self.config = in_dim, state_dim, graph_config(config)


@documented
class SILVABurgMirrorTransition(layers.BurgLayer, Module):
    def __init__(
        self,
        *,
        forward_operator: Any = None,
        adjoint_operator: Map | None = None,
        regularizer_gradient: Map | None = None,
        step_size: float = 0.1,
    ) -> None:
        super().__init__()
        if torch.is_tensor(forward_operator) and not isinstance(forward_operator, nn.Parameter):
            self.register_buffer("forward_operator", forward_operator)
        else:
            self.forward_operator = forward_operator
        self.adjoint_operator, self.regularizer_gradient = adjoint_operator, regularizer_gradient
        self.step_size = step_size
        self._burg()


@documented
@solving(layers.MirrorLayer, entry)
class SILVAPoissonMirrorEquilibrium(constructors.MirrorEquilibrium, Module):
    default_transition = SILVABurgMirrorTransition
