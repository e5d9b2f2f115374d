"""Which subject and mode is fastest at which width."""

from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from statistics import median

from silva_bench.grouping import grouped
from silva_bench.measuring.tables import Table, figure, milliseconds
from silva_bench.reporting.content import Section
from silva_bench.reporting.measurements import WIDTH_STUDIES, is_exact, is_timed, memory_mb, sized, typical
from silva_bench.reporting.results import Entry, Results
from silva_bench.reporting.words import counted, listing

UNOPPOSED = "†"


@dataclass(frozen=True)
class Contender:
    label: str
    mode: str
    seconds: float
    megabytes: float | None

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
    absent: list[str]
    """Subjects that were run on this workload, but only at other widths."""

    @property
    def winner(self) -> str:
        return self.ranked[0].name if self.ranked else "no right result"


def races(results: Results) -> list[Race]:
    asked = [entry for entry in results.of(*WIDTH_STUDIES) if is_exact(entry) and _width(entry)]
    found = []
    for workload, entries in sorted(grouped(asked, lambda entry: sized(results, entry, "batch")).items()):
        subjects = list(dict.fromkeys(entry.label for entry in entries))
        for width, field in sorted(grouped(entries, _width).items()):
            if any(map(is_timed, field)):
                found.append(_race(workload, width, field, subjects))
    return found


def _width(entry: Entry) -> int:
    """A case that was stopped has its width only among its settings."""
    return entry.width or entry.settings.get("width", 0)


def _race(workload: str, width: int, field: list[Entry], subjects: list[str]) -> Race:
    """One failed seed or repeat puts a contender out."""
    ranked, wrong = [], []
    for (label, mode), repeats in grouped(field, lambda entry: (entry.label, entry.mode)).items():
        if any(entry.failed for entry in repeats):
            wrong.append(f"{label} {mode}".strip())
        elif all(entry.passed and is_timed(entry) for entry in repeats):
            seconds = median(entry.seconds or 0.0 for entry in repeats)
            ranked.append(Contender(label, mode, seconds, typical(repeats, memory_mb)))
    ranked.sort(key=lambda contender: contender.seconds)
    present = {entry.label for entry in field}
    absent = [label for label in subjects if label not in present]
    return Race(workload, field[0].construction, width, ranked, wrong, absent)


def fastest(results: Results) -> Table:
    """A line for each workload; neighbouring widths with one winner are joined."""
    failures = Counter((entry.label, entry.construction) for entry in results.entries if entry.failed)

    def verdict(race: Race) -> str:
        elsewhere = failures[race.ranked[0].label, race.construction] if race.ranked else 0
        caveat = f" (but {counted(elsewhere, 'failure')} elsewhere)" if elsewhere else ""
        return race.winner + (UNOPPOSED if race.absent else "") + caveat

    rows = []
    for workload, by_width in grouped(races(results), lambda race: race.workload).items():
        spans = []
        for winner, same in groupby(by_width, verdict):
            first, *rest = (f"{race.width:,}" for race in same)
            spans.append(f"{winner} at {'–'.join([first, *rest[-1:]])}")
        rows.append({"Workload": workload, "Fastest right result, by width": "; ".join(spans)})
    return Table("What is fastest", rows)


def footnotes(table: Table) -> list[str]:
    marked = any(UNOPPOSED in cell for row in table.cells() for cell in row)
    return [f"{UNOPPOSED} Not every subject was run at this width."] if marked else []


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
        row["Peak memory (MB)"] = figure(race.ranked[0].megabytes)
    if len(race.ranked) > 1:
        best, second = race.ranked[:2]
        row |= {"Next": second.name, "Next / fastest": figure(second.seconds / best.seconds)}
        row["Next's memory (MB)"] = figure(second.megabytes)
    missing = {"Failed, so not ranked": race.wrong, "Not run": race.absent}
    return row | {column: listing(names) for column, names in missing.items() if names}
