"""What the approximate backward policies get wrong, and what they save."""

import math
from collections.abc import Iterator
from dataclasses import replace

from silva_bench.grouping import grouped
from silva_bench.measuring.tables import Table, figure
from silva_bench.reporting.charts import Chart, Curve, Reading, curves, points
from silva_bench.reporting.content import Section
from silva_bench.reporting.measurements import (
    GRADIENT_ERROR,
    TIME,
    error_text,
    is_exact,
    memory_mb,
    sized,
    time_ms,
    timed,
    typical,
)
from silva_bench.reporting.results import Entry, Results
from silva_bench.reporting.words import counted


def section(results: Results) -> Section:
    note = (
        "Errors are distances from the exact gradient; an approximation passes by matching its own formula. "
        "A product is one multiplication by the transposed Jacobian, the unit of cost of a backward pass."
    )
    costs = _costs(results)
    swept = [entry for entry in results.entries if "bias" in entry.details and "contraction" in entry.details]
    charts = [*_biases(swept), *(_cost_chart(*item) for item in costs.items())]
    rows = [_cost_row(workload, repeats) for workload, field in costs.items() for repeats in field]
    tables = [_bias_table(swept), Table("Error and cost of each policy", rows)]
    return Section("Approximate gradients", [note], charts, tables)


def _detail(name: str) -> Reading:
    return lambda entry: entry.details.get(name)


def _bias_table(swept: list[Entry]) -> Table:
    def policy(entry: Entry) -> tuple[str, str, int]:
        return entry.label, entry.mode, entry.details["adjoint_products"]

    rows = []
    for (label, mode, products), same in sorted(grouped(swept, policy).items()):
        biases = points(same, _detail("contraction"), _detail("bias"))
        row = {"Subject": label, "Mode": mode, "Products": str(products)}
        rows.append(row | {f"at {contraction:g}": error_text(bias) for contraction, bias in biases})
    return Table("Error against the exact gradient, at each contraction of the map", rows)


def _biases(swept: list[Entry]) -> Iterator[Chart]:
    for label, entries in grouped(swept, lambda entry: entry.label).items():
        unrefined = [entry for entry in entries if not entry.details.get("refine_steps")]
        products = {entry.mode: entry.details["adjoint_products"] for entry in unrefined}
        yield Chart(
            title="Gradient error against contraction",
            subtitle=label,
            x_label="contraction of the map",
            y_label=GRADIENT_ERROR,
            log_x=False,
            curves=[
                replace(curve, note=counted(products[curve.variant], "product"))
                for curve in curves(unrefined, _detail("contraction"), _detail("bias"))
            ],
        )
        refined = [entry for entry in entries if "refine_steps" in entry.details]
        by_contraction = curves(
            refined,
            _detail("refine_steps"),
            _detail("bias"),
            lambda entry: f"contraction {entry.details['contraction']}",
        )
        yield Chart(
            title="SHINE: gradient error against refinement",
            subtitle=label,
            x_label="refinement steps (one product each)",
            y_label=GRADIENT_ERROR,
            log_x=False,
            curves=[replace(curve, subject="") for curve in by_contraction],
        )


def _costs(results: Results) -> dict[str, list[list[Entry]]]:
    """Wherever an approximation was timed: each subject and mode's repeats, the exact modes' too."""
    right = [entry for entry in timed(results, "width") if entry.passed]
    return {
        workload: list(grouped(entries, lambda entry: (entry.label, entry.mode)).values())
        for workload, entries in grouped(right, lambda e: sized(results, e, "width", "batch")).items()
        if not all(map(is_exact, entries))
    }


def _error(entry: Entry) -> float | None:
    return entry.error


def _cost_chart(workload: str, field: list[list[Entry]]) -> Chart:
    return Chart(
        title="Gradient error against time",
        subtitle=workload,
        x_label=TIME,
        y_label=GRADIENT_ERROR,
        lines=False,
        curves=[
            Curve(
                repeats[0].label,
                repeats[0].mode,
                [(typical(repeats, time_ms) or math.nan, typical(repeats, _error) or math.nan)],
            )
            for repeats in field
        ],
    )


def _cost_row(workload: str, repeats: list[Entry]) -> dict[str, str]:
    first = repeats[0]
    return {
        "Workload": workload,
        "Subject": first.label,
        "Mode": f"{first.mode} (exact)" if is_exact(first) else first.mode,
        "Gradient error": error_text(typical(repeats, _error)),
        "Time (ms)": figure(typical(repeats, time_ms)),
        "Memory (MB)": figure(typical(repeats, memory_mb)),
    }
