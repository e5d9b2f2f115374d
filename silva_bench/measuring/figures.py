"""The tables of a `bench` run."""

from collections.abc import Sequence
from typing import Any

from silva_bench.measuring.scaling import exponent, series_of
from silva_bench.measuring.studies import AXES, MODEL
from silva_bench.measuring.tables import MISSING, Table, figure, megabytes, milliseconds, scientific
from silva_bench.records import BACKENDS, Record, Verdict

TITLES = {
    "width": "Against width",
    "batch": "Against batch size",
    "iterations": "Against the iteration budget",
    "tolerance": "Against tolerance",
}
PEER_DETAILS = ("Its best setting", "Our error", "First call, ours/peer", "Memory, ours/peer", "Time/floor")


def all_tables(records: Sequence[Record]) -> list[Table]:
    studies = [study_table([r for r in records if r.construction != MODEL], study) for study in TITLES]
    tables = [peers_table(records), laws_table(records), crossover_table(records), *studies]
    tables += [models_table(records), exponents_table(records)]
    return [table for table in tables if table.rows]


def study_table(records: Sequence[Record], study: str) -> Table:
    rows = [_study_row(record, AXES[study]) for record in records if record.check == study]
    fixed_sizes = {"Width", "Batch"} - {AXES[study].title()}
    return Table(TITLES[study], rows, details=("Spread (ms)", "First call (ms)", *fixed_sizes))


def laws_table(records: Sequence[Record]) -> Table:
    rows = [
        _identity(r) | {"Law": r.quantity, "Fitted": r.observed, "Required": r.expected, "Verdict": r.verdict}
        for r in records
        if r.check == "scaling"
    ]
    return Table("Scaling laws", rows)


def models_table(records: Sequence[Record]) -> Table:
    """Users' workloads side by side, width by width."""
    measured = sorted((r for r in records if r.construction == MODEL), key=lambda r: r.settings["width"])
    rows = [
        _model(record)
        | {
            "Width": f"{record.settings['width']:,}",
            "Time (ms)": milliseconds(record.seconds),
            "Spread (ms)": milliseconds(record.details.get("spread_seconds")),
            "First call (ms)": milliseconds(record.first_call_seconds),
            "Memory (MB)": megabytes(record.peak_bytes),
            "Gradient error": scientific(record.error),
            "Verdict": "approximate" if _is_approximate(record) else record.verdict,
        }
        for record in measured
    ]
    return Table("Workloads side by side", rows, details=("Spread (ms)", "Backend"))


def exponents_table(records: Sequence[Record]) -> Table:
    """Least-squares slopes on logarithmic axes. Nothing is required of them, so they have no verdict."""

    def fitted(series: list[Record], values: list[Any]) -> str:
        return f"{exponent([r.settings['width'] for r in series], values):z.2f}" if all(values) else MISSING

    rows = [
        _model(series[0])
        | {
            "Widths": f"{series[0].width:,} to {series[-1].width:,}",
            "Time exponent": fitted(series, [record.seconds for record in series]),
            "Memory exponent": fitted(series, [record.peak_bytes for record in series]),
        }
        for series in series_of([record for record in records if record.construction == MODEL], "width")
        if series[0].width != series[-1].width
    ]
    return Table("Fitted exponents against width", rows)


def _model(record: Record) -> dict[str, str]:
    name = f"{record.subject}, seed {record.seed}" if record.seed else record.subject
    return {"Workload": name, "Backend": record.backend, "dtype": record.dtype or MISSING}


def _is_approximate(record: Record) -> bool:
    return record.verdict == Verdict.PASS and record.details.get("policy") == "approximate"


def crossover_table(records: Sequence[Record]) -> Table:
    """Times by width. The `auto` thresholds belong where the dense row stops being the faster one."""
    all_series = series_of(records, "crossover")
    widths = sorted({record.settings["width"] for series in all_series for record in series})
    rows = []
    for series in all_series:
        seconds = {record.width: record.seconds for record in series}
        rows.append(_identity(series[0]) | {f"{width}": milliseconds(seconds.get(width)) for width in widths})
    return Table("Dense and matrix-free: milliseconds by width", rows)


def _identity(record: Record) -> dict[str, str]:
    variant = "".join(
        text
        for text, shown in (
            (f", {record.dtype}", record.dtype != "float64"),
            (f", seed {record.seed}", record.seed),
        )
        if shown
    )
    return {
        "Subject": record.subject,
        "Workload": f"{record.construction} {record.problem}{variant}",
        "Mode": record.mode,
    }


def _study_row(record: Record, axis: str) -> dict[str, str]:
    row = _identity(record) | {
        name.title(): f"{record.settings[name]:g}" for name in ("width", "batch", axis)
    }
    if record.seconds is None:
        return row | {"Time (ms)": record.verdict}
    return row | {
        "Time (ms)": milliseconds(record.seconds),
        "Spread (ms)": milliseconds(record.details["spread_seconds"]),
        "First call (ms)": milliseconds(record.first_call_seconds),
        "Memory (MB)": megabytes(record.peak_bytes),
        "Evaluations": figure(record.details.get("evaluations")),
        "Error": scientific(record.error),
    }


def peers_table(records: Sequence[Record]) -> Table:
    raced = sorted((r for r in records if r.check == "peers" and r.seconds), key=lambda r: r.backend)
    return Table("Against the fastest peer", [_peer_row(record) for record in raced], PEER_DETAILS)


def peer_cell(record: Record) -> str:
    size = "-{width}x{batch}".format(**record.settings) if record.settings else ""
    cell = f"{record.construction}-{record.problem}{size}" if size else record.problem
    return cell + ("" if record.dtype == "float64" else f", {record.dtype}")


def _peer_row(record: Record) -> dict[str, str]:
    row = {"Cell": peer_cell(record), "Backend": record.backend}
    if record.subject not in BACKENDS:
        row |= {"Subject": f"{record.subject} {record.details.get('setting', '')}".strip()}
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
        "First call, ours/peer": _ratio(record.first_call_seconds, peer["first_call_seconds"]),
        "Memory, ours/peer": _ratio(record.peak_bytes, peer["peak_bytes"]),
        "Time/floor": figure(record.details.get("floor_multiple")),
    }


def _ratio(ours: float | None, theirs: float | None) -> str:
    return figure(ours / theirs if ours and theirs else None)
