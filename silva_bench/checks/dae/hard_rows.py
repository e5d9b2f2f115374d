"""Batches of steps that are hard for Newton's method, against closed forms."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from silva_bench.checks import modes
from silva_bench.checks.context import CheckContext
from silva_bench.checks.dae.branches import FOLDED
from silva_bench.checks.dae.instance import DaeSteps, Y
from silva_bench.checks.dae.probes import GROWTH
from silva_bench.checks.instance import pullback
from silva_bench.checks.rows import check_rows, flagging, judge_rows
from silva_bench.records import DTYPES, Record
from silva_bench.subjects.modes import PRINCIPAL_ROOT
from silva_problems.daes import DaeProblem, Equations, Field

# The closed forms are those of backward Euler.
by_euler = partial(
    check_rows,
    function="dae_step",
    dtypes=DTYPES,
    modes=modes.both(modes.has(PRINCIPAL_ROOT), lambda mode: mode.method.name == "backward-euler"),
)
TURN = np.array([[0.6, 0.8], [-0.8, 0.6]])
# No case here has stage equations whose condition, entry by entry, is worse.
CONDITION = 10


def _step(context: CheckContext, y: Any, z: Any, size: float, *fields: Field, **parameters: Any) -> DaeSteps:
    y = np.array(y, float)
    z = y[:, :0] if z is None else np.array(z, float)
    problem = DaeProblem(
        name="",
        equations=Equations(*fields),
        parameters=parameters,
        differential=(*y[0],),
        algebraic=(*z[0],),
    )
    return flagging(DaeSteps(context, problem, y, z, (0.0, size)))


def _judge(
    instance: DaeSteps, label: str, expected: Any, read: Any = np.asarray, slow: bool = False, **options: Any
) -> Iterator[Record]:
    """With the subject's own choice of linear solver and, in float64 and unless `slow`, with GMRES too."""
    context = instance.context
    bound = context.bound(CONDITION, tol=instance.settings["tol"])
    both = context.offers("linear_solver") and context.case.dtype == "float64" and not slow
    for name, settings in [(label, {}), (f"{label} by GMRES", {"linear_solver": "gmres"})][: 1 + both]:
        result = instance.evaluate(**settings)
        observed = read(result["output"])
        yield from judge_rows(context, name, result["converged"], observed, expected, bound, **options)


def _logistic_step(y: np.ndarray, size: float) -> np.ndarray:
    return np.where(y > 0, (size - 1 + np.sqrt((1 - size) ** 2 + 4 * size * y)) / (2 * size), 0)


def _turned(xp: Any, params: Any, t: Any, y: Any, z: Any) -> Any:
    growing, decaying = params[0] @ y
    return xp.stack([growing * (1 - growing), -decaying]) @ params[0]


@by_euler("growing-modes")
def growing_modes(context: CheckContext) -> Iterator[Record]:
    """Modes that outgrow the step end on the continued root: paired, absent, hidden or in a constraint."""
    y = np.array([[0.01, 0.02, 0.0], [1e-4, 0.9, 0.9], [0.9, 0.8, 0.7], [0.0, 0.0, 0.0], [0.1, 0.2, 2.0]])
    instance = _step(context, y, None, 2.0, lambda xp, p, t, y, z: y * (1 - y))
    yield from _judge(instance, "three species", _logistic_step(y, 2.0))

    y = np.array([[0.01], [0.03], [0.6]])
    instance = _step(
        context, y, y * (1 - y), 10.0, lambda xp, p, t, y, z: z, lambda xp, p, t, y, z: z - y * (1 - y)
    )
    yield from _judge(
        instance, "in the constraint", _logistic_step(y, 10.0), lambda states: states[:, :1], slow=True
    )

    y = np.array([[1e-3, 3.0], [0.01, -1.0], [0.7, 1.0], [0.05, 0.5]])
    instance = _step(context, y @ TURN, None, 3.0, _turned, turn=TURN)
    expected = np.column_stack([_logistic_step(y[:, 0], 3.0), y[:, 1] / 4])
    result = instance.evaluate()
    bound = context.bound(CONDITION, tol=instance.settings["tol"])
    yield from judge_rows(context, "turned", result["converged"], result["output"] @ TURN.T, expected, bound)


