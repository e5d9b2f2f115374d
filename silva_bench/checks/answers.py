"""Calling `fixed_point` or `linear_solve`, which take and return the same things."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from silva_bench.checks.trial import NotConverged, Trial
from silva_bench.frameworks import Array, Arrays
from silva_bench.records import Record, Verdict

Answer = dict[str, Any]
"""Has "z" and "converged"; perhaps "residual" and "iterations"; after `backward`, the gradients."""
Solve = Callable[..., Any]

# Enough for Picard at a contraction of 0.99.
AMPLE = 4000
# For cases that should fail, which may spend all of it.
SHORT = 60


@cache
def over(equation: Callable[..., Array], xp: Any) -> Callable[..., Array]:
    """The same object each time, or a subject that compiles for itself would have to compile again."""
    return partial(equation, xp)


def unpack(returned: Any) -> Answer:
    if not isinstance(returned, tuple):
        return {"z": returned, "converged": True}
    z, converged, *reports = returned
    facts = {key: report[key] for report in reports for key in ("residual", "iterations") if key in report}
    return {"z": z, "converged": converged} | facts


def forward(
    arrays: Arrays, solve: Solve, params: Any, given: Array, *, equation: Any, **settings: Any
) -> Answer:
    """`given` is the start of a fixed point or the right-hand side of a linear system."""
    return unpack(solve(over(equation, arrays.xp), params, given, **settings))


def backward(
    arrays: Arrays, solve: Solve, params: Any, given: Array, cotangent: Array, **settings: Any
) -> Answer:
    def solution(given: Array, *params: Array) -> tuple[Array, Answer]:
        answer = forward(arrays, solve, params, given, **settings)
        return answer["z"], answer

    answer, gradients = arrays.pullback(solution, (given, *params), cotangent)
    return answer | {"gradient in given": gradients[0], "gradients": gradients[1:]}


def claimed(answer: Answer) -> Answer:
    """The answer, if the subject says that it is one."""
    if not np.all(answer["converged"]):
        raise NotConverged("the subject reports that it did not converge")
    return answer


def judge_report(trial: Trial, answer: Answer, residual: np.ndarray, size: float) -> Iterator[Record]:
    """The reported residual against the recomputed one, which is known to rounding relative to `size`."""
    if "residual" not in answer:
        yield trial.record(Verdict.UNSUPPORTED, message="no residual is reported")
        return
    reported = np.ravel(answer["residual"])
    recomputed = np.ravel(np.linalg.norm(residual, axis=-1 if reported.size > 1 else None))
    yield trial.compare("reported residual", reported, recomputed, trial.bound(tol=0.0), floor=size)
