"""Error against step size, beside the slopes that theory gives."""

from collections.abc import Iterator

from silva_bench.grouping import grouped
from silva_bench.measuring.tables import MISSING, Table
from silva_bench.reporting.charts import Chart, Curve, Guide, Point
from silva_bench.reporting.content import Section
from silva_bench.reporting.results import Entry, Results

# A guide runs this factor below its curve, so that neither hides the other.
GUIDE_OFFSET = 2.5


def step_size_studies(results: Results) -> list[Entry]:
    return [entry for entry in results.entries if "step_sizes" in entry.details]


def one_per_tableau(entries: list[Entry]) -> list[Entry]:
    """These studies draw nothing at random, so repeats differ only if one of them fails; that one is kept."""
    kept = [min(same, key=lambda entry: entry.passed) for same in grouped(entries, lambda e: e.mode).values()]
    return sorted(kept, key=lambda entry: (entry.details["expected_order"], entry.mode))


def section(results: Results) -> Section:
    studies = grouped(step_size_studies(results), lambda entry: (entry.problem, entry.quantity, entry.label))
    kept = {names: one_per_tableau(entries) for names, entries in studies.items()}
    note = "Errors below the floor that the solver's tolerance leaves are drawn but not fitted."
    charts = [_chart(*names, entries) for names, entries in kept.items()]
    rows = [_row(entry) for entries in kept.values() for entry in entries]
    return Section("Orders of convergence", [note], charts, [Table("Fitted orders", rows)])


def _chart(problem: str, quantity: str, label: str, entries: list[Entry]) -> Chart:
    return Chart(
        title=quantity.capitalize(),
        subtitle=f"{problem}, {label}; fitted orders in the legend",
        x_label="mesh width" if entries[0].details.get("grid") == "space" else "step size",
        y_label="largest error of the state",
        curves=[
            Curve(
                "", entry.mode, _points(entry), _fitted(entry), wrong=_points(entry) if entry.failed else ()
            )
            for entry in entries
        ],
        guides=list(_guides(entries)),
        guide_name="reference slope",
    )


def _points(entry: Entry) -> list[Point]:
    return list(zip(entry.details["step_sizes"], entry.details["errors"], strict=True))


def _fitted(entry: Entry) -> str:
    order = entry.details.get("fitted_order")
    return "" if order is None else f"{order:z.2f}"


def _guides(entries: list[Entry]) -> Iterator[Guide]:
    """One for each expected order, along its lowest curve and as far as that is above the floor."""
    fitted = [entry for entry in entries if "fitted_order" in entry.details]
    for order, same in grouped(fitted, lambda entry: entry.details["expected_order"]).items():
        lowest = min(same, key=lambda entry: max(entry.details["errors"]))
        (coarse, error), *_, (fine, _) = _points(lowest)[: lowest.details["points_fitted"]]
        start = error / GUIDE_OFFSET
        yield Guide([(fine, start * (fine / coarse) ** order), (coarse, start)], f"{order}")


def _row(entry: Entry) -> dict[str, str]:
    return {
        "Subject": entry.label,
        "Problem": entry.problem,
        "Study": entry.quantity,
        "Tableau": entry.mode,
        "Expected": str(entry.details["expected_order"]),
        "Fitted": _fitted(entry) or MISSING,
        "Verdict": entry.verdict,
    }
