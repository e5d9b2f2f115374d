"""`index.html`: one file that holds its own style, script, figures and records."""

import base64
import gzip
import json
import re
from collections.abc import Mapping, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from silva_bench.measuring.tables import Table
from silva_bench.reporting.content import OPEN_ROWS, Report
from silva_bench.reporting.overview import FAILING, OUTCOMES, matrix_row, outcome
from silva_bench.reporting.results import Entry
from silva_bench.reporting.words import clip, counted, slug
from silva_bench.running.explain import printable

NUMBER = re.compile(r"[-+\d.,e]+|never")
LONG_CELL = 60


def page(report: Report) -> str:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"slug": slug, "clip": clip, "counted": counted, "column_kinds": _column_kinds}
    environment.filters["base64"] = lambda text: _base64(text.encode())
    template = environment.get_template("page.html")
    records = _packed(report.results.entries)
    return printable(template.render(report=report, records=records, open_rows=OPEN_ROWS))


def _column_kinds(table: Table) -> list[str]:
    """Numbers line up on the right, and only long text wraps."""

    def kind(cells: Sequence[str]) -> str:
        if all(NUMBER.fullmatch(cell) for cell in cells):
            return "number"
        return "long" if max(map(len, cells)) > LONG_CELL else ""

    return [kind(cells) for cells in zip(*table.cells(), strict=True)]


def _packed(entries: Sequence[Entry]) -> str:
    """Compressed, a large run stays a small file, and no text in it can end the element that holds it."""
    # Each text is stored once and referred to by its position, which also makes the page load sooner.
    texts: dict[str, int] = {}
    rows = [[texts.setdefault(text, len(texts)) for text in _fields(entry).values()] for entry in entries]
    columns = list(_fields(entries[0])) if entries else []
    data = {"outcomes": OUTCOMES, "failing": FAILING, "columns": columns, "texts": list(texts), "rows": rows}
    return _base64(gzip.compress(json.dumps(data).encode(), compresslevel=4, mtime=0))


def _fields(entry: Entry) -> Mapping[str, str]:
    settings = [f"{name}={value}" for name, value in entry.settings.items()]
    return {
        "subject": entry.label,
        "construction": entry.construction,
        "problem": entry.problem,
        "row": matrix_row(entry),
        "check": entry.check,
        "quantity": entry.quantity,
        "outcome": outcome(entry),
        "case": ", ".join(filter(None, [entry.mode, entry.dtype, *settings, f"seed {entry.seed}"])),
        "expected": entry.expected,
        "observed": entry.observed,
        "error": _number(entry.error),
        "bound": _number(entry.bound),
        "seconds": _number(entry.seconds),
        "diagnosis": entry.message,
        "trace": str(entry.details.get("traceback") or entry.details.get("output") or ""),
        "known": entry.known,
        "rerun": entry.rerun,
    }


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.3g}"


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
