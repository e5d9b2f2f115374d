"""Several runs as one collection of entries, each of which knows where it was measured."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from silva_bench.errors import InputError
from silva_bench.records import BACKENDS, Record, Verdict
from silva_bench.running import Run, read_run

MAX_RUNS = 1000
MAX_RECORDS = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Entry(Record):
    label: str
    """The subject, with its environment's number if another environment asked the same of it."""
    environment: int
    """Runs with the same code, package versions and machine share a number, counted from 1."""
    machine: str
    """Two times are comparable only if this is equal: hardware, device and thread settings."""
    kind: str
    """The command that made its run, such as `verify` or `bench`."""
    interrupted: bool
    """Its run stopped early, so other cases of this subject may be missing."""

    @property
    def passed(self) -> bool:
        return self.verdict == Verdict.PASS

    @property
    def size_of_error(self) -> float:
        """For sorting: an error that is missing or NaN is the largest."""
        return math.inf if self.error is None or math.isnan(self.error) else self.error


@dataclass(frozen=True)
class Results:
    runs: Sequence[Run]

    @cached_property
    def environments(self) -> list[int]:
        """One number for each run."""
        numbers: dict[str, int] = {}
        identities = (
            repr([run.info.get(name) for name in ("code", "versions", "hardware", "threads")])
            for run in self.runs
        )
        return [numbers.setdefault(identity, len(numbers) + 1) for identity in identities]

    @cached_property
    def entries(self) -> list[Entry]:
        """Our backends first. A self-test is represented by its conclusions: its cases are meant to fail."""
        found = [
            (record, environment, run)
            for run, environment in zip(self.runs, self.environments, strict=True)
            for record in run.records
            if not (record.case and run.info.get("kind") == "selftest")
        ]
        asked_in = defaultdict(set)
        for r, environment, _ in found:
            asked_in[r.subject, r.construction, r.problem, r.check, r.mode].add(environment)
        repeated = {subject for (subject, *_), environments in asked_in.items() if len(environments) > 1}
        entries = [
            Entry(
                **vars(r),
                label=f"{r.subject} (env {environment})" if r.subject in repeated else r.subject,
                environment=environment,
                machine=_machine(r, run),
                kind=str(run.info.get("kind", "")),
                interrupted=bool(run.warnings),
            )
            for r, environment, run in found
        ]
        return sorted(entries, key=lambda entry: (_rank(entry.subject), entry.label))

    @cached_property
    def machines(self) -> list[str]:
        """Those that measured a time."""
        return sorted({entry.machine for entry in self.entries if entry.seconds is not None})

    @property
    def warnings(self) -> list[str]:
        return [warning for run in self.runs for warning in run.warnings]

    def of(self, *checks: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.check in checks]

    def on(self, machine: str) -> str:
        """A suffix for whatever holds times, if there is more than one machine to tell apart."""
        return (
            f", machine {self.machines.index(machine) + 1}"
            if machine in self.machines and len(self.machines) > 1
            else ""
        )

    def workload(self, entry: Entry) -> str:
        """Measurements with the same workload did the same work on the same machine."""
        dtype = "" if entry.dtype == "float64" else f", {entry.dtype}"
        return f"{entry.construction} {entry.problem}{dtype}{self.on(entry.machine)}"


def read_runs(paths: Iterable[str | Path]) -> list[Run]:
    """A run that is named twice counts once."""
    paths = list(paths)
    if not 0 < len(paths) <= MAX_RUNS:
        raise InputError(f"give between 1 and {MAX_RUNS:,} runs, not {len(paths):,}")
    runs: dict[Path, Run] = {}
    for run in map(read_run, paths):
        runs.setdefault(run.path.resolve(), run)
        if sum(len(each.records) for each in runs.values()) > MAX_RECORDS:
            raise InputError(f"these runs hold more than {MAX_RECORDS:,} records, the limit; give fewer")
    return list(runs.values())


def _rank(subject: str) -> int:
    return BACKENDS.index(subject) if subject in BACKENDS else len(BACKENDS)


def _machine(record: Record, run: Run) -> str:
    """The count of cores is already part of the hardware."""
    settings: Any = run.info.get("threads") or {}
    threads = [f"{name}={value}" for name, value in settings.items() if name != "cores"]
    return ", ".join(
        filter(None, [record.hardware, "" if record.device == "cpu" else record.device, *threads])
    )
