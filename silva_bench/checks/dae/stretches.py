"""Rollouts long enough for a solver to take several steps together, with trouble part of the way along."""

from collections.abc import Iterator

import numpy as np

from silva_bench.checks import modes
from silva_bench.checks.context import CheckContext
from silva_bench.checks.dae.branches import FOLDED, LOGISTIC
from silva_bench.checks.dae.clocks import decay_factors, vouched
from silva_bench.checks.dae.hard_rows import CONDITION, upper_branch
from silva_bench.checks.dae.instance import DaeSteps, Y, consistent
from silva_bench.checks.rows import check_rows, flagging, judge_rows
from silva_bench.records import DTYPES, Record
from silva_bench.subjects.modes import PRINCIPAL_ROOT
from silva_problems.daes import DaeProblem, Equations

STEPS = 18


@vouched("changing-rates", dtypes=DTYPES, costly=True)
def changing_rates(context: CheckContext) -> Iterator[Record]:
    """Each step of growth that levels off, and the gradient from a last state that has decayed far."""
    times = np.cumsum([0, *context.rng.uniform(0.5, 0.9, STEPS)])
    growth = DaeSteps(context, LOGISTIC, *consistent(LOGISTIC, [1e-3, 0.3]), times).at_defaults()
    # Each step is judged from the subject's own state before it, so that no error adds up.
    states = growth.solve()["output"]
    starts = np.concatenate([np.hstack(consistent(LOGISTIC, growth.inputs[Y]))[None], states[:-1]])
    steps = [
        DaeSteps(context, LOGISTIC, start[:, :1], start[:, 1:], np.array([0, size]))
        for start, size in zip(starts, np.diff(context.rounded(times)), strict=True)
    ]
    expected = np.concatenate([step.expected_output for step in steps])
    bound = context.bound(max(step.condition for step in steps), tol=growth.settings["tol"])
    yield context.compare("growth", states, expected, bound, by_row=True)

    # The second entry is the sample's own rate.
    equations = Equations(lambda xp, p, t, y, z: xp.stack([-y[1] * y[0], 0 * y[1]]))
    problem = DaeProblem(name="", equations=equations, differential=(1.0, 1.0))
    y = np.column_stack([[1e6, 1, 1e-6, 1], [0.01, 0.3, 1, 1.5]])
    decay = DaeSteps(context, problem, y, y[:, :0], times).at_defaults()
    sizes = np.outer(np.diff(context.rounded(times)), decay.inputs[Y][:, 1])
    factor, cotangent = decay_factors(context, sizes).prod(0)[:, None], np.zeros((STEPS, *y.shape))
    cotangent[-1, :, 0] = 1
    result = decay.differentiate(cotangent)
    bound = context.bound(STEPS, tol=decay.settings["tol"])
    yield context.compare("decay", result["output"][-1, :, :1], factor * y[:, :1], bound, by_row=True)
    yield context.compare("its gradient", result["gradients"][Y][:, :1], factor, bound, by_row=True)


@check_rows("late-impasse", "dae_rollout", modes=modes.has(PRINCIPAL_ROOT))
def late_impasse(context: CheckContext) -> Iterator[Record]:
    """A sample is right up to the step that meets a fold and flagged from there on; its neighbour goes on."""
    times, y = np.linspace(0, 4, 9), np.array([[2.1], [6.0]])
    instance = flagging(DaeSteps(context, FOLDED, y, upper_branch(y), times))
    result, bound = instance.evaluate(), context.bound(CONDITION, tol=instance.settings["tol"])
    ends = (y.T - times[1:, None]).reshape(-1, 1)
    flags, states = np.ravel(result["converged"]), result["output"].reshape(-1, 2)
    yield from judge_rows(context, "steps", flags, states, np.hstack([ends, upper_branch(ends)]), bound)
