"""Find a subject's fastest accurate mode for a cell."""

import math
import signal
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import Any

from silva_bench.frameworks.meters import Call, Prepare, time_steady
from silva_bench.measuring.experiment import Stopped, SubjectExperiment
from silva_bench.measuring.workloads.base import Workload
from silva_bench.measuring.workloads.equilibrium import Equilibrium
from silva_bench.subjects import Mode, Subject
from silva_bench.subjects.modes import TUNED
from silva_bench.subjects.peers.tuning import Difficulty, worth_trying

ATTEMPT_SECONDS = 0.15
# An eager call that has run this long, or this many times as long as the best so far, is stopped.
LONGEST_CALL = 60.0
HOPELESS = 1.5
SLACK_SECONDS = 0.2
RETRY_STOP_SECONDS = 0.05


@dataclass(frozen=True)
class Goal:
    """Libraries differ in what a tolerance bounds, so each runs at its loosest one that is accurate."""

    accuracy: float
    tolerances: tuple[float, ...]
    near_miss: float
    """Above this error the gradient is wrong, not loose, and no tighter tolerance is tried."""


GOALS = {
    "float64": Goal(1e-6, (1e-9, 1e-11), near_miss=1e-4),
    "float32": Goal(1e-3, (1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5), near_miss=0.3),
}

# A step's tolerance says little about the error at the end, which can lie a hundred times above or below.
STEP_TOLERANCES = tuple(10.0**-digits for digits in range(3, 12))


@dataclass
class Attempt:
    """One mode of one subject at one tolerance. With no `prepare`, `outcome` says why it did not finish."""

    experiment: SubjectExperiment
    prepare: Prepare | None = None
    first_call_seconds: float = math.nan
    seconds: float = math.inf
    error: float = math.inf
    outcome: str = ""

    @property
    def library(self) -> str:
        return self.experiment.subject.name

    @property
    def setting(self) -> str:
        return self.experiment.mode_name

    @property
    def tol(self) -> float:
        return self.experiment.tolerance

    @property
    def accurate(self) -> bool:
        return self.error <= GOALS[self.experiment.dtype].accuracy

    @property
    def rank(self) -> tuple[bool, float]:
        return not self.accurate, self.seconds


@dataclass
class Search:
    """Attempts on one cell. Those of one subject stop the hopeless ones of the next."""

    cell: Workload
    dtype: str = "float64"
    device: str = "cpu"
    attempts: list[Attempt] = field(default_factory=list)

    @property
    def to_beat(self) -> float:
        return min((each.seconds for each in self.attempts if each.accurate), default=math.inf)

    def best_of(self, subject: Subject) -> Attempt:
        """A peer's tuned modes are searched one option at a time; another subject tries each exact mode."""
        modes = {name: mode for name, mode in self.cell.modes(subject).items() if mode.exact}
        choices = worth_trying(subject, self.cell.function, self._difficulty())
        if not choices:
            return min((self.in_mode(subject, name) for name in modes), key=lambda each: each.rank)
        chosen = {option: values[0] for option, values in choices.items()}
        leader = self.in_mode(subject, _tuned_mode(modes, chosen))
        for option, values in choices.items():
            for value in values[1:]:
                challenger = self.in_mode(subject, _tuned_mode(modes, chosen | {option: value}))
                if challenger.rank < leader.rank:
                    leader, chosen = challenger, chosen | {option: value}
        return leader

    def in_mode(self, subject: Subject, mode: str) -> Attempt:
        goal, stepped = GOALS[self.dtype], self.cell.construction == "ode" and self.dtype == "float64"
        # The float64 goal is a thousand times the first tolerance: a strict subject that misses it is wrong.
        tolerances = goal.tolerances[:1] if subject.strict and self.dtype == "float64" else goal.tolerances
        for tol in STEP_TOLERANCES if stepped else tolerances:
            best = self.to_beat
            found = attempt(SubjectExperiment(subject, self.cell, mode, self.dtype, self.device, tol), best)
            self.attempts.append(found)
            loose = not found.accurate and (stepped or found.error <= goal.near_miss) and found.seconds < best
            # Steps that are too long can lose a stiff solution altogether.
            lost = stepped and found.outcome.startswith("raised") and tol > goal.accuracy
            if not (loose or lost):
                break
        return found

    def _difficulty(self) -> Difficulty:
        cell = self.cell
        if not isinstance(cell, Equilibrium):
            return Difficulty(cell.width, cell.batch)
        unknowns, symmetric = cell.data[1]["start"].shape[1], getattr(cell.equations, "symmetric", False)
        return Difficulty(unknowns, cell.batch, cell.contraction, symmetric)


def _tuned_mode(modes: Mapping[str, Mode], setting: dict[str, Any]) -> str:
    return next(
        name
        for name, mode in modes.items()
        if TUNED in mode.traits and setting.items() <= mode.keywords.items()
    )


def attempt(experiment: SubjectExperiment, best: float) -> Attempt:
    limit = min(LONGEST_CALL, HOPELESS * best + SLACK_SECONDS)
    # A compiled program cannot be interrupted, and its first call is mostly compilation.
    eager = experiment.subject.backend == "torch"
    try:
        # Starting cold would drop the programs of earlier attempts, which may yet be timed.
        first = experiment.first_call(cold=False, guard=partial(_stopping_after, limit if eager else 0))
    except Stopped:
        return Attempt(experiment, outcome=f"stopped after {limit:.2g} s")
    except Exception as error:  # Whatever a subject raises only rules that mode out.
        return Attempt(experiment, outcome=f"raised {type(error).__name__}: {error}"[:200])
    slow = eager and first.seconds > 1
    seconds = first.seconds if slow else time_steady(first.prepare, ATTEMPT_SECONDS, min_rounds=1).fastest
    return Attempt(
        experiment, first.prepare, first.seconds, seconds, experiment.gradient_error(first.gradient)
    )


def _stopping_after(seconds: float, call: Call) -> Any:
    """With 0 seconds, the call is never stopped."""

    def stop(_: int, frame: FrameType | None) -> None:
        # Breaking into an import would leave the library half loaded.
        if any(
            "importlib._bootstrap" in outer.f_code.co_filename for outer, _ in traceback.walk_stack(frame)
        ):
            signal.setitimer(signal.ITIMER_REAL, RETRY_STOP_SECONDS)
        else:
            raise Stopped

    previous = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        return call()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
