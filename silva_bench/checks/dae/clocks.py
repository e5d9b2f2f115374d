"""Times that are large, that meet a switching input, or that are very many."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from silva_bench.checks import bounds
from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.dae.instance import TIMES, DaeSteps
from silva_bench.checks.instance import Blocks
from silva_bench.records import Record
from silva_bench.subjects.modes import ONE_SIDED_TIMES
from silva_problems.daes import DaeProblem, Equations, Field

vouched = partial(
    check, function="dae_rollout", slow=True, subjects=lambda subject: bool(subject.default_tol)
)
# Seconds since 1970, which float32 resolves to two minutes.
EPOCH = 1.7e9
# Just above 1,024, where a rollout may start to keep only some of its steps, and not a square.
MANY_STEPS = 1030


def _ode(dynamics: Field, time_dependent: bool) -> DaeProblem:
    return DaeProblem(
        name="", equations=Equations(dynamics), differential=(1.0,), time_dependent=time_dependent
    )


DECAY = _ode(lambda xp, p, t, y, z: -y, False)
SWITCHED = _ode(lambda xp, p, t, y, z: 0 * y + (t >= 0.3) + (t > 0.6), True)
RAMP = _ode(lambda xp, p, t, y, z: 0 * y + t, True)
LATE_RAMP = _ode(lambda xp, p, t, y, z: 0 * y + (t - EPOCH), True)


def _rollout(context: CheckContext, problem: DaeProblem, times: np.ndarray) -> DaeSteps:
    return DaeSteps(context, problem, [problem.differential], np.zeros((1, 0)), times)


def _in_float32(call: Any, xp: Any, function: Any, inputs: Blocks, fixed: tuple, **options: Any) -> Any:
    """All but the times."""
    narrow = {
        name: value if name == TIMES else xp.astype(value, xp.float32) for name, value in inputs.items()
    }
    return call(xp, function, narrow, fixed, **options)


@vouched("float64-times")
def float64_times(context: CheckContext) -> Iterator[Record]:
    """With float32 states, times near 1.7e9 are subtracted before rounding; a coarse clock is loud."""
    offsets, tol = np.array([0, 0.25, 0.75, 1.0]), bounds.TOLERANCE["float32"]

    def judge(quantity: str, problem: DaeProblem, origin: float) -> Record:
        instance = _rollout(context, problem, origin + offsets)
        instance.call = partial(_in_float32, instance.call)
        exact = _rollout(context, RAMP if problem.time_dependent else problem, offsets)
        bound = bounds.bound("float32", len(offsets) * tol, condition=exact.condition)
        return context.compare(quantity, instance.solve(tol=tol)["output"], exact.expected_output, bound)

    yield judge("no time in the equations", DECAY, EPOCH)
    if context.offers("time_dependent"):
        fine = partial(judge, "a fine clock", RAMP, 0.0)
        yield fine()
        yield context.right_or_loud(
            "a coarse clock", partial(judge, "a coarse clock", LATE_RAMP, EPOCH), fine
        )


@check(
    "switch-on-grid",
    "dae_rollout",
    modes=lambda mode: ONE_SIDED_TIMES in mode.traits,
    options=("time_dependent",),
    costly=True,
)
def switch_on_grid(context: CheckContext) -> Iterator[Record]:
    """An input that switches at a time of the grid acts only on its own side, forwards and backwards."""
    for label, times in (("forwards", np.linspace(0, 1, 11)), ("backwards", np.linspace(1, 0, 11))):
        integral = np.maximum(times - 0.3, 0) + np.maximum(times - 0.6, 0)
        observed = _rollout(context, SWITCHED, times).solve()["output"].ravel()
        yield context.compare(label, observed, 1 + integral[1:] - integral[0], context.bound(len(times)))


def decay_factors(context: CheckContext, sizes: np.ndarray) -> np.ndarray:
    """What steps of these sizes make of y = 1 under y' = -y: the method's stability function."""
    a, b, _ = vars(context.mode.method.coefficients).values()
    return 1 - sizes * (np.linalg.inv(np.eye(len(b)) + sizes[..., None, None] * a).sum(-1) @ b)


@vouched("many-steps", costly=True)
def many_steps(context: CheckContext) -> Iterator[Record]:
    """Each state of a rollout over 1,030 uneven steps."""
    times = np.cumsum(context.rng.uniform(0.5, 1.5, MANY_STEPS + 1)) / MANY_STEPS
    factors = decay_factors(context, np.diff(times))
    observed = _rollout(context, DECAY, times).solve()["output"].ravel()
    yield context.compare("states", observed, np.cumprod(factors), context.bound(MANY_STEPS))
