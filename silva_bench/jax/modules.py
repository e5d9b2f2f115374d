"""The constructions that hold parameters or settings, as `equinox.Module`s."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from functools import wraps
from typing import Any, ClassVar, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp

from silva_bench import constructors
from silva_bench.backends import Array, Backend, Map
from silva_bench.constructions import adversarial, factor, layers, physics
from silva_bench.constructions.config import SolverConfig
from silva_bench.constructions.dae import Integrator
from silva_bench.constructions.graph import graph_config
from silva_bench.constructions.validation import build_settings, require_layer_size, require_like
from silva_bench.interface import documented, solving, with_options
from silva_bench.jax.entry import entry
from silva_bench.jax.functions import BACKEND, require_key

T = TypeVar("T")


class Module(eqx.Module):
    backend: ClassVar[Backend] = BACKEND


def _called_as_forward(layer: type[T]) -> type[T]:
    """Give calls of the layer the signature and docstring of its `forward`."""

    @wraps(layer.forward)  # type: ignore[attr-defined]
    def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
        return self.forward(*arguments, **keywords)

    layer.__call__ = call  # type: ignore[method-assign]
    return layer


def _keys(key: Array, count: int) -> list[Array]:
    return [None] * count if key is None else list(jax.random.split(key, count))


class Linear(eqx.nn.Linear):
    """Acts on the last axis of a batch."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True, *, key: Array) -> None:
        require_layer_size(inputs, outputs)
        super().__init__(inputs, outputs, bias, key=require_key(key, "the weights"))

    def __call__(self, x: Array, *, key: Array = None) -> Array:
        require_like(BACKEND, "a layer's input", x, x, (*x.shape[:-1], self.weight.shape[1]))
        product = x @ self.weight.astype(x.dtype).T
        return product if self.bias is None else product + self.bias.astype(x.dtype)


@entry
def _physics_loss(layer: layers.PhysicsLayer, *arguments: Any) -> physics.PhysicsLoss:
    return layer._physics().loss(*arguments)


def _on_batches(readout: Any) -> Any:
    """Equinox's own layers take one vector at a time."""
    return jax.vmap(readout) if type(readout) in (eqx.nn.Linear, eqx.nn.MLP, eqx.nn.Sequential) else readout


class DefaultTransition(eqx.Module):
    source: Linear
    inner: Linear
    outer: Linear
    state_scale: float = eqx.field(static=True)

    def __init__(self, settings: physics.PhysicsSettings, key: Array) -> None:
        sizes = zip(settings.layer_sizes, _keys(key, 3), strict=True)
        self.source, self.inner, self.outer = (Linear(*size, key=key) for size, key in sizes)
        self.state_scale = settings.state_scale

    def __call__(self, state: Array, times: Array) -> Array:
        return physics.default_transition(BACKEND, self, state, times)


@documented
@_called_as_forward
@solving(layers.PhysicsLayer, entry)
class SILVAPhysicsInformedEquilibrium(layers.PhysicsLayer, Module):
    transition: Any
    readout: Any
    settings: physics.PhysicsSettings = eqx.field(static=True)

    @with_options(physics.PhysicsSettings)
    def __init__(
        self,
        state_dim: int,
        output_dim: int,
        *,
        transition: Any = None,
        readout: Any = None,
        key: Array = None,
        **options: Any,
    ) -> None:
        self.settings = build_settings(physics.PhysicsSettings, state_dim, output_dim, **options)
        first, second = _keys(key, 2)
        self.transition = DefaultTransition(self.settings, first) if transition is None else transition
        self.readout = Linear(state_dim, output_dim, key=second) if readout is None else readout

    def _physics(self) -> physics.Physics:
        return physics.Physics(BACKEND, self.transition, _on_batches(self.readout), self.settings)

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
        key: Array = None,
    ) -> physics.PhysicsLoss:
        shape = physics.probe_shape(BACKEND, self.settings, times, jacobian_weight, jacobian_samples)
        if probes is None and shape is not None:
            probes = jax.random.rademacher(require_key(key, "the Hutchinson probes"), shape, times.dtype)
        weights = physics_weight, jacobian_weight
        return _physics_loss(self, times, dynamics, initial_time, initial_state, weights, probes)


