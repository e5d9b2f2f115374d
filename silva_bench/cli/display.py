"""What a run prints: progress, failures and the summary table."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from silva_bench.records import Record, Verdict
from silva_bench.running.explain import explain, heading, printable, title

_SECONDS_BETWEEN_LINES = 10
_SECONDS_BETWEEN_POLLS = 0.5
_FAILURES_SHOWN = 30
_UNTRIED_SHOWN = 5
_LOG_WIDTH = 160


def make_console() -> Console:
    """A console that prints users' text as it is, and never breaks a command across lines."""
    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = _LOG_WIDTH
    return console


@contextmanager
def progress(
    console: Console, done: int, total: int, status: Callable[[], str] | None = None
) -> Iterator[Callable[[Sequence[Record]], None]]:
    """Gives a function to call with each finished case: a bar on a terminal, plain lines elsewhere."""
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("cases, {task.description}"),
        TimeElapsedColumn(),
        TextColumn("{task.fields[note]}", markup=False),
    )
    failures = 0
    started = last_line = time.monotonic()
    # Few redraws, so that the bar takes next to nothing from a timed case.
    bar = Progress(*columns, console=console, refresh_per_second=2, disable=not console.is_interactive)
    task = bar.add_task("0 failures", completed=done, total=total, note="")

    def show(note: str, *, last: bool = False) -> None:
        nonlocal last_line
        bar.update(task, completed=done, description=f"{failures} failures", note=note)
        now = time.monotonic()
        if bar.disable and (last or now - last_line >= _SECONDS_BETWEEN_LINES):
            last_line = now
            counts = f"{done}/{total} cases, {failures} failures, {now - started:.0f} s"
            console.print(f"{counts}; {note}" if note else counts)

    def advance(records: Sequence[Record]) -> None:
        nonlocal done, failures
        done += 1
        failures += sum(record.blocks for record in records)
        show("", last=done == total)

    with bar, _repeating(lambda: show(status())) if status else nullcontext():
        yield advance


@contextmanager
def _repeating(action: Callable[[], None]) -> Iterator[None]:
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(_SECONDS_BETWEEN_POLLS):
            action()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def show_failures(console: Console, records: Sequence[Record]) -> None:
    """Explain the blocking records. Each check gets its turn before any gets a second."""
    seen: Counter[tuple[str, ...]] = Counter()
    turns = []
    for record in sorted((record for record in records if record.blocks), key=title):
        seen[kind := (record.subject, record.construction, record.check)] += 1
        turns.append((seen[kind], record))
    shown = [record for _, record in sorted(turns, key=lambda turn: turn[0])[:_FAILURES_SHOWN]]
    for record in sorted(shown, key=title):
        console.print(f"\n{heading(record)}", style="bold red")
        console.print(explain(record))
    if hidden := len(turns) - len(shown):
        console.print(f"\n{hidden} more failures are in the stored records; `silva-bench report` shows all.")


def verdict_table(records: Sequence[Record]) -> Table:
    """Counts of records by subject and construction."""
    counts = Counter((r.subject, r.construction, "known" if r.known else r.verdict) for r in records)
    present = {Verdict.PASS, Verdict.FAIL} | {column for *_, column in counts}
    columns = [column for column in (*Verdict, "known") if column in present]
    blocked = {(record.subject, record.construction) for record in records if record.blocks}
    table = Table(box=box.SIMPLE_HEAD)
    for column in ("subject", "construction"):
        table.add_column(column, overflow="fold")
    for column in columns:
        table.add_column(column, justify="right")
    for row in sorted({key[:2] for key in counts}):
        cells = [str(counts[*row, column] or "-") for column in columns]
        table.add_row(*map(printable, row), *cells, style="red" if row in blocked else None)
    return table


def show_conclusion(
    console: Console, records: Sequence[Record], stale: Sequence[str], untried: Sequence[str], folder: Path
) -> bool:
    """Print the last lines, and return whether the run holds."""
    for entry in stale:
        console.print(f"STALE baseline entry, which no longer fails this way: {entry}", style="red")
    if stale:
        console.print("Remove stale entries by hand, or with --update-baseline.")
    if untried:
        # Named, since a misspelt entry ends up here.
        names = ", ".join([*untried[:_UNTRIED_SHOWN], *["..."] * (len(untried) > _UNTRIED_SHOWN)])
        console.print(
            f"{len(untried)} baseline entries match no case of this run and were not judged: {names}"
        )
    counts = {
        "passed": sum(record.verdict == Verdict.PASS for record in records),
        "failed": sum(record.blocks for record in records),
        "known": sum(bool(record.known) for record in records),
        "stale": len(stale),
    }
    judged = any(record.counts for record in records)
    if not (judged or counts["failed"]):
        console.print("Nothing passed: every case was refused, unsupported or capped.", style="red")
    holds = judged and not (counts["failed"] or stale)
    tally = ", ".join(f"{count} {name}" for name, count in counts.items() if count or name == "passed")
    verdict, style = ("OK", "bold green") if holds else ("FAILED", "bold red")
    console.print(f"{verdict}: {tally}. Records are in {folder}", style=style)
    return holds
