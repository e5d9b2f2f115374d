"""The factor, the graph and mirror equilibria, and the adversarial objective."""

from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any

from silva_bench.frameworks import Array
from silva_bench.subjects.ours import config_of, flagging, public_module

Function = Callable[..., Array]
Params = tuple[Array, ...]
Monitor = Callable[[Any], None] | None
GRAPH_PATHS = {
    **{name: f"transition.{name}.weight" for name in ("source", "reaction", "diffusion", "advection")},
    "source_bias": "transition.source.bias",
    "readout": "readout.weight",
    "readout_bias": "readout.bias",
}


def _factor(
    backend: str,
    cell: Function,
    params: Params,
    input_dim: int,
    state_dim: int,
    guess: Any = None,
    **settings: Any,
) -> Any:
    api = public_module(backend)
    config = config_of(backend, **settings)
    return api.DEQFactor(
        partial(cell, params), input_dim=input_dim, state_dim=state_dim, config=config, initial_guess=guess
    )


def _penalty(regularization: float) -> dict[str, float]:
    """None is the factor's own default."""
    return {"regularization": regularization} if regularization else {}


def key_for(backend: str) -> dict[str, Any]:
    if backend != "jax":
        return {}
    import jax

    return {"key": jax.random.key(0)}


def with_arrays(backend: str, module: Any, arrays: Mapping[str, Array]) -> Any:
    """`module` with the parameters at these dotted paths replaced by arrays that may carry gradients."""

    def child(owner: Any, name: str) -> Any:
        return owner[int(name)] if name.isdecimal() else getattr(owner, name)

    def parameters(tree: Any) -> list[Array]:
        return [reduce(child, path.split("."), tree) for path in arrays]

    shapes = [[tuple(array.shape) for array in each] for each in (parameters(module), arrays.values())]
    if shapes[0] != shapes[1]:
        raise ValueError(f"the layer's own parameters are shaped {shapes[0]}, not {shapes[1]}")
    if backend == "jax":
        import equinox

        return equinox.tree_at(parameters, module, [*arrays.values()])
    for path, array in arrays.items():
        owner, _, name = path.rpartition(".")
        delattr(module.get_submodule(owner), name)
        setattr(module.get_submodule(owner), name, array)
    return module


def factor_solve(
    backend: str,
    cell: Function,
    params: Params,
    given: Array,
    start: Array,
    *,
    unknown: str,
    method: str,
    regularization: float,
    monitor: Monitor = None,
    flag_rows: bool = False,
    **settings: Any,
) -> dict[str, Array]:
    x, z = (given, start) if unknown == "state" else (start, given)
    settings = flagging(flag_rows, settings)
    factor = _factor(backend, cell, params, x.shape[-1], z.shape[-1], monitor=monitor, **settings)
    if unknown == "state":
        result = factor.solve_state(x, warm_start=z)
    else:
        result = factor.solve_input(z, method=method, warm_start=x, **_penalty(regularization))
    value = result.z if unknown == "state" else result.x
    return {"value": value, "converged": result.converged, "iterations": result.iterations}


def factor_linearise(
    backend: str,
    cell: Function,
    params: Params,
    x: Array,
    z: Array,
    tangent: Array,
    cotangent: Array,
    *,
    unknown: str,
    regularization: float = 0.0,
    **settings: Any,
) -> dict[str, Array]:
    factor = _factor(backend, cell, params, x.shape[-1], z.shape[-1], **settings)
    return {
        "residual": factor.residual(x, z),
        "energy": factor.energy(x, z),
        "sensitivity": factor.sensitivity(x, z, polarity=unknown, **_penalty(regularization)),
        "jvp": factor.sensitivity_jvp(x, z, tangent, polarity=unknown),
        "vjp": factor.sensitivity_vjp(x, z, cotangent, polarity=unknown),
        "directions": sum(map(factor.supports_polarity, ("state", "input"))),
    }


