"""Find a library's fastest accurate setting for a cell, one option at a time."""

import contextlib
import importlib
import math
import signal
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from silva_bench.measuring.frameworks import Framework
from silva_bench.measuring.meters import Call, time_once, time_steady
from silva_bench.measuring.peers.settings import TOL
from silva_bench.measuring.workloads.base import Workload

ACCURACY = 1e-6
# Libraries differ in what a tolerance bounds. One that misses narrowly gets a second, tighter try.
NEAR_MISS = 1e-4
TIGHTER_TOL = 1e-11
TRIAL_SECONDS = 0.15
# An eager call that has run this long, or this many times as long as the best so far, is stopped.
LONGEST_CALL = 60.0
HOPELESS = 1.5
SLACK_SECONDS = 0.2


@dataclass
class Trial:
    """One setting of one library. With no `call`, `outcome` says why it did not finish."""

    library: str
    options: dict[str, Any]
    call: Call | None = None
    first_call_seconds: float = math.nan
    seconds: float = math.inf
    error: float = math.inf
    outcome: str = ""

    @property
    def setting(self) -> str:
        return ", ".join(f"{name} {value}" for name, value in self.options.items() if value != TOL)

    @property
    def accurate(self) -> bool:
        return self.error <= ACCURACY

    @property
    def rank(self) -> tuple[bool, float]:
        return not self.accurate, self.seconds


def search(library: str, cell: Workload, ops: Framework, to_beat: float = math.inf) -> list[Trial]:
    """Every trial made, the best first. `to_beat` is the time of another library's best accurate setting."""
    module = importlib.import_module(f"silva_bench.measuring.peers.with_{library.replace('-', '_')}")
    loss, choices = getattr(module, cell.construction), module.choices(cell)
    trials: list[Trial] = []

    def attempt(setting: dict[str, Any], tol: float = TOL) -> Trial:
        best = min([to_beat, *(trial.seconds for trial in trials if trial.accurate)])
        trial = run_trial(
            Trial(library, setting | {"tol": tol}),
            ops.value_and_gradient(lambda arrays: loss(cell, ops, arrays, tol=tol, **setting), *cell.arrays),
            cell,
            ops,
            best,
        )
        trials.append(trial)
        if tol == TOL and ACCURACY < trial.error <= NEAR_MISS and trial.seconds < best:
            return attempt(setting, TIGHTER_TOL)
        return trial

    chosen = {option: values[0] for option, values in choices.items()}
    leader = attempt(chosen)
    for option, values in choices.items():
        for value in values[1:]:
            challenger = attempt(chosen | {option: value})
            if challenger.rank < leader.rank:
                leader, chosen = challenger, chosen | {option: value}
    return sorted(trials, key=lambda trial: trial.rank)


def run_trial(trial: Trial, call: Call, cell: Workload, ops: Framework, best: float) -> Trial:
    limit = min(LONGEST_CALL, HOPELESS * best + SLACK_SECONDS)
    # A compiled program cannot be interrupted, and its first call is mostly compilation.
    stop: Callable[[float], Any] = _stopping_after if ops.name == "torch" else contextlib.nullcontext
    try:
        with stop(limit):
            first, (_, gradient) = time_once(call)
    except _Hopeless:
        trial.outcome = f"stopped after {limit:.2g} s"
        return trial
    except Exception as error:  # Whatever a peer raises only rules that setting out.
        trial.outcome = f"raised {type(error).__name__}"
        return trial
    trial.call, trial.first_call_seconds = call, first
    trial.error = cell.gradient_error({name: ops.to_numpy(value) for name, value in gradient.items()})
    warmed_and_slow = ops.name == "torch" and first > 1
    trial.seconds = first if warmed_and_slow else time_steady(call, TRIAL_SECONDS, min_rounds=1).fastest
    return trial


class _Hopeless(BaseException):
    """Not an `Exception`, which a library might catch."""


@contextlib.contextmanager
def _stopping_after(seconds: float) -> Iterator[None]:
    def stop(*_: object) -> None:
        raise _Hopeless

    previous = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
