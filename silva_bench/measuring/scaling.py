"""Scaling laws, fitted to a sweep's memory and counts and gated. Time is too noisy to gate on."""

import math
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from silva_bench.grouping import grouped
from silva_bench.measuring.studies import AXES
from silva_bench.records import BACKENDS, Record, Verdict

MAX_GROWTH = 0.10
MIN_UNROLLED_EXPONENT = 0.5
MAX_LINEAR_EXPONENT = 1.15
DENSE_EXPONENT, DENSE_LATITUDE = 2.0, 0.3
MAX_COUNT_EXPONENT = 0.15
# Below this width, fixed overheads hide the exponent.
MIN_WIDTH = 256


def series_of(records: Sequence[Record], study: str) -> list[list[Record]]:
    """The measured points of one study, grouped by all but the setting that it varies, and in its order."""
    axis = AXES[study]

    def series(r: Record) -> tuple[object, ...]:
        fixed = repr([item for item in sorted(r.settings.items()) if item[0] != axis])
        return r.subject, r.construction, r.problem, r.mode, r.dtype, r.seed, fixed

    groups = grouped((r for r in records if r.check == study and r.seconds is not None), series)
    return [sorted(group, key=lambda record: record.settings[axis]) for group in groups.values()]


def scaling_laws(records: Sequence[Record]) -> Iterator[Record]:
    for series in series_of(records, "iterations"):
        if len(series) > 1 and _has_memory(series):
            yield _memory_against_iterations(series)
    for series in series_of(records, "width"):
        wide = [record for record in series if record.settings["width"] >= MIN_WIDTH]
        if len(wide) > 1 and wide[0].details.get("workload", {}).get("linear_cost"):
            yield from _against_width(wide)


def _has_memory(series: Sequence[Record]) -> bool:
    return all(record.peak_bytes is not None for record in series)


def exponent(sizes: Sequence[float], values: Sequence[float]) -> float:
    """The slope of the least-squares line through the points, on logarithmic axes."""
    return statistics.linear_regression([*map(math.log, sizes)], [math.log(v or 1) for v in values]).slope


def _memory_against_iterations(series: list[Record]) -> Record:
    budgets, peaks = [r.settings["budget"] for r in series], [r.peak_bytes or 0 for r in series]
    points = {"axis": "budget", "x": budgets, "y": peaks}
    if series[0].details["policy"] == "unrolled":
        slope = exponent(budgets, peaks)
        expected = f"at least {MIN_UNROLLED_EXPONENT}"
        return _law(
            series, "memory exponent in iterations", slope, expected, slope >= MIN_UNROLLED_EXPONENT, points
        )
    growth = max(peaks) / max(peaks[0], 1) - 1
    expected = f"at most {MAX_GROWTH}"
    return _law(series, "memory growth with iterations", growth, expected, growth <= MAX_GROWTH, points)


def _against_width(series: list[Record]) -> Iterator[Record]:
    first, widths = series[0], [record.settings["width"] for record in series]
    peaks = [record.peak_bytes or 0 for record in series]
    slope, points = exponent(widths, peaks), {"axis": "width", "x": widths, "y": peaks}
    if first.subject in BACKENDS and first.mode == "dense":
        expected = f"{DENSE_EXPONENT} within {DENSE_LATITUDE}"
        holds = abs(slope - DENSE_EXPONENT) <= DENSE_LATITUDE
        if _has_memory(series):
            yield _law(series, "memory exponent in width", slope, expected, holds, points)
    # Another library's usual mode may well be a dense one; ours must never be at these widths.
    elif first.subject in BACKENDS or first.details["matrix_free"]:
        expected, holds = f"at most {MAX_LINEAR_EXPONENT}", slope <= MAX_LINEAR_EXPONENT
        if _has_memory(series):
            yield _law(series, "memory exponent in width", slope, expected, holds, points)
        if all("evaluations" in record.details for record in series):
            counts = [record.details["evaluations"] for record in series]
            slope, expected = exponent(widths, counts), f"at most {MAX_COUNT_EXPONENT}"
            holds = slope <= MAX_COUNT_EXPONENT
            yield _law(
                series, "evaluations exponent in width", slope, expected, holds, points | {"y": counts}
            )


def _law(
    series: list[Record], quantity: str, value: float, expected: str, holds: bool, points: dict[str, Any]
) -> Record:
    shared = ("subject", "backend", "construction", "problem", "mode", "dtype", "device", "seed")
    return Record(
        **{name: getattr(series[0], name) for name in shared},
        check="scaling",
        verdict=Verdict.PASS if holds else Verdict.FAIL,
        quantity=quantity,
        expected=expected,
        observed=f"{value:.2f}",
        settings={name: fixed for name, fixed in series[0].settings.items() if name != points["axis"]},
        details=points | {"value": value},
    )