def factor_beliefs(
    backend: str, cell: Function, params: Params, input_belief: Params, state_belief: Params, **settings: Any
) -> dict[str, Array]:
    on_input, on_state = (
        public_module(backend).GaussianBelief(*pair) for pair in (input_belief, state_belief)
    )
    factor = _factor(backend, cell, params, on_input.mean.shape[-1], on_state.mean.shape[-1], **settings)
    message = factor.likelihood_message(on_state, around=on_input.mean)
    beliefs = {
        "to_state": factor.push_to_state(on_input),
        "to_input": factor.push_to_input(on_state),
        "posterior": message.posterior(on_input),
    }
    return {name: (belief.mean, belief.covariance) for name, belief in beliefs.items()} | {
        "message": (message.precision, message.information),
        "entropy": on_input.entropy(),
        "free_energy": factor.free_energy(on_input, on_state),
    }


def factor_guess_loss(
    backend: str,
    cell: Function,
    params: Params,
    guess: Function,
    x: Array,
    *,
    state_dim: int,
    **settings: Any,
) -> dict[str, Array]:
    return {
        "loss": _factor(backend, cell, params, x.shape[-1], state_dim, guess, **settings).initial_guess_loss(
            x
        )
    }


def graph_equilibrium(
    backend: str,
    weights: Mapping[str, Array],
    x: Array,
    edge_index: Array,
    *,
    edge_weight: Array | None,
    edge_velocity: Array | None,
    scales: tuple[float, float, float],
    activation: Function,
    monitor: Monitor = None,
    **settings: Any,
) -> dict[str, Array]:
    api, (out_dim, state_dim), in_dim = public_module(backend), weights["readout"].shape, x.shape[-1]
    named_scales = dict(zip(("reaction_scale", "diffusion_scale", "advection_scale"), scales, strict=True))
    transition = api.SILVAGraphConvectionDiffusion(
        in_dim, state_dim, activation=activation, **named_scales, **key_for(backend)
    )
    config = config_of(backend, monitor=monitor, **settings)
    model = api.SILVAPhysicsGuidedGraphDEQ(
        in_dim, state_dim, out_dim, transition=transition, config=config, **key_for(backend)
    )
    model = with_arrays(backend, model, {GRAPH_PATHS[name]: array for name, array in weights.items()})
    # Edge values may be a vector or a column, so one of each is given.
    column = None if edge_weight is None else edge_weight[:, None]
    return {"output": model(x, edge_index, edge_weight=column, edge_velocity=edge_velocity)}


def mirror_equilibrium(
    backend: str,
    operator: Array,
    observation: Array,
    regularizer_gradient: Function,
    params: Params,
    start: Array,
    *,
    step_size: float,
    monitor: Monitor = None,
    neutral: tuple[str, ...] = (),
    as_functions: bool = False,
    **settings: Any,
) -> dict[str, Array]:
    """`as_functions` passes the operator as two functions, and leaves the start to the layer."""
    api = public_module(backend)
    parts: dict[str, Any] = {}
    if "operator" not in neutral:
        parts["forward_operator"] = (lambda x: x @ operator.T) if as_functions else operator
        parts["adjoint_operator"] = (lambda y: y @ operator) if as_functions else None
    if "regularizer" not in neutral:
        parts["regularizer_gradient"] = partial(regularizer_gradient, params)
    transition = api.SILVABurgMirrorTransition(**parts, step_size=step_size)
    config = config_of(backend, monitor=monitor, **settings)
    model = api.SILVAPoissonMirrorEquilibrium(transition=transition, config=config)
    if as_functions:
        return {"output": model(observation)}
    result = model(observation, z0=start, return_result=True)
    return {"output": result.output, "intensity": result.intensity}


def adversarial_loss(
    backend: str, discriminator: Function, params: Params, residual: Array, **options: Any
) -> dict[str, Array]:
    terms = public_module(backend).silva_adversarial_residual_loss(
        partial(discriminator, params), residual, **options, **key_for(backend)
    )
    names = (
        "generator",
        "discriminator",
        "real_logits",
        "fake_logits",
        "mean_squared_residual",
        "max_residual",
    )
    return {name: getattr(terms, name) for name in names}


FUNCTIONS = {
    "factor_solve": factor_solve,
    "factor_linearise": factor_linearise,
    "factor_beliefs": factor_beliefs,
    "factor_guess_loss": factor_guess_loss,
    "graph_equilibrium": graph_equilibrium,
    "mirror_equilibrium": mirror_equilibrium,
    "adversarial_loss": adversarial_loss,
}
MODES = {"mirror_equilibrium": {"": {}, "functions-own-start": {"as_functions": True}}}
