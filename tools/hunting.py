"""Deciding one mutant. Every step runs in a fork of one warm process, and no file is changed."""

import multiprocessing
import signal
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import import_module
from importlib.machinery import SourceFileLoader
from itertools import accumulate
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import silva_bench
from tools import layer_tests
from tools.mutations import Mutant, Reach
from tools.trials import Trial, passes_gate

LAYERS = tuple(f"silva_bench.{name}" for name in ("solvers", "constructions", "constructors", "torch"))
# Of the gate's own time. Nearly every kill comes this early, so the rest waits for a sign that it is needed.
LIKELY_KILLERS_SECONDS = 2.0
# Of the corpus's time, and again of the tests'. Only lines that most trials run have more than this.
SEARCH_SECONDS = 2.5
# A trial that is the quickest to run some line of the file is ranked as if it took this share of its time.
NEW_LINES_WEIGHT = 0.05
# A trial hangs once it has used this much CPU time, plus this multiple of its time on the unchanged code.
HANG_SECONDS, HANG_FACTOR = 10, 20

KILLED, HUNG, CHANGED, UNTRIED, UNCHANGED = "killed", "hung", "changed", "untried", "unchanged"


class Finding(NamedTuple):
    outcome: str
    evidence: str


def forget_layers() -> None:
    """So that they are imported afresh."""
    for name in [name for name in sys.modules if name.startswith(LAYERS)]:
        del sys.modules[name]
        # Or `from silva_bench import constructors` would still find the old one.
        vars(silva_bench).pop(name.removeprefix("silva_bench."), None)


def _install(mutant: Mutant) -> None:
    original = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> Any:
        mutated = Path(loader.path) == mutant.path
        return compile(mutant.tree(), loader.path, "exec") if mutated else original(loader, name)

    SourceFileLoader.get_code = get_code  # type: ignore[assignment, method-assign]
    forget_layers()
    import_module("silva_bench.torch")


def _complaint(trial: Trial) -> str:
    if trial.name.startswith("corpus/"):
        return trial.task.change()
    return "" if passes_gate(trial) else "fails"


def _search(mutant: Mutant | None, trials: Sequence[Trial], parent: Connection) -> None:
    def begin(trial: Trial) -> None:
        parent.send((trial.name, "crashes"))
        signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS + HANG_FACTOR * trial.seconds)

    parent.send(("import", "crashes"))
    sys.stderr = None
    if mutant:
        _install(mutant)
    tests = [trial for trial in trials if trial.name.startswith("tests/")]
    for trial in trials:
        if not trial.name.startswith("tests/"):
            begin(trial)
            if complaint := _complaint(trial):
                return parent.send((trial.name, complaint))
    failed = tests and layer_tests.first_failure(tests, begin)
    return parent.send((failed, "fails") if failed else None)


def first_complaint(mutant: Mutant | None, trials: Sequence[Trial]) -> tuple[str, str] | None:
    """The name of the first trial that goes wrong, and how."""
    messages, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_search, args=(mutant, trials, sender))
    child.start()
    sender.close()
    try:
        while True:
            last = messages.recv()
    except EOFError:
        child.join()
    return (last[0], "hangs") if child.exitcode == -signal.SIGPROF else last


def _first(trials: list[Trial], seconds: float) -> list[Trial]:
    return trials[: 1 + sum(spent < seconds for spent in accumulate(trial.seconds for trial in trials))]


@dataclass
class Hunter:
    gate: list[Trial]
    witnesses: list[list[Trial]]
    """The corpus, and the layers' tests."""
    reach: Reach
    kills: Counter[tuple[Path, str]] = field(default_factory=Counter)
    sound: dict[str, bool] = field(default_factory=dict)

    def _reached(self, mutant: Mutant, trials: list[Trial]) -> list[Trial]:
        """Those that have killed in this file, then the quickest to run each of its lines or of each kind."""
        places = self.reach(mutant)
        reached = [t for t in trials if t.passed and any(line in t.lines.get(at, ()) for at, line in places)]
        seen: Counter[str] = Counter()
        ranks, covered = {}, set[int]()
        for trial in sorted(reached, key=lambda trial: trial.seconds):
            seen.update(trial.kinds)
            alike = min(seen[kind] for kind in trial.kinds)
            lines = trial.lines.get(mutant.path, set())
            weight = alike if lines <= covered else NEW_LINES_WEIGHT
            covered |= lines
            ranks[trial.name] = -self.kills[mutant.path, trial.name], weight * trial.seconds
        return sorted(reached, key=lambda trial: ranks[trial.name])

    def _confirmed(self, mutant: Mutant, trials: list[Trial]) -> tuple[str, str] | None:
        """The first complaint that the unchanged code does not earn too."""
        while found := first_complaint(mutant, trials):
            name, names = found[0], [trial.name for trial in trials]
            if name not in self.sound:
                self.sound[name] = not first_complaint(None, [t for t in trials if t.name == name])
            if self.sound[name]:
                self.kills[mutant.path, name] += 1
                return found
            trials = trials[names.index(name) + 1 :]
        return None

    def _kill(self, mutant: Mutant, cases: list[Trial]) -> Finding | None:
        found = self._confirmed(mutant, cases)
        return found and Finding(HUNG if found[1] == "hangs" else KILLED, " ".join(found))

    def __call__(self, mutant: Mutant, known_to_matter: bool = False) -> Finding:
        """A mutant counts against the gate only after every case that reaches it has passed."""
        cases = self._reached(mutant, self.gate)
        likely = _first(cases, LIKELY_KILLERS_SECONDS)
        if killed := self._kill(mutant, likely):
            return killed
        witnesses = [
            t for kind in self.witnesses for t in _first(self._reached(mutant, kind), SEARCH_SECONDS)
        ]
        found = self._confirmed(mutant, witnesses)
        if witnesses and not (found or known_to_matter):
            return Finding(UNCHANGED, f"in {len(witnesses)} trials")
        if killed := self._kill(mutant, cases[len(likely) :]):
            return killed
        passed = f"all {len(cases)} cases pass"
        if found:
            return Finding(CHANGED, f"{passed}; {found[0]}: {found[1]}")
        return Finding(UNCHANGED if witnesses else UNTRIED, passed)
