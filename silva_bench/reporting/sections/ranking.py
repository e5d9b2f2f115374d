"""Which subject and mode is fastest at which width."""

from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from statistics import median

from silva_bench.measuring.tables import Table, figure, milliseconds
from silva_bench.reporting.content import Section
from silva_bench.reporting.measurements import WIDTH_STUDIES, is_exact, sized, timed
from silva_bench.reporting.results import Entry, Results, grouped
from silva_bench.reporting.words import counted, listing


@dataclass(frozen=True)
class Contender:
    label: str
    mode: str
    seconds: float

    @property
    def name(self) -> str:
        return f"{self.label} {self.mode}".strip()


@dataclass(frozen=True)
class Race:
    """One workload at one width on one machine."""

    workload: str
    construction: str
    width: int
    ranked: list[Contender]
    wrong: list[str]

    @property
    def winner(self) -> str:
        return self.ranked[0].name if self.ranked else "no right result"


def races(results: Results) -> list[Race]:
    measured = filter(is_exact, timed(results, *WIDTH_STUDIES))
    fields = grouped(measured, lambda entry: (sized(results, entry, "batch"), entry.width or 0))
    return [_race(workload, width, field) for (workload, width), field in sorted(fields.items())]


def _race(workload: str, width: int, field: list[Entry]) -> Race:
    """One wrong seed or repeat puts a contender out."""
    ranked, wrong = [], []
    for names, repeats in grouped(field, lambda entry: (entry.label, entry.mode)).items():
        contender = Contender(*names, median(entry.seconds or 0.0 for entry in repeats))
        if all(entry.passed for entry in repeats):
            ranked.append(contender)
        else:
            wrong.append(contender.name)
    ranked.sort(key=lambda contender: contender.seconds)
    return Race(workload, field[0].construction, width, ranked, wrong)


def fastest(results: Results) -> Table:
    """A line for each workload; neighbouring widths with one winner are joined."""
    failures = Counter((entry.label, entry.construction) for entry in results.entries if entry.failed)
    rows = []
    for workload, by_width in grouped(races(results), lambda race: race.workload).items():
        spans = []
        for winner, same in groupby(by_width, lambda race: race.winner):
            first, *rest = same
            widths = f"{first.width:,}–{rest[-1].width:,}" if rest else f"{first.width:,}"
            elsewhere = first.ranked and failures[first.ranked[0].label, first.construction]
            caveat = f" (but {counted(elsewhere, 'failure')} elsewhere)" if elsewhere else ""
            spans.append(f"{widths}: {winner}{caveat}")
        rows.append({"Workload": workload, "Width: fastest right result": "; ".join(spans)})
    return Table("What is fastest", rows)


def section(results: Results) -> Section:
    note = (
        "A call is one value and its gradient, after the first call. Only exact gradients that matched the "
        "reference are ranked. Times are medians."
    )
    return Section("Ranking", [note], tables=[Table("Fastest at each width", [*map(_row, races(results))])])


def _row(race: Race) -> dict[str, str]:
    row = {"Workload": race.workload, "Width": f"{race.width:,}", "Fastest": race.winner}
    if race.ranked:
        row["Time (ms)"] = milliseconds(race.ranked[0].seconds)
    if len(race.ranked) > 1:
        best, second = race.ranked[:2]
        row |= {"Next": second.name, "Next / fastest": figure(second.seconds / best.seconds)}
    return row | ({"Wrong, so not ranked": listing(race.wrong)} if race.wrong else {})
