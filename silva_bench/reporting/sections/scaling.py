"""Time and memory against width, batch and iterations."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from silva_bench.grouping import grouped
from silva_bench.measuring.figures import laws_table
from silva_bench.measuring.scaling import MIN_WIDTH, exponent
from silva_bench.measuring.studies import AXES
from silva_bench.measuring.tables import Table, figure, milliseconds
from silva_bench.records import Verdict
from silva_bench.reporting import measurements
from silva_bench.reporting.charts import Chart, Curve, Point, Reading, curves
from silva_bench.reporting.content import Section
from silva_bench.reporting.measurements import (
    WIDTH_STUDIES,
    error_text,
    is_exact,
    memory_mb,
    sized,
    time_ms,
    timed,
    typical,
)
from silva_bench.reporting.results import Entry, Results

MATRIX_FREE = ("matrix-free", "gmres")
Meter = tuple[str, str, Reading]
"""A quantity's name, its axis label, and how to read it."""
TIME = "Time", measurements.TIME, time_ms
MEMORY = "Memory", measurements.MEMORY, memory_mb


@dataclass(frozen=True)
class Crossover:
    label: str
    finding: str
    width: float | None = None


def section(results: Results) -> Section:
    charts, crossings = [], []
    exact = filter(is_exact, timed(results, *WIDTH_STUDIES))
    for workload, entries in grouped(exact, lambda entry: sized(results, entry, "batch")).items():
        time, memory = (_chart(entries, workload, meter, "width", _width) for meter in (TIME, MEMORY))
        found = list(crossovers(time.curves))
        marks = [(each.width, f"{each.label} crossover") for each in found if each.width]
        charts += [replace(time, x_marks=marks[:4]), memory]
        crossings += [{"Workload": workload, "Subject": each.label, "Faster": each.finding} for each in found]
    note = (
        f"A slope is the exponent fitted to the points from width {MIN_WIDTH} on, or else to the last two: "
        "before that, fixed costs hide it."
    )
    laws = laws_table([replace(entry, subject=entry.label) for entry in results.of("scaling")])
    measured = _measurements(results, "Time and peak memory at each width", *WIDTH_STUDIES)
    tables = [measured, Table("Dense against matrix-free", crossings), laws, _capped(results)]
    return Section("Time and memory against width", [note], charts, tables, in_pairs=True)


def other_sizes(results: Results) -> Section:
    charts = [
        *_study(results, "iterations", "iteration budget", ("width", "batch"), [MEMORY]),
        *_study(results, "batch", "batch size", ("width",), [TIME, MEMORY]),
    ]
    note = (
        "An implicit gradient keeps no iterates, so its memory should be flat in the budget. "
        "Unrolling keeps them all. A slope is the exponent between the last two points."
    )
    tables = [
        _measurements(results, "Time and peak memory at each iteration budget", "iterations"),
        _measurements(results, "Time and peak memory at each batch size", "batch"),
    ]
    return Section("Against iterations and batch size", [note], charts, tables)


def _measurements(results: Results, title: str, *studies: str) -> Table:
    """The numbers behind the curves: medians over seeds and repeated runs, and their worst error."""
    axis = AXES[studies[0]]
    fixed = [size for size in ("width", "batch") if size != axis]

    def case(entry: Entry) -> tuple[str, str, float]:
        return sized(results, entry, *fixed), f"{entry.label} {entry.mode}".strip(), _varied(entry) or 0

    rows = [
        {
            "Workload": workload,
            "Subject and mode": name,
            axis.title(): f"{size:,}",
            "Time (ms)": figure(typical(repeats, time_ms)),
            "Peak memory (MB)": figure(typical(repeats, memory_mb)),
            "First call (ms)": milliseconds(typical(repeats, lambda entry: entry.first_call_seconds)),
            "Gradient error": error_text(max(repeats, key=lambda entry: entry.size_of_error).error),
            "Verdict": min(repeats, key=lambda entry: entry.passed).verdict,
        }
        for (workload, name, size), repeats in sorted(grouped(timed(results, *studies), case).items())
    ]
    return Table(title, rows)


def _study(
    results: Results, study: str, axis: str, fixed: Sequence[str], meters: Sequence[Meter]
) -> Iterator[Chart]:
    for workload, entries in grouped(
        timed(results, study), lambda entry: sized(results, entry, *fixed)
    ).items():
        yield from (_chart(entries, workload, meter, axis, _varied) for meter in meters)


def _width(entry: Entry) -> float | None:
    return entry.width


def _varied(entry: Entry) -> float | None:
    return entry.settings.get(AXES[entry.check])


def _chart(entries: list[Entry], workload: str, meter: Meter, axis: str, x: Reading) -> Chart:
    name, unit, y = meter
    fitted = [replace(curve, note=_slope(curve.points, axis)) for curve in curves(entries, x, y)]
    return Chart(title=f"{name} against {axis}", subtitle=workload, x_label=axis, y_label=unit, curves=fitted)


def _slope(points: Sequence[Point], axis: str) -> str:
    points = [(x, y) for x, y in points if x > 0 and y > 0]
    wide = [point for point in points if point[0] >= MIN_WIDTH and axis == "width"]
    if len(points) < 2:
        return ""
    sizes, values = zip(*(wide if len(wide) > 1 else points[-2:]), strict=True)
    return f"slope {exponent(sizes, [value / min(values) for value in values]):z.2f}"


def crossovers(times: Sequence[Curve]) -> Iterator[Crossover]:
    """For each subject that has both modes, the width from which on the matrix-free one is faster."""
    for label, modes in grouped(times, lambda curve: curve.subject).items():
        dense = {x: y for curve in modes if curve.variant == "dense" for x, y in curve.points}
        free = {x: y for curve in modes if curve.variant in MATRIX_FREE for x, y in curve.points}
        widths = sorted(dense.keys() & free.keys())
        lead = {width: math.log(free[width] / dense[width]) for width in widths}
        dense_wins = [width for width in widths if lead[width] > 0]
        if not widths:
            continue
        if not dense_wins:
            yield Crossover(label, f"matrix-free at every width measured, from {widths[0]:,}")
        elif dense_wins[-1] == widths[-1]:
            yield Crossover(label, f"dense still at {widths[-1]:,}, the largest width measured in both")
        else:
            below, above = dense_wins[-1], widths[widths.index(dense_wins[-1]) + 1]
            width = below * (above / below) ** (lead[below] / (lead[below] - lead[above]))
            finding = f"dense at {below:,}, matrix-free from {above:,}; they cross near {width:,.0f}"
            yield Crossover(label, finding, width)


def _capped(results: Results) -> Table:
    rows = [
        {
            "Subject": entry.label,
            "Workload": f"{entry.construction} {entry.problem}",
            "Mode": entry.mode,
            "Size": ", ".join(f"{name} {value}" for name, value in entry.settings.items()),
            "Why": entry.message,
        }
        for entry in results.entries
        if entry.verdict == Verdict.CAPPED
    ]
    return Table("Over the time or memory cap", rows)
