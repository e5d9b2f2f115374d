"""Find what got worse between two runs."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from silva_bench.errors import InputError
from silva_bench.grouping import grouped
from silva_bench.measuring.studies import MODEL
from silva_bench.records import Record, Verdict
from silva_bench.running.store import Run

# An error moves by a few times whenever a solver stops one iteration sooner or later.
ERROR_FACTOR = 10
ERROR_FLOOR = {"float64": 1e-13, "float32": 1e-5}
# A model's error may come from finite differences, which resolve no less than this.
MODEL_ERROR_FLOOR = {"float64": 1e-6, "float32": 1e-3}
COUNT_FACTOR, COUNT_ALLOWANCE = 1.05, 1
MEMORY_FACTOR, MEMORY_ALLOWANCE = 1.1, 64_000
TIME_FACTOR = 1.25
COMPARED_SETTINGS = ("hardware", "device", "threads", "seeds")


@dataclass(frozen=True)
class Regression:
    record: Record
    kind: str
    change: str


@dataclass
class Comparison:
    compared: int = 0
    regressions: list[Regression] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def compare_runs(old: Run, new: Run) -> Comparison:
    before, after = _by_case(old.records), _by_case(new.records)
    shared = [key for key in after if key in before]
    if not shared:
        raise InputError(f"{old.path} and {new.path} have no case in common")
    result = Comparison(len(shared), notes=[*old.warnings, *new.warnings, *_differences(old.info, new.info)])
    for run, cases in ((old, before), (new, after)):
        if len(cases) > len(shared):
            result.notes.append(
                f"{len(cases) - len(shared)} cases are only in {run.path} and were not compared"
            )
    moved = 0
    for key in shared:
        counterparts = {record.quantity: record for record in before[key]}
        for record in after[key]:
            earlier = counterparts.get(record.quantity)
            changes = list(_verdict_change([earlier] if earlier else before[key], record))
            if earlier:
                changes += [*_error_change(earlier, record), *_cost_changes(earlier, record)]
                moved += bool(earlier.hardware != record.hardware and _samples(record))
            result.regressions += [Regression(record, kind, change) for kind, change in changes]
    if moved:
        result.notes.append(f"{moved} times were measured on other hardware and were not compared")
    return result


def _by_case(records: Sequence[Record]) -> dict[tuple[Any, ...], list[Record]]:
    """Not by the case's id, which holds the path of a subject's file and is empty for a conclusion."""

    def case(r: Record) -> tuple[Any, ...]:
        settings = repr(sorted(r.settings.items()))
        # A model's dtype is part of its code, and unknown when it crashes.
        dtype = "" if r.construction == MODEL else r.dtype
        return r.subject, r.construction, r.problem, r.check, r.mode, dtype, r.seed, settings

    return grouped(records, case)


def _differences(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    for name in COMPARED_SETTINGS:
        if old.get(name) != new.get(name):
            yield f"the runs differ in {name}: {old.get(name)} -> {new.get(name)}"
    before, after = old.get("versions", {}), new.get("versions", {})
    for package in sorted(before.keys() & after.keys()):
        if before[package] != after[package]:
            yield f"the runs differ in the version of {package}: {before[package]} -> {after[package]}"
    if old.get("plan") != new.get("plan"):
        yield f"the runs differ in settings: `{old['command']}` -> `{new['command']}`"


def _verdict_change(earlier: Sequence[Record], new: Record) -> Iterator[tuple[str, str]]:
    """`earlier` is the whole case when `new` has no counterpart, as when the case now crashes."""
    passed = all(record.verdict == Verdict.PASS for record in earlier)
    held = not any(record.failed for record in earlier)
    if (passed and new.verdict != Verdict.PASS) or (held and new.failed):
        yield "verdict", f"{earlier[0].verdict} -> {new.verdict}"


def _error_change(old: Record, new: Record) -> Iterator[tuple[str, str]]:
    if old.error is None or new.error is None or not math.isfinite(old.error):
        return
    floor = (MODEL_ERROR_FLOOR if new.construction == MODEL else ERROR_FLOOR).get(new.dtype, 0.0)
    # Below its tolerance, a solver's error is luck.
    if not new.error <= ERROR_FACTOR * max(old.error, floor, new.details.get("tol", 0.0)):
        yield "error", f"{old.error:.2e} -> {new.error:.2e}"


def _cost_changes(old: Record, new: Record) -> Iterator[tuple[str, str]]:
    before, after = old.details.get("evaluations"), new.details.get("evaluations")
    if _grew(before, after, COUNT_FACTOR, COUNT_ALLOWANCE):
        yield "evaluations", f"{before} -> {after}"
    if _grew(old.peak_bytes, new.peak_bytes, MEMORY_FACTOR, MEMORY_ALLOWANCE):
        yield "memory", f"{old.peak_bytes:,} -> {new.peak_bytes:,} bytes"
    if _samples(old) and _samples(new) and old.hardware == new.hardware and _slower(old, new):
        before, after = min(_samples(old)), min(_samples(new))
        yield "time", f"{1e3 * before:.3g} -> {1e3 * after:.3g} ms at best ({after / before:.2f}x)"


def _grew(old: Any, new: Any, factor: float, allowance: float) -> bool:
    return isinstance(old, int) and isinstance(new, int) and new > factor * old + allowance


def _samples(record: Record) -> list[float]:
    return record.details.get("samples", [])


def _slower(old: Record, new: Record) -> bool:
    """Noise only adds time, so the fastest samples are compared, after allowing for a slower machine."""
    before, after = old.details.get("yardstick_seconds"), new.details.get("yardstick_seconds")
    machine = after / before if before and after else 1
    fastest = min(_samples(new)) / max(machine, 1)
    return fastest > max(TIME_FACTOR * min(_samples(old)), statistics.median(_samples(old)))
