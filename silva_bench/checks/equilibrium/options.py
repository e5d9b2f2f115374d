"""Whether options do what they say, and nothing else."""

from collections.abc import Iterator

import numpy as np

from silva_bench.checks import modes
from silva_bench.checks.answers import AMPLE, SHORT
from silva_bench.checks.catalogue import check
from silva_bench.checks.equilibrium.posed import Posed
from silva_bench.checks.trial import Trial, describe, worst
from silva_bench.records import Record, Verdict
from silva_bench.subjects.modes import ACCELERATED, USES_HISTORY
from silva_problems.fixed_points import BATCH, WIDTH, mixed_params, saturating


@check(
    "acceleration",
    "fixed_point",
    modes=modes.both(modes.solves, modes.has(ACCELERATED)),
    cross="modes",
)
def acceleration(trial: Trial) -> Iterator[Record]:
    """z = diag(0.99, 0.5) z + s, which takes Picard thousands of steps, takes 60 for s = 1 and 1e-6."""
    for size in (1.0, 1e-6):
        params = mixed_params(W=np.diag(np.resize([0.99, 0.5], WIDTH)), x=size)
        posed = Posed(trial, params, np.zeros((BATCH, WIDTH)))
        yield posed.judge_value(f"root for s = {size:g}", posed.solve(max_iter=SHORT))


@check("damping", "fixed_point", options=("damping",), modes=modes.exact)
def damping(trial: Trial) -> Iterator[Record]:
    """Damping changes the iterations but neither the root nor its gradient."""
    posed = Posed(trial, *saturating(trial.rng, 0.4))
    damped, plain = posed.differentiate(damping=0.4), posed.solve()
    yield posed.judge_value("damped root", damped)
    yield worst(posed.judge_gradient("damped gradient", damped))
    yield trial.holds("effect", not np.array_equal(damped["z"], plain["z"]), "damping changes nothing")


@check("tiny-steps", "fixed_point", options=("damping",), modes=modes.solves, slow=True)
def tiny_steps(trial: Trial) -> Iterator[Record]:
    """Steps made tiny by heavy damping are not taken for convergence."""
    params, z0 = saturating(trial.rng)
    posed = Posed(trial, params, z0 + 1)
    yield trial.right_or_loud(
        "root", lambda: posed.judge_value("root", posed.solve(damping=1e-13, max_iter=SHORT))
    )


@check(
    "history",
    "fixed_point",
    options=("history",),
    modes=modes.both(modes.exact, modes.has(USES_HISTORY)),
)
def history(trial: Trial) -> Iterator[Record]:
    """A history far above the dimension still finds the root, and differs from a short one."""
    posed = Posed(trial, *saturating(trial.rng, 0.5))
    long, short = posed.solve(history=4 * WIDTH), posed.solve(history=2)
    yield posed.judge_value("root with a long history", long)
    yield posed.judge_value("root with a short history", short)
    yield trial.holds("effect", not np.array_equal(long["z"], short["z"]), "history changes nothing")


def _look(report: object) -> None:
    """A monitor that does nothing."""


@check("monitor", "fixed_point", options=("monitor",), modes=modes.solves)
def monitor(trial: Trial) -> Iterator[Record]:
    """Watching a solve does not change its result."""
    posed = Posed(trial, *saturating(trial.rng))
    watched, plain = posed.solve(monitor=_look), posed.solve()
    yield trial.compare("root", watched["z"], plain["z"], trial.bound(posed.reference.condition, tol=0.0))


@check(
    "misspelling",
    "fixed_point",
    modes=lambda mode: isinstance(mode.get("solver"), str),
    slow=True,
)
def misspelling(trial: Trial) -> Iterator[Record]:
    """A misspelt solver name is an error."""
    name = trial.mode["solver"] + "x"
    try:
        Posed(trial, *saturating(trial.rng)).solve(solver=name, max_iter=AMPLE)
    except Exception as error:
        yield trial.record(Verdict.PASS, "solver", observed=describe(error))
    else:
        yield trial.holds("solver", False, f"solver={name!r} is accepted")
