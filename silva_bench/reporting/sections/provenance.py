"""Versions, hardware, seeds and commands."""

from collections import defaultdict

from silva_bench.measuring.tables import MISSING, Table
from silva_bench.reporting.content import Section
from silva_bench.reporting.results import Results
from silva_bench.reporting.words import listing
from silva_bench.running import Run

SHORT_COMMIT = 12


def section(results: Results) -> Section:
    numbered = list(zip(results.environments, results.runs, strict=True))
    runs = Table("Runs", [_run_row(environment, run) for environment, run in numbered])
    note = "Runs with the same source code, package versions, hardware and threads share an environment."
    return Section("How this was measured", [note], tables=[runs, _environments(dict(numbered))])


def _run_row(environment: int, run: Run) -> dict[str, str]:
    commit, dash, dirty = str(run.info.get("commit") or "").partition("-")
    return {
        "Command": run.info["command"],
        "Folder": str(run.path),
        "Started": str(run.info.get("started", MISSING)),
        "Commit": commit[:SHORT_COMMIT] + dash + dirty or MISSING,
        "Seeds": listing(map(str, sorted({record.seed for record in run.records})), 8),
        "Records": f"{len(run.records):,}",
        "Env": str(environment),
    }


def _environments(runs: dict[int, Run]) -> Table:
    """A row for each value, so that what differs stands out."""
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for environment, run in runs.items():
        for name, value in _facts(run).items():
            found[name][value].append(str(environment))
    rows = [
        {"Name": name, "Value": value, "Env": "all" if len(where) == len(runs) else ", ".join(where)}
        for name, values in found.items()
        for value, where in values.items()
        if value
    ]
    return Table("Hardware and versions", rows)


def _facts(run: Run) -> dict[str, str]:
    threads = run.info.get("threads") or {}
    return {
        "hardware": "; ".join(sorted({record.hardware for record in run.records if record.case})),
        "platform": str(run.info.get("platform", "")),
        "threads": ", ".join(f"{name}={value}" for name, value in threads.items()),
    } | {name: str(version) for name, version in (run.info.get("versions") or {}).items()}
