"""What a report says, apart from how a page or Markdown shows it. All strings are plain text."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from silva_bench.measuring.tables import Table
from silva_bench.reporting.charts import Chart, HeatMap
from silva_bench.reporting.results import Results
from silva_bench.reporting.words import clip, left_out
from silva_bench.running.explain import printable

MAX_ROWS = 300
MAX_COLUMNS = 16
MAX_CHARTS = 36
MAX_CELL = 400
# A longer table starts folded.
OPEN_ROWS = 20


@dataclass(frozen=True)
class Section:
    title: str
    notes: Sequence[str] = ()
    charts: Sequence[Chart | HeatMap] = ()
    tables: Sequence[Table] = ()
    in_pairs: bool = False
    """The charts are meant to be read two by two."""

    def trimmed(self) -> "Section":
        """Without its empty parts, and no larger than a reader can use."""
        charts = [chart for chart in self.charts if not chart.empty]
        tables = [table for table in self.tables if table.rows]
        notes = [
            *self.notes,
            *left_out(charts, MAX_CHARTS, "figures"),
            *left_out(tables, MAX_CHARTS, "tables"),
        ]
        tables = [*map(trimmed_table, tables[:MAX_CHARTS])]
        return replace(self, notes=notes, charts=charts[:MAX_CHARTS], tables=tables)


@dataclass(frozen=True)
class Problem:
    """The failures of one subject in one check."""

    subject: str
    construction: str
    check: str
    where: str
    diagnosis: str
    """The one that they share, or else the commonest ones, each with its count."""
    count: int
    explanation: str
    """The first of them in full."""


@dataclass(frozen=True)
class Overview:
    """The first screen."""

    state: str
    """`passes`, `fails` or `undecided`."""
    headline: str
    subjects: Table
    caveats: list[str]
    """What a subject's result does not say."""
    fastest: Table
    footnotes: list[str]
    warnings: list[str]
    problems: list[Problem]


@dataclass(frozen=True)
class Figure:
    path: str
    description: str
    svg: str


@dataclass(frozen=True)
class Report:
    results: Results
    command: str
    overview: Overview
    sections: Sequence[tuple[Section, Sequence[Figure]]]


def trimmed_table(table: Table) -> Table:
    columns = table.columns
    cuts = [*left_out(table.rows, MAX_ROWS, "rows"), *left_out(columns, MAX_COLUMNS, "columns")]
    kept = set(columns[:MAX_COLUMNS])
    rows = [
        {printable(column): clip(text, MAX_CELL) for column, text in row.items() if column in kept}
        for row in table.rows[:MAX_ROWS]
    ]
    return replace(
        table, title=" ".join([clip(table.title, MAX_CELL), *(f"({cut})" for cut in cuts)]), rows=rows
    )
