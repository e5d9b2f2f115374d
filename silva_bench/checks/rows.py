"""Many hard rows in one call, each judged by its own flag. That is far cheaper than a case for each."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from silva_bench.checks.catalogue import Body, check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.instance import Instance
from silva_bench.records import Record

FLAG_ROWS = "flag_rows"
AnyInstance = TypeVar("AnyInstance", bound=Instance)


def check_rows(name: str, function: str, **fields: Any) -> Callable[[Body], Body]:
    """As `check`, for subjects that can flag each row and that vouch for their default tolerance."""
    defaults = {
        "subjects": lambda subject: bool(subject.default_tol) and subject.offers(function, FLAG_ROWS),
        "slow": True,
        "costly": True,
    }
    return check(name, function, **defaults | fields)


def flagging(instance: AnyInstance) -> AnyInstance:
    """At the subject's default settings, with failed rows flagged."""
    instance.settings[FLAG_ROWS] = True
    return instance.at_defaults()


def judge_rows(
    context: CheckContext,
    label: str,
    flags: np.ndarray,
    observed: np.ndarray,
    expected: np.ndarray,
    bound: float,
    *,
    due: Any = True,
    floor: float = 0.0,
) -> Iterator[Record]:
    """Rows whose `expected` is NaN have no answer. Of the others, those that are `due` must be solved.

    Each entry of a claimed row is held to its own size, or to `floor` if that is larger.
    """
    solvable = ~np.isnan(expected).any(axis=1)
    if np.shape(flags) != solvable.shape:
        yield context.holds(f"{label}: flags", False, f"shape {np.shape(flags)}, not one flag for each row")
        return
    for quantity, asked, wrong, complaint in (
        ("no answer", ~solvable, flags, "have no answer, but no failure was reported"),
        ("solved", solvable & due, ~flags, "are flagged as failed"),
    ):
        if asked.any():
            rows = np.flatnonzero(asked & wrong).tolist()
            yield context.holds(f"{label}: {quantity}", not rows, f"rows {rows} {complaint}")
    if (claimed := flags & solvable).any():
        observed, expected = (part[claimed].reshape(-1, 1) for part in (observed, expected))
        yield context.compare(f"{label}: entries", observed, expected, bound, floor=floor, by_row=True)
