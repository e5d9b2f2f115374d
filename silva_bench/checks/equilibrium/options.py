"""Whether options do what they say, and nothing else."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from silva_bench.checks import modes
from silva_bench.checks.answers import AMPLE, SHORT
from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.equilibrium.instance import FixedPoint, ordinary
from silva_bench.checks.failures import SubjectError
from silva_bench.checks.summaries import worst
from silva_bench.records import Record
from silva_bench.subjects.modes import ACCELERATED, USES_HISTORY
from silva_problems.fixed_points import BATCH, WIDTH, mixed_params, saturating

DAMPING = 0.4


@check(
    "acceleration",
    "fixed_point",
    modes=modes.both(modes.solves, modes.has(ACCELERATED)),
    cross="modes",
)
def acceleration(context: CheckContext) -> Iterator[Record]:
    """z = diag(0.99, 0.5) z + s, which takes Picard thousands of steps, takes 60 for s = 1 and 1e-6."""
    for size in (1.0, 1e-6):
        params = mixed_params(W=np.diag(np.resize([0.99, 0.5], WIDTH)), x=size)
        instance = FixedPoint(context, params, np.zeros((BATCH, WIDTH)))
        yield instance.judge_value(f"root for s = {size:g}", instance.solve(max_iter=SHORT))


@check("damping", "fixed_point", options=("damping",), modes=modes.exact)
def damping(context: CheckContext) -> Iterator[Record]:
    """Damping changes the iterations but neither the root nor its gradient."""
    instance = FixedPoint(context, *saturating(context.rng, 0.4))
    damped, plain = instance.differentiate(damping=DAMPING), instance.solve()
    yield instance.judge_value("damped root", damped)
    yield worst(instance.judge_gradient("damped gradient", damped))
    yield context.holds(
        "effect", not np.array_equal(damped["output"], plain["output"]), "damping changes nothing"
    )


@check("tiny-steps", "fixed_point", options=("damping",), modes=modes.solves, slow=True)
def tiny_steps(context: CheckContext) -> Iterator[Record]:
    """Steps made tiny by heavy damping are not taken for convergence."""
    params, z0 = saturating(context.rng)
    instance = FixedPoint(context, params, z0 + 1)
    yield context.right_or_loud(
        "root",
        partial(instance.judge_solution, "root", damping=1e-13, max_iter=SHORT),
        partial(ordinary(context).judge_solution, damping=DAMPING),
    )


@check(
    "history",
    "fixed_point",
    options=("history",),
    modes=modes.both(modes.exact, modes.has(USES_HISTORY)),
)
def history(context: CheckContext) -> Iterator[Record]:
    """A history far above the dimension still finds the root, and differs from a short one."""
    instance = FixedPoint(context, *saturating(context.rng, 0.5))
    long, short = instance.solve(history=4 * WIDTH), instance.solve(history=2)
    yield instance.judge_value("root with a long history", long)
    yield instance.judge_value("root with a short history", short)
    yield context.holds(
        "effect", not np.array_equal(long["output"], short["output"]), "history changes nothing"
    )


def _look(report: object) -> None:
    """A monitor that does nothing."""


@check("monitor", "fixed_point", options=("monitor",), modes=modes.solves)
def monitor(context: CheckContext) -> Iterator[Record]:
    """Watching a solve does not change its result."""
    instance = FixedPoint(context, *saturating(context.rng))
    watched, plain = instance.solve(monitor=_look), instance.solve()
    yield context.compare(
        "root", watched["output"], plain["output"], context.bound(instance.reference.condition, tol=0.0)
    )


@check(
    "misspelling",
    "fixed_point",
    modes=lambda mode: isinstance(mode.get("solver"), str),
    slow=True,
)
def misspelling(context: CheckContext) -> Iterator[Record]:
    """A misspelt solver name is an error."""
    name = context.mode["solver"] + "x"
    try:
        FixedPoint(context, *saturating(context.rng)).solve(solver=name, max_iter=AMPLE)
    except SubjectError as error:
        yield context.reported("solver", str(error), ordinary(context).judge_solution)
    else:
        yield context.holds("solver", False, f"solver={name!r} is accepted")