@by_euler("rough-equations")
def rough_equations(context: CheckContext) -> Iterator[Record]:
    """Stiff contacts, an infinite slope, a diode, a constant that cancels, and entries 1e6 apart."""
    y = np.linspace(0.05, 1.5, 12).reshape(2, 6)
    instance = _step(context, y, None, 1.0, lambda xp, p, t, y, z: 1e4 * xp.where(y < 0, -y, 0) - 1)
    yield from _judge(instance, "contacts", np.where(y > 1, y - 1, (y - 1) / (1 + 1e4)))

    y = np.array([[0.0], [0.25]])
    instance = _step(context, y, None, 0.25, lambda xp, p, t, y, z: 1 - xp.sqrt(y))
    yield from _judge(instance, "square root", ((np.sqrt(1.0625 + 4 * y) - 0.25) / 2) ** 2)

    # From guesses of zero, far up an exponential, and on the flat of an arctangent.
    y = np.array([[1e6, 0.5], [1.0, 30.0], [1e-3, -4.0]])
    instance = _step(
        context,
        y,
        0 * y,
        0.1,
        lambda xp, p, t, y, z: -y,
        lambda xp, p, t, y, z: xp.stack([xp.expm1(z[0]) - y[0], xp.atan(z[1] - y[1])]),
    )
    yield from _judge(
        instance, "far guesses", np.column_stack([y / 1.1, np.log1p(y[:, 0] / 1.1), y[:, 1] / 1.1]), slow=True
    )

    y = np.geomspace(1e-9, 1e-2, 4)[:, None]
    instance = _step(context, y, y, 0.1, lambda xp, p, t, y, z: -y, lambda xp, p, t, y, z: xp.exp(z) - 1 - y)
    yield from _judge(instance, "cancelling", np.hstack([y / 1.1, np.log1p(y / 1.1)]), floor=0.1)

    y = np.array([[1e6, 1.0]] * 4)
    instance = _step(context, y, None, 0.5, lambda xp, p, t, y, z: -p[0] * y * y, rates=1 / y[0])
    yield from _judge(instance, "entries apart", y * (3**0.5 - 1))


def upper_branch(y: np.ndarray) -> np.ndarray:
    """The root of y = z^3/3 - z above the fold at z = 1, which ends at y = -2/3."""
    return np.where(y > -2 / 3, 2 * np.cos(np.arccos(1.5 * y + 0j) / 3).real, np.nan)


@check_rows("impasse-rows", "dae_step", modes=modes.has(PRINCIPAL_ROOT), cross="first")
def impasse_rows(context: CheckContext) -> Iterator[Record]:
    """Samples that stop short of a fold are right; each one that passes it, barely or by far, is flagged."""
    size = 3.0
    ends = -2 / 3 + np.array([[4.0], [0.5], [0.02], [-0.02], [-0.3], [-1.6], [-2.9]])
    y = ends + size
    instance = flagging(DaeSteps(context, FOLDED, y, upper_branch(y), (0.0, size)))
    result, bound = instance.evaluate(), context.bound(CONDITION, tol=instance.settings["tol"])
    expected = np.hstack([ends, upper_branch(ends)])
    yield from judge_rows(context, "step", result["converged"], result["output"], expected, bound)


def _fading(xp: Any, params: Any, t: Any, y: Any, z: Any) -> Any:
    """The entries of y after the first choose one equation for the second entry of z."""
    u = z[1]
    choices = [
        xp.log1p(xp.exp(-u)),
        1 - xp.tanh(u),
        u * u + 1e-3,
        u - 1 + xp.where(u > 1, 1e-3, -1e-3),
        u - 2,
    ]
    return xp.stack([z[0] - y[0], xp.sum(y[1:] * xp.stack(choices))])


@by_euler("rootless-constraints", dtypes=("float32",))
def rootless_constraints(context: CheckContext) -> Iterator[Record]:
    """A constraint that only fades, saturates, nears zero or jumps over it fails beside an entry of 1e6."""
    y = np.column_stack([np.full(5, 1e6), np.eye(5)])
    instance = _step(context, y, [[1e6, 0.5]] * 5, 0.1, lambda xp, p, t, y, z: 0 * y, _fading)
    result, expected = instance.evaluate(), np.array([[np.nan]] * 4 + [[2.0]])
    bound = context.bound(tol=instance.settings["tol"])
    yield from judge_rows(context, "z", result["converged"], result["output"][:, -1:], expected, bound)


def _masked(context: CheckContext, when: Any) -> Iterator[Record]:
    y = np.array([[np.nan], [0.5], [1e200], [0.25]])
    sound = np.array([False, True, False, True])
    healthy = DaeSteps(context, GROWTH, y[sound], y[sound] ** 2, when)
    broken = DaeSteps(context, GROWTH, y, np.where(sound[:, None], y, 1) ** 2, when, flag_rows=True)
    cotangent = np.zeros((*healthy.cotangent.shape[:-2], len(y), 2))
    cotangent[..., sound, :] = healthy.cotangent
    result, gradients = broken.run(pullback, cotangent)
    flags = np.reshape(result["converged"], (-1, len(y)))
    yield context.holds("flags", (flags == sound).all(), f"they are {flags.tolist()}, not {sound.tolist()}")
    yield healthy.judge_value("sound samples", {"output": result["output"][..., sound, :]})
    blocks = broken.named(gradients)
    yield from healthy.judge_gradient(
        "gradient",
        {"cotangent": healthy.cotangent, "gradients": blocks | {Y: blocks[Y][sound]}},
        [Y, *healthy.parameters],
    )


@check_rows("masked-sample", "dae_step", modes=lambda mode: mode.method.stages == 1, costly=False)
def masked_sample(context: CheckContext) -> Iterator[Record]:
    """Samples that fail, and that the loss leaves out, spoil neither the others nor a shared gradient."""
    yield from _masked(context, (0.0, 0.1))


@check_rows("rollout-masked-sample", "dae_rollout")
def rollout_masked_sample(context: CheckContext) -> Iterator[Record]:
    """The same over several steps, at each of which a lost sample stays flagged."""
    yield from _masked(context, np.array([0.0, 0.1, 0.2]))
