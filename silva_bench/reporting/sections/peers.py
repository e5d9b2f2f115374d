"""Our backends against the fastest setting of other libraries."""

from dataclasses import replace

from silva_bench.grouping import grouped
from silva_bench.measuring.figures import peer_cell, peers_table
from silva_bench.measuring.tables import Table, megabytes, milliseconds
from silva_bench.reporting.charts import Chart, Curve
from silva_bench.reporting.content import Section
from silva_bench.reporting.measurements import timed
from silva_bench.reporting.results import Entry, Results
from silva_bench.reporting.words import counted

MAX_CELLS = 40


def section(results: Results) -> Section:
    raced = timed(results, "peers")
    right = [entry for entry in raced if entry.passed]
    notes = [
        "Each peer is tuned on the cell and then timed in turn with ours. A cell's name ends in width x "
        "batch. Where no setting of any peer gives the right gradient, the fastest wrong one stands in."
    ]
    if len(right) < len(raced):
        notes.append(
            f"Our own gradient is wrong in {counted(len(raced) - len(right), 'cell')}, left out here."
        )
    charts, tables = [], []
    for (environment, machine), entries in grouped(right, lambda e: (e.environment, e.machine)).items():
        where = results.on(machine)
        where += f", env {environment}" if any(entry.label != entry.subject for entry in entries) else ""
        table = peers_table(entries)
        tables.append(replace(table, title=table.title + where))
        tables.append(Table(f"Peak memory and first call{where}", [*map(_costs, entries)]))
        charts += [
            _speed_ups(same, f"{construction}{where}")
            for construction, same in grouped(entries, lambda entry: entry.construction).items()
        ]
    return Section("Against other libraries", notes, charts, tables)


def _costs(entry: Entry) -> dict[str, str]:
    peer = entry.details.get("peer", {})
    return {
        "Cell": peer_cell(entry),
        "Subject": entry.subject,
        "Peer": peer.get("library", "none finished"),
        "Our memory (MB)": megabytes(entry.peak_bytes),
        "Peer's memory (MB)": megabytes(peer.get("peak_bytes")),
        "Our first call (ms)": milliseconds(entry.first_call_seconds),
        "Peer's first call (ms)": milliseconds(peer.get("first_call_seconds")),
    }


def _speed_ups(entries: list[Entry], subtitle: str) -> Chart:
    cells = list(dict.fromkeys(map(peer_cell, entries)))[:MAX_CELLS]
    compared = [entry for entry in entries if "peer" in entry.details and peer_cell(entry) in cells]

    def kind(entry: Entry) -> tuple[str, str]:
        return entry.subject, "" if entry.details["peer"]["accurate"] else "(peer is wrong)"

    return Chart(
        title="Speed-up over the fastest peer",
        subtitle=subtitle,
        x_label="peer's time / our time",
        y_label="",
        log_y=False,
        lines=False,
        rows=[cell.removeprefix(f"{entries[0].construction}-") for cell in cells],
        x_marks=[(1, "")],
        curves=[
            Curve(*names, [(entry.details["speedup"], cells.index(peer_cell(entry))) for entry in same])
            for names, same in sorted(grouped(compared, kind).items(), key=lambda item: item[0][1])
        ],
    )
