"""Transitions built to have a known trajectory."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from silva_bench.checks import modes
from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.growth import Call, memory_growth
from silva_bench.checks.instance import Blocks, Instance
from silva_bench.checks.physics import calling
from silva_bench.frameworks import Array
from silva_bench.records import Record, Verdict
from silva_bench.subjects.modes import MATRIX_FREE
from silva_problems import OdeProblem
from silva_problems.fixed_points import matrix_with_norm
from silva_problems.registry import numpy_namespace
from silva_problems.trajectories import (
    affine_transition,
    manufactured_transition,
    ring_transition,
    row_mixing_transition,
    whole_state,
)

CONTRACTION = 0.5
CONDITION = 1 / (1 - CONTRACTION)
# A mean of random probes misses by this many standard deviations about once in 1e8 runs.
DEVIATIONS = 6


def _forced_decay(xp: Any, t: Array, y: Array) -> Array:
    return t - y


def _flat_decay(xp: Any, t: Array, y: Array) -> Array:
    return (t - y)[:, 0]


def _instance(context: CheckContext, params: Any, points: Blocks, **settings: Any) -> Instance:
    """By default z = Wz + bt against y' = t - y. Its right answers are in closed form, so it has no model."""
    usual = {"transition": affine_transition, "readout": whole_state, "dynamics": _forced_decay}
    inputs = {f"block {index}": block for index, block in enumerate(params)}
    return Instance(context, calling.call_loss, None, inputs, points, **usual | settings)


@check("exact-trajectory", "physics_loss", form=OdeProblem, problems=("linear-ivp", "reaction-diffusion"))
def exact_trajectory(context: CheckContext) -> Iterator[Record]:
    """A transition built on the ODE's solution gives that solution, its derivative and no loss."""
    problem = context.problem
    width, times = len(problem.initial_state), np.linspace(problem.span[0], problem.span[1], 21)
    params = (*problem.exponentials, matrix_with_norm(context.rng, width, CONTRACTION))
    inputs = calling.collocation(times, width, times[0], problem.initial_state)
    outputs = _instance(
        context, params, inputs, transition=manufactured_transition, dynamics=problem.dynamics
    ).solve()
    solution = problem.solution(times)
    bound = context.bound(CONDITION, 1, state=solution)
    yield context.compare(
        "prediction", outputs["prediction"], solution, context.bound(CONDITION, state=solution)
    )
    yield context.compare(
        "time_derivative",
        outputs["time_derivative"],
        problem.dynamics(numpy_namespace(), times, solution),
        bound,
    )
    size = float(np.sqrt(abs(outputs["total"].item())) / np.linalg.norm(solution[0]))
    yield context.at_most("square root of the loss", size, bound, "the exact solution has a loss")


def _affine(context: CheckContext, width: int, points: int) -> tuple[Any, Any, dict[str, np.ndarray]]:
    """Parameters, inputs and right answers for z = Wz + bt with W a scaled rotation."""
    matrix = CONTRACTION * np.linalg.qr(context.rng.normal(size=(width, width)))[0]
    b = context.rng.uniform(1, 2, width)
    inputs = calling.collocation(np.linspace(0.5, 2, points), width, 0.25, np.zeros(width))
    rate = np.linalg.solve(np.eye(width) - matrix, b) * np.ones((points, 1))
    z = inputs["times"] * rate
    residual = np.sum((rate - _forced_decay(numpy_namespace(), inputs["times"], z)) ** 2, axis=-1).mean()
    return (matrix, b), inputs, {"prediction": z, "time_derivative": rate, "residual": residual}


@check("affine", "physics_loss", problems=("manufactured-affine",))
def affine(context: CheckContext) -> Iterator[Record]:
    """z = az + bt against an ODE that depends on time."""
    params, inputs, expected = _affine(context, 1, 4)
    outputs = _instance(context, params, inputs).solve()
    bound = context.bound(CONDITION, 1, state=expected["prediction"])
    for name, value in expected.items():
        yield context.compare(name, np.squeeze(outputs[name]), np.squeeze(value), bound)


def _judge_residual(context: CheckContext, dynamics: Any = _forced_decay) -> Record:
    params, inputs, expected = _affine(context, 1, 4)
    residual = _instance(context, params, inputs, dynamics=dynamics).solve()["residual"]
    bound = context.bound(CONDITION, 1, state=expected["prediction"])
    return context.compare("residual", np.squeeze(residual), expected["residual"], bound)


