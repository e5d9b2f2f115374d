"""Inputs that are far, out of reach, or behind a stationary point that is no minimum."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from silva_bench.checks.context import CheckContext
from silva_bench.checks.instance import Blocks, Instance, pullback
from silva_bench.checks.rows import check_rows, flagging, judge_rows
from silva_bench.frameworks import Array
from silva_bench.records import DTYPES, Record

Relation = Callable[[Any, Array, Array], Array]
"""`relation(xp, weights, x)`: the state of an input."""
# No relation here is worse conditioned at its answers, entry by entry.
CONDITION = 100


def _call(xp: Any, function: Any, inputs: Blocks, fixed: tuple, *, relation: Relation, **options: Any) -> Any:
    weights, state = inputs.values()
    result = function(
        lambda p, z, x: relation(xp, p[0], x), (weights,), state, *fixed, unknown="input", **options
    )
    return result["value"], result


def _inverse(
    context: CheckContext, relation: Relation, weights: Any, state: Any, start: Any, **options: Any
) -> Instance:
    options = {"relation": relation, "method": "root", "regularization": 0.0} | options
    inputs = {"weights": weights, "z": state}
    return flagging(Instance(context, _call, None, inputs, (np.array(start, float),), **options))


def _judge(instance: Instance, label: str, expected: Any, read: Any = np.asarray, **options: Any) -> Any:
    context, result = instance.context, instance.evaluate()
    bound = context.bound(CONDITION, tol=instance.settings["tol"])
    observed, expected = read(result["output"]), np.array(expected, float)
    return judge_rows(context, label, result["converged"], observed, expected, bound, floor=0.1, **options)


def _saturating(xp: Any, gain: Array, x: Array) -> Array:
    return xp.stack([xp.tanh(x[:, 0]), xp.exp(gain * x[:, 1]), xp.atan(x[:, 2])], axis=1)


@check_rows("saturation", "factor_solve", dtypes=DTYPES)
def saturation(context: CheckContext) -> Iterator[Record]:
    """Far inputs are reached; a state on or past an asymptote fails, and spoils no shared gradient."""
    reachable = [[0.5, 2, 1], [0.99, 1, 0], [0, 1e6, 0], [-0.5, 1, 0], [0, 1e-3, 1]]
    state = context.rounded(np.array([*reachable, [1, 1, 0], [1.5, 1, 0], [0, 0, 0], [0, np.nan, 0]], float))
    start = np.zeros_like(state)
    start[3:5, 2] = 30, -30
    sound = np.arange(len(state)) < len(reachable)
    expected = np.full_like(state, np.nan)
    expected[sound] = np.column_stack(
        [np.arctanh(state[sound, 0]), np.log(state[sound, 1]) / 2, np.tan(state[sound, 2])]
    )
    instance = _inverse(context, _saturating, 2.0, state, start)
    result, gradients = instance.run(pullback, sound[:, None] + 0 * start)
    bound = partial(context.bound, CONDITION, tol=instance.settings["tol"])
    yield from judge_rows(
        context, "input", result["converged"], result["output"], expected, bound(), floor=0.1
    )
    yield context.compare("gradient in the gain", gradients[0], -expected[sound, 1].sum() / 2, bound(1))


def _squares(xp: Any, units: Array, x: Array) -> Array:
    """Two turned coordinates, each squared and seen twice."""
    u, v = (x / units).T
    first, second = (0.6 * u + 0.8 * v) ** 2, (0.8 * u - 0.6 * v) ** 2
    return xp.stack([first, 2 * first, second, 2 * second], axis=1)


def _ellipse(xp: Any, axes: Array, x: Array) -> Array:
    return xp.sum(axes * x * x, axis=1, keepdims=True)


def _valley(xp: Any, units: Array, x: Array) -> Array:
    """Rosenbrock's residuals, and one that keeps the minimum's energy above zero."""
    u, v = (x / units).T
    return xp.stack([10 * (v - u * u), u, 0 * u], axis=1)


def _arctangents(xp: Any, shares: Array, x: Array) -> Array:
    return shares * xp.atan(x)


def _from_a_maximum(context: CheckContext) -> Iterator[Record]:
    # The start is a maximum, a saddle, or just beside one.
    state = np.array([[1, 2, 2, 1], [300, 100, 1, 1], [1, 1, -1, -1], [1, 1, 2, 2.0]])
    start, pulls = np.outer([0, 0, 0, 0.01], [1, 1]), state.reshape(-1, 2, 2) @ [1, 2]
    for method, weight, units in (("least_squares", 0.0, [1e4, 1e-4]), ("regularized", 0.5, [1.0, 1.0])):
        instance = _inverse(
            context, _squares, units, state, start * units, method=method, regularization=weight
        )
        squares = partial(_squares, np, np.array(units))
        expected = np.maximum(pulls - weight / 2, 0) / 5
        yield from _judge(instance, f"{method} from a maximum", expected, lambda x, of=squares: of(x)[:, ::2])


def _from_a_flat(context: CheckContext) -> Iterator[Record]:
    # The state is made for the minimum to lie there, and the starts are far out on a flat.
    shares, least = np.array([1.0, 2.0]), np.linspace(-1.5, 1.5, 6)[:, None]
    start = np.resize([[9.0], [-30.0], [3.0], [100.0]], least.shape)
    for method, weight in (("least_squares", 0.0), ("regularized", 0.02), ("regularized", 2.0)):
        state = shares * (np.arctan(least) + weight * least * (1 + least**2) / 5) + [0.2, -0.1]
        instance = _inverse(context, _arctangents, shares, state, start, method=method, regularization=weight)
        yield from _judge(instance, f"from a flat, with a penalty of {weight:g}", least)


@check_rows("true-minimum", "factor_solve", dtypes=DTYPES)
def true_minimum(context: CheckContext) -> Iterator[Record]:
    """A minimum is reached from a maximum, a flat or a curved valley; the least norm is not the greatest."""
    yield from _from_a_maximum(context)
    yield from _from_a_flat(context)

    units, start = np.array([1e3, 1e-3]), [[-1.2, 1.0], [0.0, 3.0], [2.0, -1.0]]
    instance = _inverse(context, _valley, units, [[0, 1, 0.1]] * 3, start * units, method="least_squares")
    yield from _judge(instance, "along a valley", np.ones((3, 2)), lambda x: x / units)

    # From (1, 0), where the norm is greatest, the only right outcomes are the least norm and a failure.
    instance = _inverse(
        context, _ellipse, [1.0, 4.0], [[1.0]] * 2, [[1.0, 0.0], [0.0, 0.4]], method="regularized"
    )
    yield from _judge(instance, "least norm", [[0, 0.5]] * 2, abs, due=np.array([False, True]))
