"""Published stiff problems, to seven digits in every component."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.dae.marching import TIGHT_TOLERANCE, march
from silva_bench.checks.summaries import show
from silva_bench.records import Record
from silva_bench.subjects.modes import Mode
from silva_problems.dae_published import PublishedProblem

DIGITS = 7


def _fits_the_grids(mode: Mode) -> bool:
    return mode.method.family == "radau-iia" and mode.method.stages >= 3


def _digits(context: CheckContext) -> Iterator[Record]:
    problem = context.problem
    marched = march(context, problem.dae, problem.times, TIGHT_TOLERANCE)
    error = float(np.max(np.abs(marched.states[-1] / problem.end_values - 1)))
    digits = float(-np.log10(np.maximum(error, np.finfo(float).eps)))
    yield context.at_most(
        "end values",
        error,
        10.0**-DIGITS,
        f"{digits:.1f} correct digits",
        expected=show(problem.end_values),
        observed=show(marched.states[-1]),
        details={
            "tableau": context.mode.method.name,
            "correct_digits": digits,
            "steps": len(marched.states),
            "newton_iterations": marched.newton_iterations,
            "stage_residual": marched.stage_residual,
            "endpoint_constraint": marched.endpoint_constraint,
        },
    )


SHARED: dict[str, Any] = {"form": PublishedProblem, "modes": _fits_the_grids, "slow": True}


@check("published", "dae_rollout", problems=("akzo-nobel", "hires"), **SHARED)
def published(context: CheckContext) -> Iterator[Record]:
    """Akzo Nobel and HIRES reach their published end values to 7 digits with Radau IIA."""
    yield from _digits(context)


@check("published-long", "dae_rollout", problems=("rober", "power-network"), thorough="only", **SHARED)
def published_long(context: CheckContext) -> Iterator[Record]:
    """ROBER to t = 1e11 and the power network over 2,840 steps reach 7 digits too."""
    yield from _digits(context)