@check("flat-dynamics", "physics_loss")
def flat_dynamics(context: CheckContext) -> Iterator[Record]:
    """Dynamics shaped (M,) against a prediction shaped (M, 1) are refused or read rightly."""
    yield context.right_or_loud(
        "residual", partial(_judge_residual, context, _flat_decay), partial(_judge_residual, context)
    )


def _mean_of_rows(xp: Any, params: tuple[Array, ...], z: Array, t: Array) -> Array:
    """As batch normalisation mixes them: no row is told from another by its place."""
    return params[0] * xp.mean(z, axis=0, keepdims=True) + t * params[1]


def _row_before(xp: Any, params: tuple[Array, ...], z: Array, t: Array) -> Array:
    """As a causal filter mixes them: the first row sees only itself."""
    return params[0] * xp.concat([z[:1], z[:-1]]) + t * params[1]


@check("row-mixing", "physics_loss", modes=modes.exact, thorough="longer")
def row_mixing(context: CheckContext) -> Iterator[Record]:
    """A transition that mixes collocation points is solved as one system, or refused."""
    b, times = context.rng.uniform(1, 2, 2), np.linspace(0.5, 2, 4)
    inputs, identity = calling.collocation(times, 2, 0.25, np.zeros(2)), np.eye(len(times))

    def attempt(quantity: str, transition: Any) -> Record:
        result = _instance(context, (np.array(CONTRACTION), b), inputs, transition=transition).solve()
        mixing = transition(numpy_namespace(), (CONTRACTION, 0.0), identity, 0.0)
        # With all times moving together, each point has the same derivative.
        expected = np.hstack(
            [np.linalg.solve(identity - mixing, np.outer(times, b)), CONDITION * np.outer(times**0, b)]
        )
        observed = np.hstack([result["prediction"], result["time_derivative"]])
        return context.compare(quantity, observed, expected, context.bound(CONDITION, 1, state=expected))

    transitions = {
        "time_derivative": row_mixing_transition,
        "mean of the rows": _mean_of_rows,
        "row before": _row_before,
    }
    # Each costs a compilation.
    count = 1 if context.subject.compiles and not context.thorough else len(transitions)
    for quantity, transition in list(transitions.items())[:count]:
        yield context.right_or_loud(
            quantity, partial(attempt, quantity, transition), partial(_judge_residual, context)
        )


@check("jacobian-penalty", "physics_loss", modes=modes.exact)
def jacobian_penalty(context: CheckContext) -> Iterator[Record]:
    """With the subject's own probes, the Jacobian term estimates |W|_F^2 and its gradient 2W."""
    width, points = 16, 128
    params, inputs, _ = _affine(context, width, points)
    instance = _instance(context, params, inputs, jacobian_weight=1.0)
    outputs = instance.differentiate(calling.only("jacobian"))
    if "jacobian" not in outputs:
        yield context.record(Verdict.UNSUPPORTED, message="there is no Jacobian term")
        return
    # For a scaled rotation, sign probes are exact and Gaussian ones give a chi-squared mean.
    bound = DEVIATIONS * float(np.sqrt(2 / (width * points)))
    squared_norm = np.sum(params[0] ** 2)
    yield context.compare("jacobian", np.squeeze(outputs["jacobian"]), squared_norm, bound)
    yield context.compare(
        "gradient along W", np.vdot(outputs["gradients"]["block 0"], params[0]), 2 * squared_norm, bound
    )


@check("memory-width", "physics_loss", modes=modes.both(modes.exact, modes.has(MATRIX_FREE)), slow=True)
def memory_width(context: CheckContext) -> Iterator[Record]:
    """In a matrix-free mode, the peak memory of the loss and its gradient grows linearly with the width."""

    def at_width(width: int) -> Call:
        params = np.array(CONTRACTION), context.rng.uniform(0.3, 0.6, width)
        inputs = calling.collocation(np.linspace(0.5, 2, 4), width, 0.25, np.zeros(width))
        return partial(
            _instance(context, params, inputs, transition=ring_transition).differentiate,
            calling.only("total"),
        )

    yield memory_growth(context, "4 times the width", at_width(128), at_width(512), 4, power=1)
