"""A run's figures as tables, for the terminal and for the docs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from silva_bench.records import Record

MISSING = "-"


@dataclass(frozen=True)
class Table:
    title: str
    rows: Sequence[dict[str, str]]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows for column in row))

    def cells(self) -> list[list[str]]:
        return [[row.get(column, MISSING) for column in self.columns] for row in self.rows]

    def markdown(self) -> str:
        lines = [[_escape(text) for text in line] for line in [self.columns, *self.cells()]]
        lines.insert(1, ["---"] * len(self.columns))
        return "\n".join([f"### {_escape(self.title)}", "", *(f"| {' | '.join(line)} |" for line in lines)])

    def rich(self, columns: Sequence[str] = ()) -> Any:
        from rich import box, table, text

        shown = columns or self.columns
        result = table.Table(title=text.Text(self.title), box=box.SIMPLE_HEAD, title_justify="left")
        for column in shown:
            result.add_column(text.Text(column), overflow="fold")
        for row in self.rows:
            result.add_row(*(text.Text(row.get(column, MISSING)) for column in shown))
        return result


def _escape(text: str) -> str:
    """Subjects are named by users, and their names stay text."""
    return re.sub(r"[\\`*|<>\[\]&~]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))


def figure(value: float | None) -> str:
    if value is None:
        return MISSING
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def milliseconds(seconds: float | None) -> str:
    return figure(None if seconds is None else 1e3 * seconds)


def megabytes(count: int | None) -> str:
    return figure(None if count is None else count / 1e6)


def scientific(value: float | None) -> str:
    return MISSING if value is None else f"{value:.0e}"


def peers_table(records: Sequence[Record]) -> Table:
    raced = sorted((r for r in records if r.check == "peers" and r.seconds), key=lambda r: r.backend)
    return Table("Against the fastest peer", [_peer_row(record) for record in raced])


def _peer_row(record: Record) -> dict[str, str]:
    row = {"Cell": record.problem, "Backend": record.backend}
    peer = record.details.get("peer")
    if not peer:
        return row | {"Ours (ms)": milliseconds(record.seconds), "Peer": "none finished"}
    caveat = "" if peer["accurate"] else f" (gradient off by {scientific(peer['error'])})"
    return row | {
        "Speed-up": figure(record.details["speedup"]),
        "Ours (ms)": milliseconds(record.seconds),
        "Peer (ms)": milliseconds(peer["seconds"]),
        "Peer": peer["library"] + caveat,
        "Its best setting": peer["setting"],
        "Our error": scientific(record.error),
        "First call, ours/peer": figure(record.first_call_seconds / peer["first_call_seconds"]),
        "Memory, ours/peer": figure(record.peak_bytes / peer["peak_bytes"]),
        "Time/floor": figure(record.details.get("floor_multiple")),
    }
