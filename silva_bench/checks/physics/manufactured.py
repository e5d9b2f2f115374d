"""Transitions built to have a known trajectory."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from silva_bench.checks import modes
from silva_bench.checks.catalogue import check
from silva_bench.checks.growth import Call, memory_growth
from silva_bench.checks.physics import calling
from silva_bench.checks.trial import Trial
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


def _run(trial: Trial, params: Any, inputs: Any, *mix: Any, **settings: Any) -> calling.Outputs:
    defaults = {
        "transition": affine_transition,
        "readout": whole_state,
        "dynamics": _forced_decay,
        "tol": trial.tol,
    }
    return trial.run(
        calling.differentiate if mix else calling.evaluate, params, inputs, *mix, **defaults | settings
    )


@check("exact-trajectory", "physics_loss", form=OdeProblem, problems=("linear-ivp", "reaction-diffusion"))
def exact_trajectory(trial: Trial) -> Iterator[Record]:
    """A transition built on the ODE's solution gives that solution, its derivative and no loss."""
    problem = trial.problem
    width, times = len(problem.initial_state), np.linspace(problem.span[0], problem.span[1], 21)
    params = (*problem.exponentials, matrix_with_norm(trial.rng, width, CONTRACTION))
    inputs = calling.inputs_for(times, width, times[0], problem.initial_state)
    outputs = _run(trial, params, inputs, transition=manufactured_transition, dynamics=problem.dynamics)
    solution = problem.solution(times)
    bound = trial.bound(CONDITION, 1, state=solution)
    yield trial.compare("prediction", outputs["prediction"], solution, trial.bound(CONDITION, state=solution))
    yield trial.compare(
        "time_derivative",
        outputs["time_derivative"],
        problem.dynamics(numpy_namespace(), times, solution),
        bound,
    )
    size = float(np.sqrt(abs(outputs["total"].item())) / np.linalg.norm(solution[0]))
    yield trial.at_most("square root of the loss", size, bound, "the exact solution has a loss")


def _affine(trial: Trial, width: int, points: int) -> tuple[Any, Any, dict[str, np.ndarray]]:
    """Parameters, inputs and right answers for z = Wz + bt with W a scaled rotation."""
    matrix = CONTRACTION * np.linalg.qr(trial.rng.normal(size=(width, width)))[0]
    b = trial.rng.uniform(1, 2, width)
    inputs = calling.inputs_for(np.linspace(0.5, 2, points), width, 0.25, np.zeros(width))
    rate = np.linalg.solve(np.eye(width) - matrix, b) * np.ones((points, 1))
    z = inputs["times"] * rate
    residual = np.sum((rate - _forced_decay(numpy_namespace(), inputs["times"], z)) ** 2, axis=-1).mean()
    return (matrix, b), inputs, {"prediction": z, "time_derivative": rate, "residual": residual}


@check("affine", "physics_loss", problems=("manufactured-affine",))
def affine(trial: Trial) -> Iterator[Record]:
    """z = az + bt against an ODE that depends on time."""
    params, inputs, expected = _affine(trial, 1, 4)
    outputs = _run(trial, params, inputs)
    bound = trial.bound(CONDITION, 1, state=expected["prediction"])
    for name, value in expected.items():
        yield trial.compare(name, np.squeeze(outputs[name]), np.squeeze(value), bound)


@check("flat-dynamics", "physics_loss")
def flat_dynamics(trial: Trial) -> Iterator[Record]:
    """Dynamics shaped (M,) against a prediction shaped (M, 1) are refused or read rightly."""
    params, inputs, expected = _affine(trial, 1, 4)
    bound = trial.bound(CONDITION, 1, state=expected["prediction"])

    def attempt() -> Record:
        residual = _run(trial, params, inputs, dynamics=_flat_decay)["residual"]
        return trial.compare("residual", np.squeeze(residual), expected["residual"], bound)

    yield trial.right_or_loud("residual", attempt)


@check("row-mixing", "physics_loss", modes=modes.exact)
def row_mixing(trial: Trial) -> Iterator[Record]:
    """A transition that mixes collocation points is solved as one system, or refused."""
    b = trial.rng.uniform(1, 2, 2)
    inputs = calling.inputs_for(np.linspace(0.5, 2, 4), 2, 0.25, np.zeros(2))

    def attempt() -> Record:
        rate = _run(trial, (np.array(CONTRACTION), b), inputs, transition=row_mixing_transition)[
            "time_derivative"
        ]
        expected = CONDITION * b * np.ones((4, 1))
        return trial.compare("time_derivative", rate, expected, trial.bound(CONDITION, 1, state=expected))

    yield trial.right_or_loud("time_derivative", attempt)


@check("jacobian-penalty", "physics_loss", modes=modes.exact)
def jacobian_penalty(trial: Trial) -> Iterator[Record]:
    """With the subject's own probes, the Jacobian term estimates |W|_F^2 and its gradient 2W."""
    width, points = 16, 128
    params, inputs, _ = _affine(trial, width, points)
    outputs = _run(trial, params, inputs, calling.only("jacobian"), jacobian_weight=calling.JACOBIAN_WEIGHT)
    if "jacobian" not in outputs:
        yield trial.record(Verdict.UNSUPPORTED, message="there is no Jacobian term")
        return
    # For a scaled rotation, sign probes are exact and Gaussian ones give a chi-squared mean.
    bound = DEVIATIONS * float(np.sqrt(2 / (width * points)))
    squared_norm = np.sum(params[0] ** 2)
    yield trial.compare("jacobian", np.squeeze(outputs["jacobian"]), squared_norm, bound)
    yield trial.compare(
        "gradient along W", np.vdot(outputs["gradients"][0], params[0]), 2 * squared_norm, bound
    )


@check("memory-width", "physics_loss", modes=modes.both(modes.exact, modes.has(MATRIX_FREE)), slow=True)
def memory_width(trial: Trial) -> Iterator[Record]:
    """In a matrix-free mode, the peak memory of the loss and its gradient grows linearly with the width."""

    def at_width(width: int) -> Call:
        params = np.array(CONTRACTION), trial.rng.uniform(0.3, 0.6, width)
        inputs = calling.inputs_for(np.linspace(0.5, 2, 4), width, 0.25, np.zeros(width))
        return lambda: _run(trial, params, inputs, calling.only("total"), transition=ring_transition)

    yield memory_growth(trial, "4 times the width", at_width(128), at_width(512), 4, power=1)
