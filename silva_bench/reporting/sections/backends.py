"""torch against JAX: how far their answers differ, and what each costs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from silva_bench.grouping import grouped
from silva_bench.measuring.studies import AXES
from silva_bench.measuring.tables import MISSING, Table, figure, milliseconds
from silva_bench.records import BACKENDS
from silva_bench.reporting.charts import Chart, Curve, Reading
from silva_bench.reporting.content import Section
from silva_bench.reporting.measurements import memory_mb, sized, timed, typical
from silva_bench.reporting.results import Entry, Results

READINGS: dict[str, Reading] = {
    "Steady time": lambda entry: entry.seconds,
    "First call": lambda entry: entry.first_call_seconds,
    "Peak memory": memory_mb,
}


@dataclass(frozen=True)
class Pair:
    """The right results of one case on both backends, on one machine."""

    workload: str
    torch: list[Entry]
    jax: list[Entry]

    def both(self, quantity: str) -> tuple[float | None, float | None]:
        return typical(self.torch, READINGS[quantity]), typical(self.jax, READINGS[quantity])

    def ratio(self, quantity: str) -> float | None:
        on_torch, on_jax = self.both(quantity)
        return on_torch / on_jax if on_torch and on_jax else None

    @property
    def calls_to_pay(self) -> float | None:
        """The first count of calls from which on JAX has spent no more than torch; infinite if none."""
        (torch_first, jax_first), (torch_steady, jax_steady) = map(self.both, ("First call", "Steady time"))
        if not (torch_first and jax_first and torch_steady and jax_steady):
            return None
        if jax_steady >= torch_steady:
            return math.inf
        return 1 + math.ceil(max(0.0, jax_first - torch_first) / (torch_steady - jax_steady))


def section(results: Results) -> Section:
    ours = [entry for entry in timed(results, *AXES) if entry.subject in BACKENDS and entry.passed]
    pairs = list(_pairs(results, ours))
    notes = []
    if pairs:
        notes.append(
            "Ratios are torch over JAX, so above 1 JAX is ahead. JAX compiles in its first call. "
            "Compiling has paid once JAX's total time, that call included, is down to torch's."
        )
    elif len({entry.subject for entry in ours}) > 1:
        notes.append("No case was timed on both backends on one machine, so times are not compared.")
    tables = [_disagreements(results), Table("Cost of each case", [*map(_row, pairs)])]
    charts = [
        chart
        for machine, same in grouped(pairs, lambda pair: pair.jax[0].machine).items()
        for chart in _charts(same, f"a point for each case{results.on(machine)}")
    ]
    return Section("torch against JAX", notes, charts, tables, in_pairs=True)


def _pairs(results: Results, ours: list[Entry]) -> Iterator[Pair]:
    def case(entry: Entry) -> tuple[str, str]:
        return sized(results, entry, "width", "batch", "budget", "tol"), entry.mode

    for (workload, _), entries in grouped(ours, case).items():
        sides = grouped(entries, lambda entry: entry.subject)
        if len(sides) == len(BACKENDS):
            on_torch, on_jax = (grouped(sides[name], lambda entry: entry.environment) for name in BACKENDS)
            # An environment that has both is compared with itself; otherwise the last of each is used.
            shared = [(number, number) for number in on_torch if number in on_jax]
            for here, there in shared or [(max(on_torch), max(on_jax))]:
                yield Pair(workload, on_torch[here], on_jax[there])


def _row(pair: Pair) -> dict[str, str]:
    labels = pair.torch[0].label, pair.jax[0].label
    row = {"Case": pair.workload, "Mode": pair.jax[0].mode}
    row |= {} if labels == BACKENDS else {"Subjects": ", ".join(labels)}
    calls = pair.calls_to_pay
    return row | {
        "torch (ms)": milliseconds(pair.both("Steady time")[0]),
        "JAX (ms)": milliseconds(pair.both("Steady time")[1]),
        "Time ratio": figure(pair.ratio("Steady time")),
        "torch first call (ms)": milliseconds(pair.both("First call")[0]),
        "JAX first call (ms)": milliseconds(pair.both("First call")[1]),
        "torch memory (MB)": figure(pair.both("Peak memory")[0]),
        "JAX memory (MB)": figure(pair.both("Peak memory")[1]),
        "Memory ratio": figure(pair.ratio("Peak memory")),
        "Calls until compiling pays": "never" if calls == math.inf else figure(calls),
    }


def _charts(pairs: list[Pair], subtitle: str) -> Iterator[Chart]:
    by_construction = grouped(pairs, lambda pair: pair.jax[0].construction)
    for quantity in [*READINGS, None]:
        yield Chart(
            title=f"{quantity}, torch over JAX" if quantity else "Calls until compiling pays",
            subtitle=subtitle if quantity else f"{subtitle}; none where it never pays",
            x_label="width",
            y_label="torch / JAX" if quantity else "calls",
            lines=False,
            y_marks=[(1, "")] if quantity else [],
            curves=[
                Curve("", construction, [_point(pair, quantity) for pair in same])
                for construction, same in by_construction.items()
            ],
        )


def _point(pair: Pair, quantity: str | None) -> tuple[float, float]:
    return pair.jax[0].width or 0, (pair.ratio(quantity) if quantity else pair.calls_to_pay) or math.nan


def _disagreements(results: Results) -> Table:
    compared = [entry for entry in results.of("backends-agree") if entry.error is not None]
    rows = []
    for (label, construction, dtype), same in grouped(
        compared, lambda e: (e.label, e.construction, e.dtype)
    ).items():
        worst = max(same, key=lambda entry: entry.size_of_error)
        rows.append(
            {
                "Against torch": label,
                "Construction": construction,
                "dtype": dtype,
                "Relative difference": f"{worst.error:.1e}",
                "Bound": MISSING if worst.bound is None else f"{worst.bound:.1e}",
                "Where": ", ".join(filter(None, [worst.problem, worst.mode, worst.quantity])),
                "Verdict": worst.verdict,
            }
        )
    return Table("Largest disagreement on identical inputs", rows)
