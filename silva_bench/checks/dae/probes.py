"""Single steps at the points where implementations go wrong. The scalar ones share one compilation."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.dae.instance import DaeSteps, Y, consistent, one_step
from silva_bench.checks.summaries import worst
from silva_bench.records import DTYPES, Record, Verdict
from silva_bench.subjects.modes import NO_CONSTRAINTS
from silva_problems.daes import scalar_dae

EVERY_MODE: dict[str, Any] = {"cross": "modes", "slow": True}
PROPORTIONAL = scalar_dae("y' = -z, z = 2y", {"z": -1}, {"z": 1, "y": -2}, 1.0, 2.0)
PARABOLA = scalar_dae("y' = -z, z = y^2", {"z": -1}, {"z": 1, "y^2": -1}, 1.0, 1.0)
GROWTH = scalar_dae("y' = z, z = y^2", {"z": 1}, {"z": 1, "y^2": -1}, 1.0, 1.0)
DECAY = scalar_dae("y' = -y", {"y": -1}, {"z": 1, "y": -1}, 1.0, 1.0)
RAMP = scalar_dae("y' = t", {"t": 1}, {"z": 1, "y": -1}, 0.0, 0.0)
FORCED = scalar_dae(
    "y' = cos t - z, z = y^2 + t", {"cos t": 1, "z": -1}, {"z": 1, "y^2": -1, "t": -1}, 1.0, 1.0
)
SETTLING = scalar_dae("y' = 1 - z, z = y^2", {"1": 1, "z": -1}, {"z": 1, "y^2": -1}, 1.0, 1.0)


@check("step", "dae_step", dtypes=DTYPES, **EVERY_MODE)
def step(context: CheckContext) -> Iterator[Record]:
    """One step of linear and nonlinear scalar DAEs, and its gradient in start, step size and coefficients."""
    for problem, step_size in ((PROPORTIONAL, 0.1), (DECAY, 1.0), (PARABOLA, 0.5), (GROWTH, 0.1)):
        yield from one_step(context, problem, step_size).judge(problem.name)


@check("time", "dae_step", options=("time_dependent",), **EVERY_MODE)
def time(context: CheckContext) -> Iterator[Record]:
    """Stages sit at the tableau's nodes, and the endpoint constraint at the end of the step."""
    yield from one_step(context, RAMP, 1.0).judge(RAMP.name)
    y = np.array([[1.0], [0.5]])
    yield from DaeSteps(context, FORCED, y, y**2 + 0.7, (0.7, 0.4)).judge(FORCED.name)


@check("stages", "dae_step", **EVERY_MODE)
def stages(context: CheckContext) -> Iterator[Record]:
    """The stage values in the result solve the stage equations."""
    instance = one_step(context, PARABOLA, 0.5)
    result = instance.evaluate()
    if "stage_differential" not in result:
        yield context.record(Verdict.UNSUPPORTED, message="the result has no stage values")
        return
    observed = np.concatenate([result["stage_differential"], result["stage_algebraic"]], axis=-1)
    stage_count, width = context.mode.method.stages, instance.expected_output.shape[-1]
    expected = np.array(
        [root[: stage_count * width].reshape(stage_count, width) for root in instance.reference.roots]
    )
    yield context.compare("stage values", observed, expected, instance.bound())


@check("special-points", "dae_step", **EVERY_MODE)
def special_points(context: CheckContext) -> Iterator[Record]:
    """Steps that start at their root keep their gradient: a steady state, zero, and a tiny step."""
    yield from one_step(context, SETTLING, 0.25, y=[1.0, 1.0]).judge("steady state")
    yield from one_step(context, PROPORTIONAL, 0.1, y=[0.0, 0.0]).judge("zero state")
    yield from one_step(context, PARABOLA, 0.5, y=[0.0, 1.0]).judge("one zero row")
    yield from one_step(context, PARABOLA, 1e-13).judge("tiny step")


@check(
    "inconsistent-start",
    "dae_step",
    optional=True,
    modes=lambda mode: NO_CONSTRAINTS not in mode.traits,
    **EVERY_MODE,
)
def inconsistent_start(context: CheckContext) -> Iterator[Record]:
    """The algebraic start is only a guess: z = 7 gives the same step and gradient; zero is reached."""
    for problem in (PROPORTIONAL, PARABOLA):
        y, z = consistent(problem, [1.0, 0.75])
        yield from DaeSteps(context, problem, y, np.full_like(z, 7.0), (0.0, 0.1)).judge(problem.name)
    # No relative tolerance can be met on the way to a root at zero, so the guess sets the scale.
    bent = scalar_dae("", {"z": -1}, {"z": 0.9, "z^2": 0.3, "y": -1}, 0.0, 0.0)
    instance = DaeSteps(context, bent, np.zeros((2, 1)), [[0.5], [1.0]], (0.0, 0.1))
    state = instance.differentiate(np.ones((2, 2)))["output"]
    yield context.compare(
        "root at zero", state, np.zeros((2, 2)), context.bound(instance.reference.condition), floor=1.0
    )


@check("scale", "dae_step", **EVERY_MODE)
def scale(context: CheckContext) -> Iterator[Record]:
    """The step holds at any size of state (1e-12 to 1e6, for relative tolerances) and of cotangent."""
    for size in (1e-12, 1e-6, 1e6) if context.subject.relative else (0.1, 10.0):
        problem = scalar_dae("", {"z": -1}, {"z": 1, "y^2": -1 / size}, size, size)
        yield from one_step(context, problem, 0.5).judge(f"states of {size:g}", [Y])
    for size in (1e-10, 1e10):
        yield worst(one_step(context, PARABOLA, 0.5).judge(scale=size), f"cotangent of {size:g}")


@check("samples-apart", "dae_step", **EVERY_MODE)
def samples_apart(context: CheckContext) -> Iterator[Record]:
    """A huge sample at rest does not end the iteration for a small one beside it."""
    capacity = 2.0**30
    constraint = {"z": 1, "z^2": 0.5, "y": -1, "y^2": 1 / capacity}
    problem = scalar_dae("", {"z": 1}, constraint, 1.0, 0.7)
    y, z = consistent(problem, [1.0])
    yield from DaeSteps(context, problem, [[capacity], *y], [[0.0], *z], (0.0, 0.5)).judge(names=[Y])


@check("second-derivative", "dae_step", optional=True, slow=True)
def second_derivative(context: CheckContext) -> Iterator[Record]:
    """A Hessian-vector product through a nonlinear step is right, or refused."""
    yield from one_step(context, PARABOLA, 0.5).judge_second_derivative()


@check("forward-mode", "dae_step", optional=True, backends=("jax",))
def forward_mode(context: CheckContext) -> Iterator[Record]:
    """A forward-mode derivative, also at a steady state, is right or refused."""
    instance = [one_step(context, problem, 0.5) for problem in (PARABOLA, SETTLING)]
    yield worst(each.judge_forward_mode() for each in instance)
