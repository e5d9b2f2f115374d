"""The factor's residual, its sensitivities, and Gaussian beliefs through them."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.factor.solves import BUDGET, CHANNELS
from silva_bench.checks.instance import Blocks, converged
from silva_bench.frameworks import Arrays, Tree
from silva_bench.records import Record
from silva_problems.layers import FACTOR_PARAMETERS, FactorProblem, factor_cell, random_factor
from silva_reference.factor import Factor, entropy

PARTS = {
    "to_state": ("mean", "covariance"),
    "to_input": ("mean", "covariance"),
    "message": ("precision", "information"),
    "posterior": ("mean", "covariance"),
}


def _program(arrays: Arrays, function: Any, *inputs: Tree, **options: Any) -> Tree:
    return function(partial(factor_cell, arrays.xp), *inputs, max_iter=BUDGET, **options)


def _params(drawn: Blocks) -> tuple[np.ndarray, ...]:
    return tuple(drawn[name] for name in FACTOR_PARAMETERS)


def _condition(factor: Factor, drawn: Blocks) -> float:
    """The worst of either channel's Jacobian, over the batch."""
    points = zip(drawn["x"], drawn["z"], strict=True)
    return max(np.linalg.cond(matrix) for point in points for matrix in factor.linearise(*point)[1:])


@check("sensitivity", "factor_linearise", problems=("factor-tanh",))
def sensitivity(context: CheckContext) -> Iterator[Record]:
    """Residual, energy and polarities; sensitivities in both directions, dense and as products."""
    for unknown, input_dim, directions in (("state", 4, 1), ("input", 2, 2)):
        drawn = random_factor(context.rng, input_dim, 2)
        factor, points = Factor(*_params(drawn)), list(zip(drawn["x"], drawn["z"], strict=True))
        tangent, cotangent = (context.rng.normal(size=drawn[name].shape) for name in CHANNELS[unknown])
        inputs = _params(drawn), drawn["x"], drawn["z"], tangent, cotangent
        result = converged(context.run(_program, *inputs, unknown=unknown, tol=context.tol))
        residual = np.array([factor.linearise(*point)[0] for point in points])
        matrices = np.array([factor.sensitivity(*point, unknown) for point in points])
        expected = {
            "residual": residual,
            "energy": np.sum(residual**2, axis=-1) / 2,
            "sensitivity": matrices,
            "jvp": np.einsum("bij,bj->bi", matrices, tangent),
            "vjp": np.einsum("bij,bi->bj", matrices, cotangent),
        } | ({"directions": np.array(directions)} if "directions" in result else {})
        for name, value in expected.items():
            yield context.compare(
                f"{unknown}: {name}", result[name], value, context.bound(_condition(factor, drawn))
            )


@check(
    "non-square-sensitivity",
    "factor_linearise",
    problems=("factor-tanh",),
    options=("regularization",),
    costly=True,
)
def non_square_sensitivity(context: CheckContext) -> Iterator[Record]:
    """The sensitivity of an input narrower or wider than the state, with and without a penalty."""
    for (input_dim, state_dim), weight in (
        ((2, 4), 0.0),
        ((2, 4), 0.3),
        ((4, 2), 0.0),
        ((4, 2), 0.3),
        ((2, 2), 0.3),
    ):
        drawn = random_factor(context.rng, input_dim, state_dim)
        factor, x, z = Factor(*_params(drawn)), drawn["x"], drawn["z"]
        result = context.run(
            _program, _params(drawn), x, z, z, x, unknown="input", regularization=weight, tol=context.tol
        )
        expected = []
        for _, in_x, in_z in map(factor.linearise, x, z):
            # The penalty is a further block of equations, and `lstsq` gives the solution of least norm.
            matrix = np.vstack([in_x, np.sqrt(weight) * np.eye(input_dim)])
            expected.append(-np.linalg.lstsq(matrix, np.pad(in_z, ((0, input_dim), (0, 0))), rcond=None)[0])
        # The normal equations square the condition number.
        bound = context.bound(_condition(factor, drawn), 1, tol=0.0)
        quantity = f"{input_dim} inputs, {state_dim} states, penalty {weight:g}"
        yield context.compare(quantity, converged(result)["sensitivity"], expected, bound)


@check("beliefs", "factor_beliefs", form=FactorProblem)
def beliefs(context: CheckContext) -> Iterator[Record]:
    """Gaussians pushed both ways, the likelihood message apart from the posterior, entropy, free energy."""
    drawn = context.problem.draw(context.rng)

    def belief(mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        spread = 0.3 * context.rng.normal(size=(*mean.shape, mean.shape[-1]))
        return mean, spread @ spread.swapaxes(1, 2) + 0.3 * np.eye(mean.shape[-1])

    factor, on_input, on_state = Factor(*_params(drawn)), belief(drawn["x"]), belief(drawn["z"])
    result = converged(context.run(_program, _params(drawn), on_input, on_state, tol=context.tol))
    rows = list(zip(zip(*on_input, strict=True), zip(*on_state, strict=True), strict=True))
    expected = [factor.beliefs(*row) for row in rows]
    # A covariance takes the sensitivity twice, and that depends on a solved point.
    bound = context.bound(_condition(factor, drawn), 2, state=drawn["z"])
    for name, parts in PARTS.items():
        for index, part in enumerate(parts):
            yield context.compare(
                f"{name}: {part}", result[name][index], [row[name][index] for row in expected], bound
            )
    yield context.compare("entropy", result["entropy"], list(map(entropy, on_input[1])), bound, floor=1.0)
    energies = [factor.free_energy(*row) for row in rows]
    yield context.compare("free energy", result["free_energy"], energies, bound, floor=1.0)
