"""The one path from planned cases to an exit status, for verify, selftest, train and bench."""

import difflib
import hashlib
import itertools
import platform
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import typer
from rich.console import Console, RenderableType

from silva_bench.cli import display
from silva_bench.cli.options import RunOptions
from silva_bench.cli.outputs import prepare_outputs
from silva_bench.cli.preflight import require_runnable
from silva_bench.errors import InputError
from silva_bench.records import Case, Record
from silva_bench.running import provenance, run_cases
from silva_bench.running.baseline import Baseline, describe, read_baseline, write_baseline
from silva_bench.running.explain import printable
from silva_bench.running.junit import write_junit
from silva_bench.running.reproducers import write_reproducers
from silva_bench.running.store import RunWriter, write_run
from silva_bench.subjects import load_subject

MAX_CASES = 1_000_000


def drive(
    cases: Iterable[Case],
    options: RunOptions,
    *,
    conclude: Callable[[list[Record]], Iterable[Record]] | None = None,
    gate_on_conclusions: bool = False,
    summary: Callable[[list[Record]], RenderableType] | None = None,
    status: Callable[[], str] | None = None,
    fail_fast: bool = False,
    names: Mapping[str, str] | None = None,
) -> None:
    """Run `cases`, store and print their records, and exit 1 if any blocks.

    `conclude` derives further records from all of a run's, such as fitted laws; they are stored and
    gated like the rest. With `gate_on_conclusions` only they count, because the cases are meant to fail.
    `summary` makes something to print below the verdict table, and `status` describes the cases in progress.
    `fail_fast` stops after the first case that blocks. `names` says what records call the workloads and
    problems that were given as `FILE.py:NAME`.
    """
    if options.cases:  # single cases support no conclusion
        conclude, gate_on_conclusions = None, False
    selected = _select(cases, options.cases)
    baseline = _load_baseline(options)
    require_runnable(selected, options.scheduler)
    folder = options.out or _new_folder(options.invocation.name)
    prepare_outputs(options, folder)
    console = display.make_console()
    with write_run(folder, _describe(selected, options), resume=options.resume) as run:
        try:
            mark = _expected if gate_on_conclusions else baseline.mark
            _run_remaining(selected, options, mark, run, console, status, fail_fast, names or {})
        except KeyboardInterrupt:
            again = options.invocation.resume(folder)
            console.print(f"Interrupted. The finished cases are stored; continue with\n  {again}")
            raise
        # Conclusions belong to no case, and a resumed run may have them already.
        if conclude and all(record.case for record in run.records):
            run.append([baseline.mark(record) for record in _conclusions(conclude, run.records, options)])

    records = [record for record in run.records if not (gate_on_conclusions and record.case)]
    if options.baseline and options.update_baseline:
        baseline = _update_baseline(options.baseline, baseline, records, console)
    records = [baseline.mark(record) for record in records]
    if not_run := len(selected) - len({record.case for record in run.records if record.case}):
        console.print(f"Stopped at the first failure, with {not_run} cases not run.")
    # An entry may be about a case that was not reached.
    stale = [] if not_run else [printable(describe(entry)) for entry in baseline.stale(records)]
    if options.junit:
        write_junit(options.junit, records, stale)
    if options.reproducers:
        count = write_reproducers(options.reproducers, selected, records)
        console.print(f"Wrote {count} reproducers to {options.reproducers}")
    display.show_failures(console, records)
    console.print(display.verdict_table(records), soft_wrap=False)
    if summary:
        console.print(summary(records), soft_wrap=False)
    untried = [printable(describe(entry)) for entry in baseline.untried(records)]
    if not display.show_conclusion(console, records, stale, untried, folder):
        raise typer.Exit(1)


