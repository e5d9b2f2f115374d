"""`index.html`: one file that holds its own style, script, figures and records."""

import base64
import gzip
import json
import re
from collections.abc import Mapping, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from silva_bench.measuring.tables import Table, megabytes, milliseconds
from silva_bench.reporting.content import MAX_ROWS, OPEN_ROWS, Report
from silva_bench.reporting.overview import FAILING, OUTCOMES, matrix_row, outcome
from silva_bench.reporting.results import Entry, Results
from silva_bench.reporting.words import clip, counted, slug
from silva_bench.running.explain import case_name, errors, printable

NUMBER = re.compile(r"[-+\d.,e]+|never")
LONG_CELL = 60
# A row's name takes at most this many columns, or else it would fill a phone's screen.
MAX_NAME_COLUMNS = 4


def page(report: Report) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"slug": slug, "clip": clip, "counted": counted, "printable": printable}
    environment.filters |= {"column_kinds": _column_kinds, "name_columns": _name_columns, "named": _named}
    environment.filters["base64"] = lambda text: _base64(text.encode())
    template = environment.get_template("page.html")
    records = _packed(report.results)
    return printable(template.render(report=report, records=records, open_rows=OPEN_ROWS, max_rows=MAX_ROWS))


def _name_columns(table: Table) -> int:
    """How many of the first columns it takes to tell the rows apart. These stay in view on a phone."""
    rows = table.cells()
    counts = range(1, min(MAX_NAME_COLUMNS + 1, len(table.columns)))
    return max(counts, key=lambda count: len({tuple(row[:count]) for row in rows}), default=1)


def _named(cells: Sequence[str], columns: Sequence[str]) -> str:
    """Away from its column, a bare number needs that column's name."""
    pairs = zip(cells, columns, strict=True)
    return ", ".join(f"{column.lower()} {cell}" if NUMBER.fullmatch(cell) else cell for cell, column in pairs)


def _column_kinds(table: Table) -> list[str]:
    """Numbers line up on the right, and only long text wraps."""

    def kind(cells: Sequence[str]) -> str:
        if all(NUMBER.fullmatch(cell) for cell in cells):
            return "number"
        return "long" if max(map(len, cells)) > LONG_CELL else ""

    return [kind(cells) for cells in zip(*table.cells(), strict=True)]


def _packed(results: Results) -> str:
    """Compressed, a large run stays a small file, and no text in it can end the element that holds it."""
    # Each text is stored once and referred to by its position, which also makes the page load sooner.
    texts: dict[str, int] = {}
    rows = [
        [texts.setdefault(text, len(texts)) for text in _fields(results, entry).values()]
        for entry in results.entries
    ]
    data = {
        "outcomes": OUTCOMES,
        "failing": FAILING,
        "columns": list(_fields(results, results.entries[0])) if rows else [],
        "texts": [*map(printable, texts)],
        "rows": rows,
    }
    return _base64(gzip.compress(json.dumps(data).encode(), compresslevel=4, mtime=0))


def _fields(results: Results, entry: Entry) -> Mapping[str, str]:
    # A check of memory compares several peaks.
    peaks = entry.details.get("peaks", []) if entry.peak_bytes is None else [entry.peak_bytes]
    return {
        "subject": entry.label,
        "construction": entry.construction,
        "problem": entry.problem,
        "row": matrix_row(entry),
        "check": entry.check,
        "mode": entry.mode,
        "quantity": entry.quantity,
        "outcome": outcome(entry),
        "case": case_name(entry),
        "expected": entry.expected,
        "observed": entry.observed,
        **errors(entry),
        "bound": "" if entry.bound is None else f"{entry.bound:.3g}",
        "time": _duration(entry.seconds) and _duration(entry.seconds) + results.on(entry.machine),
        "first call": _duration(entry.first_call_seconds),
        "peak memory": " and ".join(f"{megabytes(peak)} MB" for peak in peaks),
        "diagnosis": entry.message,
        "trace": str(entry.details.get("traceback") or entry.details.get("output") or ""),
        "known": entry.known,
        "rerun": entry.rerun,
    }


def _duration(seconds: float | None) -> str:
    return "" if seconds is None else f"{milliseconds(seconds)} ms"


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
