"""Versions, hardware, seeds and commands."""

from silva_bench.measuring.tables import MISSING, Table
from silva_bench.reporting.content import Section
from silva_bench.reporting.results import Results
from silva_bench.reporting.words import listing
from silva_bench.running import Run

SHORT_COMMIT = 12


def section(results: Results) -> Section:
    numbered = list(zip(results.environments, results.runs, strict=True))
    runs = [_run_row(environment, run) for environment, run in numbered]
    facts: dict[str, dict[str, str]] = {}
    for environment, run in dict(numbered).items():
        for name, value in _environment(run).items():
            facts.setdefault(name, {"": name})[f"env {environment}"] = value
    tables = [Table("Runs", runs), Table("Environments", list(facts.values()))]
    note = "Runs with the same source code, package versions, hardware and threads share an environment."
    return Section("How this was measured", [note], tables=tables)


def _run_row(environment: int, run: Run) -> dict[str, str]:
    return {
        "Command": run.info["command"],
        "Folder": str(run.path),
        "Started": str(run.info.get("started", MISSING)),
        "Seeds": listing(map(str, sorted({record.seed for record in run.records})), 8),
        "Records": f"{len(run.records):,}",
        "Environment": f"env {environment}",
    }


def _environment(run: Run) -> dict[str, str]:
    commit, dash, dirty = str(run.info.get("commit") or MISSING).partition("-")
    threads = run.info.get("threads") or {}
    return {
        "hardware": listing(sorted({record.hardware for record in run.records if record.case})) or MISSING,
        "platform": str(run.info.get("platform", MISSING)),
        "threads": ", ".join(f"{name}={value}" for name, value in threads.items()) or MISSING,
        "commit": commit[:SHORT_COMMIT] + dash + dirty,
    } | {name: str(version) for name, version in (run.info.get("versions") or {}).items()}
