"""Training curves, and each trained solution beside its reference."""

import math
from collections import defaultdict
from collections.abc import Iterator
from statistics import median
from typing import Any

import numpy as np

from silva_bench.grouping import grouped
from silva_bench.measuring.tables import MISSING, Table, figure
from silva_bench.reporting.charts import Chart, Curve, Guide, HeatMap, Point
from silva_bench.reporting.content import Section
from silva_bench.reporting.results import Entry, Results

# A state with more components than this is a field on a grid, so its error is drawn over space and time.
MAX_COMPONENTS = 4
GAP = (math.nan, math.nan)
LOSS = "loss_"


def section(results: Results) -> Section:
    charts: list[Chart | HeatMap] = []
    rows = []
    for task, entries in grouped(results.of("iae"), _task).items():
        variants = _variants(entries)
        rows += [_row(task, variant, seeds, results) for (_, variant, _), seeds in variants.items()]
        middle = [(variant, _median_seed(seeds)) for (_, variant, _), seeds in variants.items()]
        drawable = [(variant, entry) for variant, entry in middle if "curves" in entry.details]
        for machine, trained in grouped(drawable, lambda each: each[1].machine).items():
            charts += _charts(task + results.on(machine), trained)
    note = (
        "IAE is the absolute error against the reference, summed over components and integrated over time. "
        "The figures show the median seed."
    )
    return Section("Training", [note], charts, [Table("Errors after training", rows)])


def _task(entry: Entry) -> str:
    return f"{entry.construction} {entry.problem}" + ("" if entry.dtype == "float64" else f", {entry.dtype}")


def _variants(entries: list[Entry]) -> dict[tuple[str, str, str], list[Entry]]:
    """The seeds of each subject, method and machine. A method is a mode and any settings that vary."""
    values = defaultdict(set)
    for entry in entries:
        for name, value in entry.details.get("settings", {}).items():
            values[entry.mode, name].add(repr(value))

    def method(entry: Entry) -> str:
        settings = entry.details.get("settings", {}).items()
        varied = [f"{name}={value}" for name, value in settings if len(values[entry.mode, name]) > 1]
        return " ".join([entry.mode, *varied])

    return grouped(entries, lambda entry: (entry.label, method(entry), entry.machine))


def _median_seed(seeds: list[Entry]) -> Entry:
    return sorted(seeds, key=lambda entry: entry.size_of_error)[len(seeds) // 2]


def _row(task: str, variant: str, seeds: list[Entry], results: Results) -> dict[str, str]:
    middle, errors = _median_seed(seeds), [entry.size_of_error for entry in seeds]
    times = [entry.seconds for entry in seeds if entry.seconds is not None]
    row = {
        "Problem": task,
        "Subject": middle.label,
        "Method": variant,
        "Seeds passed": f"{sum(entry.passed for entry in seeds)} of {len(seeds)}",
        "Median IAE": f"{median(errors):.1e}",
        "Worst IAE": f"{max(errors):.1e}",
        "Time (s)": figure(median(times)) + results.on(middle.machine) if times else MISSING,
    }
    if "parameters" in middle.details:
        row["Weights"] = f"{middle.details['parameters']:,}"
    if "windows" in middle.details:
        row["Windows"] = f"{len(middle.details['windows']):,}"
    if "parameter_error" in middle.details:
        row["Parameter error"] = f"{middle.details['parameter_error']:.1e}"
    return row


def _charts(task: str, trained: list[tuple[str, Entry]]) -> Iterator[Chart | HeatMap]:
    # What all methods share goes into the subtitle, so that the legends hold only what differs.
    words = [variant.replace("/", " ").split() for variant, _ in trained]
    shared = [word for word in words[0] if all(word in others for others in words)]
    named = [
        (entry.label, " ".join(word for word in own if word not in shared), entry)
        for own, (_, entry) in zip(words, trained, strict=True)
    ]
    several = any(variant for _, variant, _ in named)
    subtitle = ", ".join([task, *shared])
    yield Chart(
        title="True error during training",
        subtitle=subtitle,
        x_label="optimiser step",
        y_label="IAE",
        markers=False,
        curves=[Curve(label, variant, _history(entry, "iae")) for label, variant, entry in named],
    )
    yield Chart(
        title="Loss during training",
        subtitle=subtitle,
        x_label="optimiser step",
        y_label="loss",
        markers=False,
        curves=[
            Curve(label, variant if several else name.removeprefix(LOSS), _history(entry, name))
            for label, variant, entry in named
            for name in sorted(entry.details["curves"])
            if name.startswith(LOSS) and not (several and name != "loss_total")
        ],
    )
    solutions = [(label, variant, entry.details["solution"]) for label, variant, entry in named]
    first = solutions[0][2]
    if len(first["reference"][0]) <= MAX_COMPONENTS:
        yield Chart(
            title="Solution beside its reference",
            subtitle=subtitle,
            x_label="time t",
            y_label="state components",
            log_x=False,
            log_y=False,
            markers=False,
            curves=[
                Curve(label, variant, _components(each, "predicted")) for label, variant, each in solutions
            ],
            guides=[Guide(_components(first, "reference"))],
            guide_name="reference",
        )
        return
    for label, variant, solution in solutions:
        yield HeatMap(
            title="Error over space and time",
            subtitle=f"{task}, {label} {variant}".strip(),
            times=solution["times"],
            values=np.subtract(solution["predicted"], solution["reference"]).tolist(),
            y_label="grid node",
            value_label="predicted − reference",
        )


def _history(entry: Entry, name: str) -> list[Point]:
    curves = entry.details["curves"]
    return list(zip(curves["step"], curves[name], strict=True))


def _components(solution: dict[str, list[Any]], name: str) -> list[Point]:
    """All components as one line with gaps."""
    columns = zip(*solution[name], strict=True)
    return [point for column in columns for point in (*zip(solution["times"], column, strict=True), GAP)]
