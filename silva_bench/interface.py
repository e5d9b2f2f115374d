"""The public signatures and docstrings, which `silva_bench.torch` and `silva_bench.jax` share."""

import dataclasses
import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from silva_bench.backends import Backend

P = ParamSpec("P")
T = TypeVar("T")
Definition = TypeVar("Definition", bound=Callable[..., Any])

_KEY = "key: The `jax.random.key` for what is drawn at random."

_DOCSTRINGS = {
    "solve_equilibrium": """Solve `z = f(z)` as one differentiable operation.

    Args:
        f: Takes a state and returns one like it. Every array that it captures gets its gradient.
        z0: The start: an array, or tuples, lists and dicts of arrays. Where there are two or more axes,
            the first holds independent rows.
        config: The `SolverConfig` of the solve and of its gradient.

    Returns:
        `z`, nested like `z0`, and for each row `converged`, `status`, `residual` and `iterations`.

    Raises:
        ConvergenceError: If a row fails, unless `config.on_failure` says otherwise.
    """,
    "gmres": """Solve `matvec(x) = b` by restarted GMRES, as one differentiable operation.

    Args:
        matvec: A linear map of arrays like `b`. Every array that it captures gets its gradient.
        b: The right-hand side.
        tol: The residual to reach, relative to `b`: 1e-10 by default, and 1e-6 in float32.
        max_iter: The budget of products.
        restart: The length of a cycle.
        preconditioner: A linear map that approximates the inverse.
        batch_dims: 1 if the first axis holds independent systems, else 0.
        on_failure: "raise", or "warn" or "ignore" to return the last iterate with its status.

    Returns:
        `x`, and for each system `converged`, `status`, `residual` and `iterations`.
    """,
    "make_linear_ivp_dataset": """Even samples of y = exp(rate t), which solves y' = rate y.

    Args:
        points: The number of times.
        dimensions: The number of copies of y.
        final_time: The last time; the first is 0.
        rate: The rate of growth.
        dtype: float32 or float64; the framework's default if None.
        device: Where the arrays go; the framework's default if None.

    Returns:
        `times`, `target`, `initial_state`, `rate` and the method `dynamics(times, state)`.
    """,
    "make_linear_dae_dataset": """Even samples of the solution of y' = z - y, 0 = z - y / 2 from y = 1.

    Args:
        steps: The number of intervals.
        dimensions: The number of copies of y and z.
        step_size: The length of an interval.
        dtype: float32 or float64; the framework's default if None.
        device: Where the arrays go; the framework's default if None.

    Returns:
        `times`, `differential`, `algebraic`, `step_size`, and the methods `dynamics` and `constraint`.
    """,
    "silva_adversarial_residual_loss": """The adversarial objective on equation residuals.

    Args:
        discriminator: Gives one logit for each residual vector.
        residual: `(points, components)`.
        reference: What the discriminator is to take for real; zero by default.
        instance_noise: The standard deviation of noise added to both.

    Returns:
        `generator`, which reaches the model through `residual`; `discriminator`, which does not;
        `real_logits`, `fake_logits`, `mean_squared_residual` and `max_residual`.
    """,
    "SILVAPhysicsInformedEquilibrium": """The model `readout(z(t))`, where `z = transition(z, t)`.

    Args:
        state_dim: The width of z.
        output_dim: The width of the readout's value.
        transition: Maps `(M, state_dim)` states and `(M, time_dim)` times to states. By default
            `tanh(source(t) + state_scale * outer(tanh(inner(z))))`.
        readout: Maps `(M, state_dim)` states to outputs; linear by default.
        time_dim: The width of a time. A time derivative needs 1.
        hidden_dim: The width of the default transition's inner layer; `state_dim` if None.
        state_scale: The weight of the state in the default transition.
        derivative_mode: How dz/dt is solved for: "dense", "matrix_free" or "auto".
        dense_derivative_threshold: The largest `state_dim` at which "auto" is dense.
        derivative_max_iter: The budget of that solve.
        derivative_tol: Its tolerance; that of `config` if None.
        config: The `SolverConfig` of the equilibrium.
    """,
    "physics_loss": """The loss of the initial-value problem y' = dynamics(t, y).

    Args:
        times: The collocation times, `(M, 1)` or `(M,)`.
        dynamics: Maps `(M, 1)` times and `(M, output_dim)` values to their rates.
        initial_time: One time.
        initial_state: The value of y at that time.
        physics_weight: The weight of the equation's mean squared residual.
        jacobian_weight: The weight of the transition's squared Jacobian norm; at 0 it is not computed.
        jacobian_samples: The number of random Hutchinson vectors that estimate that norm.
        probes: `(samples, M, state_dim)` vectors to use in their place.

    Returns:
        `total` and its terms `initial`, `residual` and `jacobian`; `prediction`, `time_derivative` and
        `equation_residual`; and the reports `forward_solve` and `derivative_solve`.
    """,
    "SILVAImplicitDAEStep": """An implicit Runge-Kutta step for y' = f(y, z), 0 = g(y, z) of index 1.

    Args:
        tableau: "backward-euler" (the default), "gauss-N", "radau-iia-N" or "lobatto-iiic-N".
        a: The stage matrix of another tableau.
        b: Its weights.
        c: Its nodes; the row sums of `a` if None.
        max_iter: The budget of each stage solve.
        tol: Its tolerance: 1e-10 by default, and 1e-6 in float32.
        damping: The fraction of each Newton step that is taken.
        ridge: Added to the diagonal of Newton's matrix. It changes neither the root nor its gradient.
        linear_solver: "dense", "gmres" or "auto".
        dense_linear_threshold: The most unknowns at which "auto" is dense.
        linear_max_iter: The budget of each GMRES solve.
        linear_tol: Its tolerance; adaptive if None.
        linear_restart: The length of its cycles.
        preconditioner: A linear map on one sample's unknowns that approximates the inverse Jacobian.
        on_failure: "raise", or "warn" or "ignore" to return the last iterate with its status.
        monitor: Called with a `SolveReport` after each solve.
    """,
    "DEQFactor": """The relation `z = cell(z, x)`, solvable for either side.

    Args:
        cell: Maps `(batch, state_dim)` states and `(batch, input_dim)` inputs to states.
        input_dim: The width of x.
        state_dim: The width of z.
        config: The `SolverConfig` of its solves.
        initial_guess: Maps inputs to the states that a solve starts from; zero if None.
    """,
    "SILVAResidualDiscriminator": """A tanh network that gives one logit for each residual vector.

    Args:
        residual_dim: The width of a residual.
        hidden_dim: The width of each hidden layer.
        depth: The number of hidden layers.
    """,
    "SILVAGraphConvectionDiffusion": """A transition made of source, reaction, diffusion and advection.

    Args:
        in_dim: The width of a node's features.
        state_dim: The width of its state.
        reaction_scale: The weight of a node's own state.
        diffusion_scale: The weight of the mean difference from its neighbours, under `edge_weight`.
        advection_scale: The weight of the mean gradient along its edges, under `edge_velocity`.
        activation: Applied to the sum.
    """,
    "SILVAPhysicsGuidedGraphDEQ": """A readout of each node's state at the equilibrium of a graph.

    Args:
        in_dim: The width of a node's features.
        state_dim: The width of its state.
        out_dim: The width of its output.
        transition: Called as `(state, x, edge_index, edge_weight=, edge_velocity=)`; by default a
            `SILVAGraphConvectionDiffusion`.
        readout: Maps `(nodes, state_dim)` states to outputs; linear by default.
        config: The `SolverConfig` of the equilibrium, which is always one coupled system.
    """,
    "SILVABurgMirrorTransition": """The mirror step x / (1 + step_size x (A^T (1 - y / A x) + r(x))).

    Args:
        forward_operator: A, as a non-negative matrix or a linear callable; the identity if None.
        adjoint_operator: The transpose of a callable A.
        regularizer_gradient: r; zero if None.
        step_size: The length of the step.
    """,
    "SILVAPoissonMirrorEquilibrium": """The non-negative equilibrium of a transition, for an observation.

    Args:
        transition: Maps a state and an observation to a state; by default a `SILVABurgMirrorTransition`.
        config: The `SolverConfig` of the equilibrium.
    """,
}


