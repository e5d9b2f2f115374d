"""What a mutant is put through, all on torch: the gate's cases, the corpus, and the layers' own tests.

Each trial is run once on the unchanged code, for its time and the lines that it runs. That trace is kept on
disk, and a trial is traced again only when a file that it ran has changed.
"""

import hashlib
import pickle
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import coverage

from silva_bench.checks import plan, run_case
from tools.corpus import draws

ROOT = Path(__file__).parents[1]
FOLDERS = [ROOT / "silva_bench" / name for name in ("solvers", "constructions")]
SOURCES = [ROOT / name for name in ("silva_bench", "problems", "reference", "tests/core", "tools/corpus")]
STORE = ROOT / "runs" / "mutants"
# A witness that takes longer on the unchanged code is stopped and left out: a dozen quick ones show more.
WITNESS_SECONDS = 1.5


@dataclass
class Trial:
    name: str
    kinds: tuple[str, ...]
    """Trials that share one of these are alike, so a search tries one of each kind first."""
    task: Any
    """What is needed to run it again."""
    seconds: float = 0.0
    passed: bool = False
    lines: dict[Path, set[int]] | None = None
    stamp: tuple[str, ...] = ()

    @property
    def is_current(self) -> bool:
        return self.lines is not None and self.stamp == tuple(map(digest, self.lines))


@cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else ""


class _TooSlow(BaseException):
    pass


def _stop(*_: Any) -> None:
    raise _TooSlow


@contextmanager
def traced(trial: Trial, limit: float = 0) -> Iterator[None]:
    """Fill in the trial's time, lines and stamp. With a `limit`, it is stopped after that much CPU time."""
    tracer, started = _tracer(), time.process_time()
    signal.signal(signal.SIGVTALRM, _stop)
    try:
        with suppress(_TooSlow), tracer.collect():
            signal.setitimer(signal.ITIMER_VIRTUAL, limit)
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    trial.seconds = time.process_time() - started
    data = tracer.get_data()
    trial.lines = {Path(file): set(lines) for file in data.measured_files() if (lines := data.lines(file))}
    trial.stamp = tuple(map(digest, trial.lines))
    data.erase()


@cache
def _tracer() -> coverage.Coverage:
    tracer = coverage.Coverage(data_file=None, include=[f"{path}/*" for path in SOURCES], config_file=False)
    tracer.set_option("run:disable_warnings", ["no-data-collected", "already-imported"])
    return tracer


@contextmanager
def stored(name: str) -> Iterator[dict[str, Trial]]:
    """The traces under this name that still hold. What is added is kept, even if the run is interrupted."""
    path = STORE / f"{name}.pickle"
    known = pickle.loads(path.read_bytes()) if path.exists() else {}
    current = {key: trial for key, trial in known.items() if trial.is_current}
    modules = set(sys.modules)
    try:
        yield current
    finally:
        STORE.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(current))
        with (STORE / "modules.txt").open("a") as imported:
            imported.writelines(f"{module}\n" for module in list(sys.modules) if module not in modules)


def lazy_imports() -> list[str]:
    """What the trials imported as they ran. Importing it once saves each mutant's process a few seconds."""
    names = dict.fromkeys((STORE / "modules.txt").read_text().split())
    # The tests must be imported after the mutant, or they would hold on to the unchanged layers.
    return [name for name in names if not name.startswith("tests.")]


def passes_gate(trial: Trial) -> bool:
    return not any(record.failed for record in run_case(trial.task))


def gate_trials(**selection: Any) -> list[Trial]:
    """The default gate, or what `plan` selects of it."""
    cases = plan(["torch"], **selection)
    with stored("gate") as known:
        for case in cases:
            if case.id not in known:
                kinds = tuple(f"{case.construction}/{name}" for name in (case.check, case.mode))
                with traced(trial := Trial(case.id, kinds, case)):
                    trial.passed = passes_gate(trial)
                known[case.id] = trial
    return [known[case.id] for case in cases]


def corpus_trials(seed: int) -> list[Trial]:
    """Each one's task is what the unchanged code gives."""
    named = {"/".join(map(str, ("corpus", *task))): task for task in draws.tasks(seed)}
    with stored("corpus") as known:
        for name, task in named.items():
            if name not in known:
                with traced(trial := Trial(name, (task.program,), None), WITNESS_SECONDS):
                    observed, trial.passed = draws.observe(task), True
                trial.task = trial.passed and draws.Expected.of(task, observed)
                known[name] = trial
    return [known[name] for name in named]
