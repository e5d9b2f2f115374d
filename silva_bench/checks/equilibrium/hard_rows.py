"""Batches in which each row defeats another stopping rule or shortcut."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from silva_bench.checks import modes
from silva_bench.checks.context import CheckContext
from silva_bench.checks.equilibrium.instance import FixedPoint
from silva_bench.checks.instance import pullback
from silva_bench.checks.rows import FLAG_ROWS, check_rows, flagging, judge_rows
from silva_bench.frameworks import Array
from silva_bench.records import DTYPES, Record
from silva_bench.subjects.modes import BEYOND_CONTRACTIONS, PLAIN_LIMIT
from silva_problems.fixed_points import matrix_with_norm
from silva_reference.fixed_points import Equilibrium

Params = tuple[Array, ...]
# Long enough for an accelerated solver to run far out, where a drift has faded.
DRIFT_BUDGET = 100
LOOSE_TOLERANCE = 1e-3
SLOWEST = 0.99
# Enough for plain steps at that contraction to reach the rounding floor.
PLAIN_STEPS = 4000


def _judge(instance: FixedPoint, label: str, expected: np.ndarray, condition: float, **options: Any) -> Any:
    context, result = instance.context, instance.evaluate()
    bound = context.bound(condition, tol=instance.settings["tol"])
    return judge_rows(context, label, result["converged"], result["output"], expected, bound, **options)


def _drifting(xp: Any, params: Params, z: Array) -> Array:
    speeds, level = params
    t = z[:, :1]
    shapes = [
        xp.ones_like(t),
        xp.exp(-t),
        xp.exp(-t * t),
        1 / (1 + t * t),
        1 - 2 * xp.astype(t > 1, t.dtype),
        -t,
    ]
    moved = t + xp.sum(speeds * xp.concat(shapes, axis=1), axis=1, keepdims=True)
    return xp.concat([moved, (z[:, 1:] + level) / 2], axis=1)


@check_rows("rootless-rows", "fixed_point", modes=modes.loud_backward, dtypes=DTYPES, cross="modes")
def rootless_rows(context: CheckContext) -> Iterator[Record]:
    """An entry that drifts, steadily or ever more slowly, or that cycles, fails beside a large one."""
    speeds = np.kron(np.diag([1e-3, 1, 0.1, 0.1, 0.03, 0])[:5], np.ones((2, 1)))
    # The last two rows contract to 1.
    speeds = np.vstack([speeds, [[0.5, 0, 0, 0, 0, 0.5]] * 2])
    level = np.resize([1.0, 1e3], (len(speeds), 1))
    expected = np.where(speeds[:, -1:] > 0, np.hstack([np.ones_like(level), level]), np.nan)
    instance = FixedPoint(context, {"speeds": speeds, "level": level}, np.full_like(expected, 0.9), _drifting)
    flagging(instance).settings |= {"withheld": ("tol",), "max_iter": DRIFT_BUDGET}
    yield from _judge(instance, "default tolerance", expected, 2, due=False)
    # A tolerance that is given applies to the row's norm, so here the second entry rests at zero.
    speeds, expected = speeds[2::2], expected[2::2] * [1, 0]
    params, start = {"speeds": speeds, "level": 0 * level[2::2]}, np.resize([0.9, 0], expected.shape)
    alone = FixedPoint(context, params, start, _drifting)
    alone.settings |= {FLAG_ROWS: True, "max_iter": DRIFT_BUDGET, "tol": LOOSE_TOLERANCE}
    yield from _judge(alone, "loose tolerance", expected, 2)


def _special(xp: Any, params: Params, z: Array) -> Array:
    slopes, source, offset, wall = params
    return xp.minimum((slopes * z + offset) - offset + source, wall)


@check_rows("special-rows", "fixed_point", modes=modes.has(PLAIN_LIMIT), dtypes=DTYPES)
def special_rows(context: CheckContext) -> Iterator[Record]:
    """Zero, free and cancelling entries, a walk to a wall, and states whose squares overflow or vanish."""
    huge = np.finfo(context.case.dtype).max ** 0.7
    # Each entry: slope, source, an offset that cancels, the wall, the start and the root.
    half, walk = (0.5, 1, 0, np.inf, 0, 2), (1, 1, 0, 40, 0, 40)
    entries = [
        [(0.9, 0, 0, np.inf, 1, 0), half],
        [(0.9, 0, 0, np.inf, 1, 0), (0.5, 0, 0, np.inf, -1, 0)],
        [(1, 0, 0, np.inf, 3, 3), half],
        [(0.5, 1, 0, np.inf, 2, 2)] * 2,
        [walk, half],
        [(-0.95, 1.95, 0, np.inf, 0, 1), half],
        [(SLOWEST, 0.01, 0, np.inf, 1.001, 1), half],
        [(0.5, huge, 0, np.inf, 0, 2 * huge), (0.8, huge, 0, np.inf, 0, 5 * huge)],
        *(
            [(0.5, size, 2, np.inf, 0, 2 * size), (-0.7, size, 2, np.inf, 0, size / 1.7)]
            for size in (0.03, 1e-3)
        ),
        [(0.5, 1 / huge, 0, np.inf, 0, 2 / huge), (0.8, 1 / huge, 0, np.inf, 0, 5 / huge)],
    ]
    *params, start, root = np.moveaxis(np.array(entries), 2, 0)
    named = dict(zip(("slopes", "source", "offset", "wall"), params, strict=True))
    result = flagging(instance := FixedPoint(context, named, start, _special)).evaluate()
    # An entry that is zero, or small by cancellation, is measured against its terms.
    unit = np.where(root == 0, 1, abs(root) + named["offset"])
    bound = context.bound(1 / (1 - SLOWEST), tol=instance.settings["tol"])
    yield from judge_rows(
        context, "root", result["converged"], result["output"] / unit, root / unit, bound, floor=1.0
    )


def _cell(xp: Any, params: Params, z: Array) -> Array:
    weights, x, units, bend = params
    inner = xp.sum(weights * (z / units)[:, None], axis=2) + x
    return units * (inner + bend * (xp.tanh(inner) - inner))


def _cells(context: CheckContext, weights: Any, units: Any, bend: Any) -> tuple[FixedPoint, Equilibrium]:
    """One matrix for each row, and the reference in units of 1."""
    x = context.rng.uniform(0.5, 1, np.shape(weights)[:2]) * np.resize([1, 0.01, 0.1], (len(weights), 1))
    params = {"weights": weights, "x": x, "units": units + 0 * x, "bend": bend + 0 * x}
    instance = flagging(FixedPoint(context, params, 0 * x, _cell))
    weights, x, units, bend = instance.params
    return instance, Equilibrium(instance.f, (weights, x, np.ones_like(units), bend), 0 * x)


def _judge_cells(instance: FixedPoint, reference: Equilibrium) -> Iterator[Record]:
    """The root and the gradient in x, with each entry in its own unit."""
    context, units, tol = instance.context, instance.inputs["units"], instance.settings["tol"]
    result, gradients = instance.run(pullback, instance.cotangent / units)
    size = np.linalg.norm(reference.z, axis=1, keepdims=True)
    observed, bound = result["output"] / units / size, context.bound(reference.condition, tol=tol)
    yield from judge_rows(
        context, "root", result["converged"], observed, reference.z / size, bound, floor=1.0
    )
    expected = reference.pull_back(reference.adjoint(instance.cotangent))[1]
    bound = context.bound(reference.condition, 1, tol=tol)
    yield context.compare("gradient in x", gradients[1], expected, bound, by_row=True)


@check_rows("mixed-units", "fixed_point", modes=modes.has(PLAIN_LIMIT), dtypes=DTYPES)
def mixed_units(context: CheckContext) -> Iterator[Record]:
    """Slow contractions that rotate or do not, among coupled entries whose units are twelve decades apart."""
    width, weights = 8, []
    for radius in (0.5, 0.9, 0.97):
        drawn = context.rng.normal(size=(width, width))
        blocks = np.kron(np.diag([0.3, 1]), matrix_with_norm(context.rng, width // 2, 1.0))
        for matrix in (drawn + drawn.T, drawn @ drawn.T, np.linalg.qr(drawn)[0], blocks):
            weights.append(radius * matrix / np.linalg.norm(matrix, 2))
    units = np.repeat([1e6, 1e-6], width // 2) ** context.rng.uniform(0.3, 1, (len(weights), 1))
    yield from _judge_cells(*_cells(context, np.array(weights), units, 1.0))


@check_rows("rescue", "fixed_point", modes=modes.has(BEYOND_CONTRACTIONS), dtypes=DTYPES, cross="modes")
def rescue(context: CheckContext) -> Iterator[Record]:
    """Rows whose only root plain steps circle or flee are solved and differentiated."""
    width, weights = 4, []
    for radius in (0.5, 1.3, 2.0):
        basis = np.linalg.qr(context.rng.normal(size=(width, width)))[0]
        # A negative definite matrix makes z - f(z) monotone, so there is one root.
        weights += [-radius * basis * np.linspace(0.3, 1, width) @ basis.T] * 3
    weights += [1.6 * np.eye(width) + matrix_with_norm(context.rng, width, 0.2), -1.6 * np.eye(width)]
    bend = (np.arange(len(weights)) < len(weights) - 2)[:, None] * 1.0
    yield from _judge_cells(*_cells(context, np.array(weights), 1.0, bend))


def _mixing(xp: Any, params: Params, z: Array) -> Array:
    return xp.sum(params[0] * z[:, None], axis=2)


@check_rows("conserved-mass", "fixed_point", modes=modes.has(PLAIN_LIMIT), dtypes=DTYPES)
def conserved_mass(context: CheckContext) -> Iterator[Record]:
    """Lazy Markov chains, of which any multiple of the limit is a root, keep their mass."""
    width, paces = 8, np.repeat([1 / 2, 1 / 8, 1 / 32], 4)[:, None, None]
    # Dyadic weights, so that rounding them conserves mass too.
    moves = (context.rng.multinomial(56, np.full(width, 1 / width), (len(paces), width)) + 1) / 64
    chains = ((1 - paces) * np.eye(width) + paces * moves).swapaxes(1, 2)
    start = context.rounded(context.rng.uniform(0, 1, (len(paces), width)))
    limit = (np.linalg.matrix_power(chains, PLAIN_STEPS) @ start[..., None])[..., 0]
    instance = flagging(FixedPoint(context, {"chains": chains}, start, _mixing))
    yield from _judge(instance, "limit", limit, 1 / paces.min())
