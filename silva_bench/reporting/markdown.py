"""The report as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterator

from silva_bench.grouping import grouped
from silva_bench.measuring.tables import Table, markdown_text
from silva_bench.reporting.content import MAX_CELL, OPEN_ROWS, Problem, Report, trimmed_table
from silva_bench.reporting.overview import matrix_row, tally
from silva_bench.reporting.results import Results
from silva_bench.reporting.words import clip, counted, left_out

# GitHub drops a job summary that is over 1 MiB.
MAX_BYTES = 1_000_000
MAX_EXPLAINED = 25
SIGNS = {"passes": "✅", "fails": "❌", "undecided": "⚠️"}


def markdown(report: Report, *, figures: bool) -> str:
    """A job summary cannot show image files, so it goes without `figures`."""
    kept, room = [], MAX_BYTES
    for block in _blocks(report, figures):
        if len(block.encode()) > room:
            block = "*A part is left out here to stay under 1 MiB; index.html has it.*"
        kept.append(block)
        room -= len(block.encode()) + 2
    return "\n\n".join(kept) + "\n"


def _blocks(report: Report, with_figures: bool) -> Iterator[str]:
    overview = report.overview
    yield "# silva-bench report"
    yield f"{SIGNS[overview.state]} **{markdown_text(overview.headline)}**"
    yield from (f"> **Warning:** {markdown_text(warning)}" for warning in overview.warnings)
    wrong = Table("What is wrong", [*map(_problem_row, overview.problems)])
    if overview.subjects.rows:
        yield _table(overview.subjects)
    yield from map(markdown_text, overview.caveats)
    yield from (_table(table) for table in (trimmed_table(wrong), overview.fastest) if table.rows)
    yield from overview.footnotes
    yield "## Verdicts"
    yield _table(_matrix(report.results))
    if overview.problems:
        explained = [_code(problem.explanation) for problem in overview.problems[:MAX_EXPLAINED]]
        cut = left_out(overview.problems, MAX_EXPLAINED, "failing checks")
        yield _folded("The first failure of each check, and how to rerun it", "\n\n".join([*explained, *cut]))
    for section, figures in report.sections:
        shown = figures if with_figures else []
        if shown or section.tables:
            yield f"## {section.title}"
            yield from map(markdown_text, section.notes)
        if shown:
            yield "\n".join(f"![{markdown_text(each.description)}]({each.path})" for each in shown)
        yield from map(_table, section.tables)
    yield "This report was made by\n\n" + _code(clip(report.command, 10 * MAX_CELL))


def _problem_row(problem: Problem) -> dict[str, str]:
    return {
        "Subject": problem.subject,
        "Check": f"{problem.construction}/{problem.check}",
        "Where": problem.where,
        "Failures": f"{problem.count:,}",
        "Diagnosis": problem.diagnosis,
    }


def _matrix(results: Results) -> Table:
    rows = []
    for names, entries in sorted(grouped(results.entries, lambda e: (e.construction, matrix_row(e))).items()):
        cells = grouped(entries, lambda entry: entry.label)
        # No subject's name can collide with this column's, since `clip` strips a leading space.
        row = {" Construction and problem": " ".join(names)}
        for label, same in cells.items():
            row[clip(label, MAX_CELL)] = ("❌ " if any(entry.blocks for entry in same) else "") + tally(same)
        rows.append(row)
    return trimmed_table(Table("Subjects by construction and problem", rows))


def _table(table: Table) -> str:
    if len(table.rows) <= OPEN_ROWS:
        return table.markdown()
    heading, _, body = table.markdown().partition("\n\n")
    return f"{heading}\n\n{_folded(counted(len(table.rows), 'row'), body)}"


def _folded(summary: str, body: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"


def _code(text: str) -> str:
    """The fence is longer than any run of backticks inside."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}text\n{text}\n{fence}"
