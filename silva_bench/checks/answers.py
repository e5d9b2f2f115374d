"""Reading what `fixed_point` and `linear_solve` return."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from silva_bench.checks.context import CheckContext
from silva_bench.checks.instance import Blocks, Result
from silva_bench.frameworks import Array
from silva_bench.records import Record, Verdict

# Enough for Picard at a contraction of 0.99.
AMPLE = 4000
# For cases that should fail, which may spend all of it.
SHORT = 60


@cache
def _over(equation: Callable[..., Array], xp: Any) -> Callable[..., Array]:
    """The same object each time, or a subject that compiles for itself would have to compile again."""
    return partial(equation, xp)


def call_solver(
    xp: Any, function: Any, inputs: Blocks, fixed: tuple, *, equation: Any, **settings: Any
) -> tuple[Array, Result]:
    """The last input is the start of a fixed point, or the right-hand side of a linear system."""
    *params, given = inputs.values()
    returned = function(_over(equation, xp), tuple(params), given, **settings)
    z, converged, *reports = returned if isinstance(returned, tuple) else (returned, True)
    facts = {key: report[key] for report in reports for key in ("residual", "iterations") if key in report}
    return z, {"converged": converged} | facts


def judge_report(
    context: CheckContext, result: Result, residual: np.ndarray, size: float
) -> Iterator[Record]:
    """The reported residual against the recomputed one, which is known to rounding relative to `size`."""
    if "residual" not in result:
        yield context.record(Verdict.UNSUPPORTED, message="no residual is reported")
        return
    reported = np.ravel(result["residual"])
    recomputed = np.ravel(np.linalg.norm(residual, axis=-1 if reported.size > 1 else None))
    yield context.compare("reported residual", reported, recomputed, context.bound(tol=0.0), floor=size)
