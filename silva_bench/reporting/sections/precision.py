"""Work against precision, for solvers, tableaux and libraries."""

import math
from collections.abc import Iterator

from silva_bench.grouping import grouped
from silva_bench.reporting.charts import Chart, Curve, Point
from silva_bench.reporting.content import Section
from silva_bench.reporting.measurements import GRADIENT_ERROR, TIME, sized, time_ms, timed, typical
from silva_bench.reporting.results import Entry, Results
from silva_bench.reporting.sections.orders import one_per_tableau, step_size_studies
from silva_reference.tableaux import family_and_stages


def section(results: Results) -> Section:
    note = (
        "Lower and further left is better. A solver's points are its tolerances, a tableau's are its step "
        "sizes, and a library's are the settings that finished during its tuning, "
        "timed more briefly than in the final race."
    )
    charts = [*_solvers(results), *_tableaux(results), *_libraries(results)]
    return Section("Work against precision", [note], charts)


def _solvers(results: Results) -> Iterator[Chart]:
    measured = timed(results, "tolerance")
    for workload, entries in grouped(measured, lambda e: sized(results, e, "width", "batch")).items():
        yield Chart(
            title="Solvers: error against time",
            subtitle=workload,
            x_label=TIME,
            y_label=GRADIENT_ERROR,
            curves=[
                Curve(
                    *names,
                    points=_by_tolerance([entry for entry in series if entry.passed]),
                    wrong=_by_tolerance([entry for entry in series if not entry.passed]),
                )
                for names, series in grouped(entries, lambda entry: (entry.label, entry.mode)).items()
            ],
        )


def _by_tolerance(series: list[Entry]) -> list[Point]:
    repeats = grouped(series, lambda entry: entry.settings.get("tol", 0.0))
    return [
        (typical(same, time_ms) or math.nan, typical(same, lambda entry: entry.error) or math.nan)
        for _, same in sorted(repeats.items())
    ]


def _tableaux(results: Results) -> Iterator[Chart]:
    """These studies are not timed, so their work is counted."""
    counted = [
        entry
        for entry in step_size_studies(results)
        if entry.details.get("grid") == "even" and all(entry.details["newton_iterations"])
    ]
    for (problem, label), entries in grouped(counted, lambda entry: (entry.problem, entry.label)).items():
        if len({entry.mode for entry in entries}) == 1:
            continue
        yield Chart(
            title="Tableaux: error against work",
            subtitle=f"{problem}, {label}",
            x_label="solver iterations × stages",
            y_label="largest error of the state",
            curves=[Curve("", entry.mode, _work_and_error(entry)) for entry in one_per_tableau(entries)],
        )


def _work_and_error(entry: Entry) -> list[Point]:
    _, stages = family_and_stages(entry.details["tableau"])
    work = [stages * iterations for iterations in entry.details["newton_iterations"]]
    return list(zip(work, entry.details["errors"], strict=True))


def _libraries(results: Results) -> Iterator[Chart]:
    """Dividing by our time in the same cell lets all cells share one figure."""
    raced = [entry for entry in timed(results, "peers") if entry.passed]
    groups = grouped(raced, lambda entry: (entry.construction, entry.label, results.on(entry.machine)))
    for (construction, label, where), entries in groups.items():
        points: dict[str, list[Point]] = {label: [(1.0, entry.error or math.nan) for entry in entries]}
        for entry in entries:
            for tried in entry.details.get("tried", []):
                if "seconds" in tried:
                    point = tried["seconds"] / entry.seconds, tried["error"]
                    points.setdefault(tried["library"], []).append(point)
        yield Chart(
            title="Libraries: error against time",
            subtitle=f"{construction} on {label}, all cells{where}",
            x_label="time / our time in the same cell",
            y_label=GRADIENT_ERROR,
            lines=False,
            y_marks=[(bound, "bound") for bound in {entry.bound for entry in entries} if bound][:1],
            curves=[Curve(library, "", found) for library, found in points.items()],
        )