def _run_remaining(
    cases: Sequence[Case],
    options: RunOptions,
    mark: Callable[[Record], Record],
    run: RunWriter,
    console: Console,
    status: Callable[[], str] | None,
    fail_fast: bool,
    names: Mapping[str, str],
) -> None:
    finished = {record.case for record in run.records}
    remaining = [case for case in cases if case.id not in finished]
    done = len(cases) - len(remaining)
    console.print(f"Running {len(remaining)} cases" + (f"; {done} were already done." if done else "."))
    # A case that crashed knows its subject only as typed, such as FILE.py:NAME.
    names = {**names, **{spec: load_subject(spec).name for spec in options.subjects}}
    outcomes = run_cases(remaining, jobs=options.jobs, timeout=options.timeout, scheduler=options.scheduler)
    with closing(outcomes), display.progress(console, done, len(cases), status) as advance:
        for outcome in outcomes:
            case = outcome.case
            named = {"subject": names.get(case.subject), "problem": names.get(case.problem)}
            fields: Any = {field: name for field, name in named.items() if name} | {
                "rerun": options.invocation.rerun(case)
            }
            records = [mark(replace(record, **fields)) for record in outcome.records]
            run.append(records)
            advance(records)
            if fail_fast and any(record.blocks for record in records):
                break


def _expected(record: Record) -> Record:
    return replace(record, known="judged by the run's conclusions") if record.failed else record


def _conclusions(
    conclude: Callable[[list[Record]], Iterable[Record]], records: list[Record], options: RunOptions
) -> list[Record]:
    hardware = "; ".join(sorted({record.hardware for record in records}))
    rerun = options.invocation.rerun()
    return [replace(r, case="", hardware=hardware, rerun=r.rerun or rerun) for r in conclude(records)]


def _select(cases: Iterable[Case], wanted: Sequence[str]) -> list[Case]:
    planned = list(itertools.islice(cases, MAX_CASES + 1))
    if len(planned) > MAX_CASES:
        raise InputError(f"this selection has more than {MAX_CASES:,} cases, the limit for one run")
    if not planned:
        raise InputError("the selection is empty: no case matches all of these options")
    by_id = {case.id: case for case in planned}
    if len(by_id) < len(planned):
        twice, _ = Counter(case.id for case in planned).most_common(1)[0]
        raise InputError(f"the case {twice} is selected twice")
    for name in wanted:
        if name not in by_id:
            nearest = difflib.get_close_matches(name, by_id, n=1)
            hint = f"; did you mean {shlex.quote(nearest[0])}?" if nearest else ""
            raise InputError(f"this selection has no case {name!r}{hint}")
    return [by_id[name] for name in wanted] or planned


def _load_baseline(options: RunOptions) -> Baseline:
    if not options.baseline or (options.update_baseline and not options.baseline.exists()):
        return Baseline()
    return read_baseline(options.baseline)


def _update_baseline(path: Path, old: Baseline, records: Sequence[Record], console: Console) -> Baseline:
    new = old.updated(records)
    removed = len(old.stale(records))
    added = len(new.entries) - len(old.entries) + removed
    if added or removed or not path.exists():
        write_baseline(path.resolve(), new)
    console.print(f"Baseline {path}: {added} entries added, {removed} removed.")
    return new


def _new_folder(command: str) -> Path:
    stem = f"runs/{command}-{datetime.now():%Y%m%d-%H%M%S}"
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(folder for folder in map(Path, names) if not folder.exists())


def _describe(cases: Sequence[Case], options: RunOptions) -> dict[str, Any]:
    """The contents of `run.json`."""
    specs = {spec for case in cases for spec in (case.subject, case.problem)}
    user_files = [Path(spec.rpartition(":")[0]) for spec in sorted(specs) if ".py:" in spec]
    plan = hashlib.sha256(repr((sorted(map(repr, cases)), options.timeout)).encode())
    return {
        "kind": options.invocation.name,
        "command": options.invocation.command(),
        "started": datetime.now().astimezone().isoformat(timespec="seconds"),
        "seeds": options.seeds,
        "device": options.device,
        "cases": len(cases),
        "commit": provenance.commit(),
        "versions": provenance.versions(),
        "hardware": provenance.hardware(),
        "platform": platform.platform(),
        "threads": {"cores": provenance.cores(), **provenance.thread_settings()},
        "code": provenance.code_digest(user_files),
        "plan": plan.hexdigest(),
    }