def documented(definition: Definition) -> Definition:
    """Give a function or class the docstring that both frameworks have for its name."""
    text = inspect.cleandoc(_DOCSTRINGS[definition.__name__])
    if "key" in inspect.signature(definition).parameters:
        arguments, heading, rest = text.partition("\n\nReturns:")
        text = f"{arguments}\n    {_KEY}{heading}{rest}"
    definition.__doc__ = text
    return definition


def with_options(settings: type) -> Callable[[Definition], Definition]:
    """Show the fields of the dataclass `settings` in a signature, in place of its `**options`."""

    def spell_out(function: Definition) -> Definition:
        signature = inspect.signature(function)
        *named, _ = signature.parameters.values()
        options = [
            inspect.Parameter(f.name, inspect.Parameter.KEYWORD_ONLY, default=f.default, annotation=f.type)
            for f in dataclasses.fields(settings)
            if f.name not in signature.parameters
        ]
        function.__signature__ = signature.replace(parameters=named + options)  # type: ignore[attr-defined]
        return function

    return spell_out


def bound(
    construction: Callable[Concatenate[Backend, P], T], be: Backend, module: str, name: str
) -> Callable[P, T]:
    """`construction` on one backend, as the function `name` of `module`."""

    @wraps(construction)
    def function(*arguments: P.args, **keywords: P.kwargs) -> T:
        return construction(be, *arguments, **keywords)

    signature = inspect.signature(construction)
    _, *parameters = signature.parameters.values()
    function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    function.__module__, function.__name__, function.__qualname__ = module, name, name
    return documented(function)


def solving(
    construction: type, entry: Callable[[Any], Any], but: tuple[str, ...] = ()
) -> Callable[[Definition], Definition]:
    """Pass each public method that a layer takes from `construction` through its framework's `entry`."""

    def decorate(layer: Definition) -> Definition:
        for name in vars(construction):
            method = getattr(layer, name)
            if inspect.isfunction(method) and not name.startswith("_") and name not in but:
                setattr(layer, name, entry(method))
        return layer

    return decorate
