"""Solving a factor for its state or its input."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from silva_bench.checks.catalogue import check
from silva_bench.checks.modelled import Blocks, Modelled, Result, converged
from silva_bench.checks.search import search
from silva_bench.checks.trial import Trial
from silva_bench.records import DTYPES, Record, Verdict
from silva_problems.layers import FACTOR_PARAMETERS, FactorProblem, factor_cell, random_factor
from silva_reference.factor import Factor
from silva_reference.implicit import Solve

BUDGET = 500
CHANNELS = {"state": ("x", "z"), "input": ("z", "x")}
"""By unknown: the names of what is given and what is sought."""


def _call(xp: Any, function: Any, inputs: Blocks, fixed: tuple, **options: Any) -> Any:
    *params, given = inputs.values()
    result = function(partial(factor_cell, xp), tuple(params), given, *fixed, max_iter=BUDGET, **options)
    return result["value"], result


def pose(
    trial: Trial,
    drawn: Blocks,
    unknown: str,
    start: Any = None,
    method: str = "root",
    regularization: float = 0.0,
) -> Modelled:
    def model(solve: Solve, *inputs: np.ndarray) -> np.ndarray:
        factor = Factor(*inputs[:-1])
        row = factor.state if unknown == "state" else partial(factor.input, regularization=regularization)
        return np.array([row(solve, given) for given in inputs[-1]])

    given, sought = CHANNELS[unknown]
    inputs = {name: drawn[name] for name in (*FACTOR_PARAMETERS, given)}
    start = np.zeros_like(drawn[sought]) if start is None else start
    return Modelled(
        trial, _call, model, inputs, (start,), unknown=unknown, method=method, regularization=regularization
    )


def _solve(posed: Modelled) -> Result:
    """Through the gradient's program, which is compiled already."""
    return posed.differentiate(np.ones_like(posed.fixed[0]))[0]


@check("solve", "factor_solve", form=FactorProblem, dtypes=DTYPES)
def solve(trial: Trial) -> Iterator[Record]:
    """The state given the input, the input given the state, and the gradients of both."""
    drawn = trial.problem.draw(trial.rng)
    for unknown in CHANNELS:
        yield from pose(trial, drawn, unknown).judge(unknown)


@check("expansive", "factor_solve", problems=("factor",), form=FactorProblem)
def expansive(trial: Trial) -> Iterator[Record]:
    """A relation need not contract: W = 1.6 I is solved, though Picard diverges."""
    yield from pose(trial, trial.problem.draw(trial.rng) | {"W": 1.6 * np.eye(2)}, "state").judge()


@check("warm-start", "factor_solve", problems=("factor-tanh",), form=FactorProblem)
def warm_start(trial: Trial) -> Iterator[Record]:
    """A warm start at the answer costs no iteration and keeps the gradient; one elsewhere is no prior."""
    drawn = trial.problem.draw(trial.rng)
    for unknown in CHANNELS:
        answer = pose(trial, drawn, unknown).reference.output
        yield from pose(trial, drawn, unknown, answer + 1).judge(f"{unknown} from afar")
        posed = pose(trial, drawn, unknown, answer)
        yield from posed.judge(f"{unknown} from the answer")
        if "iterations" in posed.result:
            count = float(np.max(posed.result["iterations"]))
            yield trial.at_most(f"{unknown}: iterations", count, 0, "the warm start is not used")
        else:
            yield trial.record(Verdict.UNSUPPORTED, f"{unknown}: iterations", message="no count is reported")


@check("directions-inverse", "factor_solve", thorough="longer")
def directions_inverse(trial: Trial) -> Iterator[Record]:
    """Solving for the state and then for the input returns the input, over searched factors and sizes."""
    choices: dict[str, Any] = {
        "width": [2, 1, 3, 7] if trial.thorough or not trial.subject.compiles else [2],
        "curvature": [0.0, 0.2],
        "contraction": [0.0, 0.6, 0.99],
        "size": [1.0, 0.01, 100.0],
        "draw": range(8),
    }

    def judge(width: int, curvature: float, contraction: float, size: float, draw: int) -> Iterator[Record]:
        drawn = random_factor(np.random.default_rng([trial.case.seed, draw]), width, width, contraction)
        drawn |= {"the curvature": np.array(curvature), "x": size * drawn["x"], "b": size * drawn["b"]}
        there = pose(trial, drawn, "state")
        state = _solve(there)["output"]
        back = pose(trial, drawn | {"z": state}, "input")
        # Both solves leave a residual in proportion to the state, and the second one's condition applies.
        floor = float(np.linalg.norm(state))
        yield trial.compare("round trip", _solve(back)["output"], drawn["x"], 2 * back.bound(), floor=floor)

    yield search(trial, choices, judge)


@check("non-square-root", "factor_solve")
def non_square_root(trial: Trial) -> Iterator[Record]:
    """A root-find for an input that is wider or narrower than the state is refused."""
    for label, widths in (("narrower", (2, 4)), ("wider", (4, 2))):
        posed = pose(trial, random_factor(trial.rng, *widths), "input")
        yield trial.must_fail(label, partial(lambda posed: converged(posed.evaluate())["output"], posed))


@check("least-squares", "factor_solve")
def least_squares(trial: Trial) -> Iterator[Record]:
    """The over-determined input minimises the energy; its gradient includes the residual's curvature."""
    yield from pose(trial, random_factor(trial.rng, 2, 4), "input", method="least_squares").judge()


@check("regularized", "factor_solve")
def regularized(trial: Trial) -> Iterator[Record]:
    """The under-determined input minimises the penalised energy; with no penalty it has the least norm."""
    drawn = random_factor(trial.rng, 4, 2)
    for label, weight in (("penalised", 0.3), ("least norm", 0.0)):
        yield from pose(trial, drawn, "input", method="regularized", regularization=weight).judge(label)


def _call_guess_loss(xp: Any, function: Any, inputs: Blocks, fixed: tuple, tol: float) -> Any:
    *params, x, weight = inputs.values()
    result = function(
        partial(factor_cell, xp),
        tuple(params),
        lambda x: x @ weight.T,
        x,
        state_dim=len(weight),
        tol=tol,
        max_iter=BUDGET,
    )
    return result["loss"], result


@check("guess-loss", "factor_guess_loss")
def guess_loss(trial: Trial) -> Iterator[Record]:
    """The loss of a learned initial guess trains the guess and leaves the cell alone."""
    drawn = random_factor(trial.rng)
    factor = Factor(*(drawn[name] for name in FACTOR_PARAMETERS))

    def model(solve: Solve, *inputs: np.ndarray) -> np.ndarray:
        x, weight = inputs[-2:]
        # The drawn values, not the model's inputs, so that no gradient passes through the state.
        states = np.array([factor.state(solve, row) for row in drawn["x"]])
        return np.sum((x @ weight.T - states) ** 2) / len(x)

    inputs = {name: drawn[name] for name in (*FACTOR_PARAMETERS, "x")} | {
        "the guess": trial.rng.normal(size=(2, 2))
    }
    yield from Modelled(trial, _call_guess_loss, model, inputs).judge()
