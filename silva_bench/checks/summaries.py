"""Saying briefly what many records, or two arrays, come to."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from os.path import commonprefix
from typing import Any

import numpy as np

from silva_bench.checks import bounds
from silva_bench.records import Record, Verdict

SHOWN = 4


def worst(records: Iterable[Record], quantity: str = "") -> Record:
    """One record for many: a failure if there is one, and the nearest to its bound.

    It is named `quantity`, or else after what all their names share, so that the name does not vary with
    the seed and a baseline can refer to it.
    """

    def badness(record: Record) -> tuple[bool, bool, float]:
        share = record.error / record.bound if record.error is not None and record.bound else 0.0
        return record.verdict == Verdict.FAIL, record.verdict != Verdict.PASS, share

    records = list(records)
    found = max(records, key=badness)
    shared = commonprefix([record.quantity for record in records]).removesuffix(" in ")
    message = found.message and f"{found.quantity}: {found.message}"
    return replace(found, quantity=quantity or shared, message=message)


def show(value: Any) -> str:
    flat = np.ravel(value)
    return ", ".join(f"{entry:.12g}" for entry in flat[:SHOWN]) + (", ..." if flat.size > SHOWN else "")


def show_pair(observed: np.ndarray, expected: np.ndarray) -> dict[str, str]:
    """A record's two texts. Of large arrays they hold the entries that differ most, NaN first."""
    if observed.shape != expected.shape or expected.size <= SHOWN:
        return {"expected": show(expected), "observed": show(observed)}
    with np.errstate(all="ignore"):
        gaps = np.nan_to_num(np.abs(observed - expected), nan=np.inf, posinf=np.inf)
    furthest = np.unravel_index(np.argsort(-gaps, axis=None, kind="stable")[:SHOWN], gaps.shape)
    places = np.transpose(furthest).tolist()
    return {
        name: ", ".join(f"{place} {entry:.12g}" for place, entry in zip(places, array[furthest], strict=True))
        for name, array in (("expected", expected), ("observed", observed))
    }


def diagnose(
    observed: np.ndarray, expected: np.ndarray, bound: float, suspects: Mapping[str, np.ndarray]
) -> str:
    """Name the pattern that a wrong answer follows."""
    if not np.isfinite(observed).all():
        return "not finite"
    if not observed.any():
        return "is zero"
    for diagnosis, wrong in suspects.items():
        if bounds.relative_error(observed, wrong, floor=float(np.linalg.norm(expected))) <= bound:
            return diagnosis
    if expected.size > 1 and expected.any():
        factor = np.vdot(expected, observed) / np.vdot(expected, expected)
        if bounds.relative_error(factor * expected, observed) <= bound / bounds.MARGIN:
            return f"scaled by {factor:.6g}"
    return "differs from the reference"