@documented
@_called_as_forward
@solving(layers.DAELayer, entry)
class SILVAImplicitDAEStep(constructors.DAEStep, Module):
    integrator: Integrator = eqx.field(static=True)


@documented
@solving(factor.Factor, entry, but=("supports_polarity", "residual", "energy"))
class DEQFactor(constructors.Factor, Module):
    cell: Any
    initial_guess: Any
    input_dim: int = eqx.field(static=True)
    state_dim: int = eqx.field(static=True)
    config: SolverConfig = eqx.field(static=True)


@documented
class SILVAResidualDiscriminator(eqx.Module):
    layers: list[Linear]

    def __init__(self, residual_dim: int, *, hidden_dim: int = 32, depth: int = 2, key: Array = None) -> None:
        sizes = adversarial.layer_sizes(residual_dim, hidden_dim, depth)
        self.layers = [
            Linear(*size, key=key) for size, key in zip(sizes, _keys(key, len(sizes)), strict=True)
        ]

    def __call__(self, residual: Array) -> Array:
        return adversarial.discriminate(BACKEND, self.layers, residual)


@documented
@_called_as_forward
class SILVAGraphConvectionDiffusion(layers.GraphTransitionLayer, Module):
    source: Linear
    reaction: Linear
    diffusion: Linear
    advection: Linear
    reaction_scale: float = eqx.field(static=True)
    diffusion_scale: float = eqx.field(static=True)
    advection_scale: float = eqx.field(static=True)
    activation: Map

    def __init__(
        self,
        in_dim: int,
        state_dim: int,
        *,
        reaction_scale: float = 0.05,
        diffusion_scale: float = 0.1,
        advection_scale: float = 0.1,
        activation: Map = jnp.tanh,
        key: Array = None,
    ) -> None:
        first, *others = _keys(key, 4)
        self.source = Linear(in_dim, state_dim, key=first)
        self.reaction, self.diffusion, self.advection = (
            Linear(state_dim, state_dim, False, key=key) for key in others
        )
        self.reaction_scale = reaction_scale
        self.diffusion_scale = diffusion_scale
        self.advection_scale = advection_scale
        # A module's weights stay trainable, as on torch; a plain function must not become a leaf.
        self.activation = (
            activation if isinstance(activation, eqx.Module) else jax.tree_util.Partial(activation)
        )


@documented
@_called_as_forward
@solving(layers.GraphLayer, entry)
class SILVAPhysicsGuidedGraphDEQ(layers.GraphLayer, Module):
    transition: Any
    readout: Any
    in_dim: int = eqx.field(static=True)
    state_dim: int = eqx.field(static=True)
    config: SolverConfig = eqx.field(static=True)

    def __init__(
        self,
        in_dim: int,
        state_dim: int,
        out_dim: int,
        *,
        transition: Any = None,
        readout: Map | None = None,
        config: SolverConfig | None = None,
        key: Array = None,
    ) -> None:
        first, second = _keys(key, 2)
        self.transition = (
            SILVAGraphConvectionDiffusion(in_dim, state_dim, key=first) if transition is None else transition
        )
        self.readout = Linear(state_dim, out_dim, key=second) if readout is None else readout
        self.in_dim, self.state_dim, self.config = in_dim, state_dim, graph_config(config)

    def _read(self, state: Array) -> Array:
        return _on_batches(self.readout)(state)


@documented
@_called_as_forward
class SILVABurgMirrorTransition(layers.BurgLayer, Module):
    _: KW_ONLY
    forward_operator: Any = None
    adjoint_operator: Map | None = None
    regularizer_gradient: Map | None = None
    step_size: float = eqx.field(static=True, default=0.1)

    def __check_init__(self) -> None:
        self._burg()


@documented
@_called_as_forward
@solving(layers.MirrorLayer, entry)
class SILVAPoissonMirrorEquilibrium(constructors.MirrorEquilibrium, Module):
    transition: Any
    config: SolverConfig = eqx.field(static=True)
    default_transition = SILVABurgMirrorTransition
