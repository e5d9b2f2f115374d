"""What the layers bring with them: the default transition and discriminator, the Burg step, examples."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from silva_bench.frameworks import Array
from silva_bench.subjects.ours import public_module
from silva_bench.subjects.ours.layers import key_for, with_arrays

Function = Callable[..., Array]
Params = tuple[Array, ...]
PHYSICS_PATHS = {
    f"{layer.rpartition('.')[2]}{suffix}": f"{layer}.{part}"
    for layer in ("transition.source", "transition.inner", "transition.outer", "readout")
    for suffix, part in (("", "weight"), ("_bias", "bias"))
}


def mirror_step(
    backend: str,
    operator: Array,
    observation: Array,
    regularizer_gradient: Function,
    params: Params,
    x: Array,
    *,
    step_size: float,
) -> dict[str, Array]:
    transition = public_module(backend).SILVABurgMirrorTransition(
        forward_operator=operator,
        regularizer_gradient=partial(regularizer_gradient, params),
        step_size=step_size,
    )
    return {"output": transition(x, observation)}


def physics_prediction(
    backend: str, weights: Mapping[str, Array], times: Array, *, state_scale: float, **budget: Any
) -> dict[str, Array]:
    api, (outputs, width) = public_module(backend), weights["readout"].shape
    model = api.SILVAPhysicsInformedEquilibrium(
        width,
        outputs,
        hidden_dim=len(weights["inner"]),
        state_scale=state_scale,
        config=api.SolverConfig(**budget),
        **key_for(backend),
    )
    model = with_arrays(backend, model, {PHYSICS_PATHS[name]: array for name, array in weights.items()})
    state = model(times, return_result=True).state
    return {"prediction": model(times), "time_derivative": model.implicit_time_derivative(times, state)}


def discriminator_logits(
    backend: str, layers: tuple[tuple[Array, Array], ...], residual: Array
) -> dict[str, Array]:
    hidden_dim, residual_dim = layers[0][0].shape
    model = public_module(backend).SILVAResidualDiscriminator(
        residual_dim, hidden_dim=hidden_dim, depth=len(layers) - 1, **key_for(backend)
    )
    arrays = {
        f"layers.{index}.{part}": array
        for index, layer in enumerate(layers)
        for part, array in zip(("weight", "bias"), layer, strict=True)
    }
    return {"output": with_arrays(backend, model, arrays)(residual)}


def example_problems(backend: str, y: Array, z: Array) -> dict[str, Array]:
    api, place = public_module(backend), {"dtype": y.dtype, "device": getattr(y, "device", None)}
    ode, dae = api.make_linear_ivp_dataset(**place), api.make_linear_dae_dataset(**place)
    return {
        "ode_times": ode.times,
        "target": ode.target,
        "initial_state": ode.initial_state,
        "ode_dynamics": ode.dynamics(0 * y, y),
        "dae_times": dae.times,
        "differential": dae.differential,
        "algebraic": dae.algebraic,
        "dae_dynamics": dae.dynamics(y, z),
        "constraint": dae.constraint(y, z),
    }


FUNCTIONS = {
    "example_problems": example_problems,
    "mirror_step": mirror_step,
    "physics_prediction": physics_prediction,
    "discriminator_logits": discriminator_logits,
}
MODES: dict[str, Any] = {}
