"""Solving a factor for its state or its input."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.instance import Blocks, Instance, Result
from silva_bench.checks.search import search
from silva_bench.records import DTYPES, Record, Verdict
from silva_problems.layers import FACTOR_PARAMETERS, FactorProblem, factor_cell, random_factor
from silva_reference.factor import Factor
from silva_reference.implicit import Solve

BUDGET = 500
CHANNELS = {"state": ("x", "z"), "input": ("z", "x")}
"""By unknown: the names of what is given and what is sought."""


def _call(xp: Any, function: Any, inputs: Blocks, fixed: tuple, **options: Any) -> Any:
    *params, given = inputs.values()
    result = function(partial(factor_cell, xp), tuple(params), given, *fixed, **options)
    return result["value"], result


def factor_instance(
    context: CheckContext,
    drawn: Blocks,
    unknown: str,
    start: Any = None,
    method: str = "root",
    regularization: float = 0.0,
) -> Instance:
    def model(solve: Solve, *inputs: np.ndarray) -> np.ndarray:
        factor = Factor(*inputs[:-1])
        row = factor.state if unknown == "state" else partial(factor.input, regularization=regularization)
        return np.array([row(solve, given) for given in inputs[-1]])

    given, sought = CHANNELS[unknown]
    inputs = {name: drawn[name] for name in (*FACTOR_PARAMETERS, given)}
    start = np.zeros_like(drawn[sought]) if start is None else start
    return Instance(
        context,
        _call,
        model,
        inputs,
        (start,),
        unknown=unknown,
        method=method,
        regularization=regularization,
        max_iter=BUDGET,
    )


def _solve(instance: Instance) -> Result:
    """Through the gradient's program, which is compiled already."""
    return instance.differentiate(np.ones_like(instance.fixed[0]))


@check("solve", "factor_solve", form=FactorProblem, dtypes=DTYPES)
def solve(context: CheckContext) -> Iterator[Record]:
    """The state given the input, the input given the state, and the gradients of both."""
    drawn = context.problem.draw(context.rng)
    for unknown in CHANNELS:
        yield from factor_instance(context, drawn, unknown).judge(unknown)


@check("expansive", "factor_solve", problems=("factor",), form=FactorProblem)
def expansive(context: CheckContext) -> Iterator[Record]:
    """A relation need not contract: W = 1.6 I is solved, though Picard diverges."""
    yield from factor_instance(
        context, context.problem.draw(context.rng) | {"W": 1.6 * np.eye(2)}, "state"
    ).judge()


@check("warm-start", "factor_solve", problems=("factor-tanh",), form=FactorProblem)
def warm_start(context: CheckContext) -> Iterator[Record]:
    """A warm start at the answer costs no iteration and keeps the gradient; one elsewhere is no prior."""
    drawn = context.problem.draw(context.rng)
    for unknown in CHANNELS:
        answer = factor_instance(context, drawn, unknown).reference.output
        yield from factor_instance(context, drawn, unknown, answer + 1).judge(f"{unknown} from afar")
        instance = factor_instance(context, drawn, unknown, answer)
        yield from instance.judge(f"{unknown} from the answer")
        if "iterations" in instance.result:
            count = float(np.max(instance.result["iterations"]))
            yield context.at_most(f"{unknown}: iterations", count, 0, "the warm start is not used")
        else:
            yield context.record(
                Verdict.UNSUPPORTED, f"{unknown}: iterations", message="no count is reported"
            )


@check("directions-inverse", "factor_solve", thorough="longer")
def directions_inverse(context: CheckContext) -> Iterator[Record]:
    """Solving for the state and then for the input returns the input, over searched factors and sizes."""
    choices: dict[str, Any] = {
        "width": [2, 1, 3, 7] if context.thorough or not context.subject.compiles else [2],
        "curvature": [0.0, 0.2],
        "contraction": [0.0, 0.6, 0.99],
        "size": [1.0, 0.01, 100.0],
        "draw": range(8),
    }

    def judge(width: int, curvature: float, contraction: float, size: float, draw: int) -> Iterator[Record]:
        drawn = random_factor(np.random.default_rng([context.case.seed, draw]), width, width, contraction)
        drawn |= {"the curvature": np.array(curvature), "x": size * drawn["x"], "b": size * drawn["b"]}
        there = factor_instance(context, drawn, "state")
        state = _solve(there)["output"]
        back = factor_instance(context, drawn | {"z": state}, "input")
        # Both solves leave a residual in proportion to the state, and the second one's condition applies.
        floor = float(np.linalg.norm(state))
        yield context.compare("round trip", _solve(back)["output"], drawn["x"], 2 * back.bound(), floor=floor)

    yield search(context, choices, judge)


@check("non-square-root", "factor_solve")
def non_square_root(context: CheckContext) -> Iterator[Record]:
    """A root-find for an input that is wider or narrower than the state is refused."""
    square = factor_instance(context, random_factor(context.rng), "input")
    for label, widths in (("narrower", (2, 4)), ("wider", (4, 2))):
        instance = factor_instance(context, random_factor(context.rng, *widths), "input")
        yield instance.must_fail(label, square)


@check("least-squares", "factor_solve")
def least_squares(context: CheckContext) -> Iterator[Record]:
    """The over-determined input minimises the energy; its gradient includes the residual's curvature."""
    yield from factor_instance(
        context, random_factor(context.rng, 2, 4), "input", method="least_squares"
    ).judge()


@check("regularized", "factor_solve")
def regularized(context: CheckContext) -> Iterator[Record]:
    """The under-determined input minimises the penalised energy; with no penalty it has the least norm."""
    drawn = random_factor(context.rng, 4, 2)
    for label, weight in (("penalised", 0.3), ("least norm", 0.0)):
        yield from factor_instance(
            context, drawn, "input", method="regularized", regularization=weight
        ).judge(label)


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
def guess_loss(context: CheckContext) -> Iterator[Record]:
    """The loss of a learned initial guess trains the guess and leaves the cell alone."""
    drawn = random_factor(context.rng)
    factor = Factor(*(drawn[name] for name in FACTOR_PARAMETERS))

    def model(solve: Solve, *inputs: np.ndarray) -> np.ndarray:
        x, weight = inputs[-2:]
        # The drawn values, not the model's inputs, so that no gradient passes through the state.
        states = np.array([factor.state(solve, row) for row in drawn["x"]])
        return np.sum((x @ weight.T - states) ** 2) / len(x)

    inputs = {name: drawn[name] for name in (*FACTOR_PARAMETERS, "x")} | {
        "the guess": context.rng.normal(size=(2, 2))
    }
    yield from Instance(context, _call_guess_loss, model, inputs).judge()
