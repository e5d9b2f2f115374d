"""A workload or a subject as an asv suite, or as pytest-benchmark tests, in the user's own repository."""

import inspect
import math
import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from silva_bench.errors import InputError, require_choice
from silva_bench.frameworks.meters import time_once
from silva_bench.measuring.comparison import MODEL_ERROR_FLOOR
from silva_bench.measuring.experiment import Experiment, FirstCall, Judgement
from silva_bench.measuring.models import Model, ModelExperiment, read_widths
from silva_bench.measuring.planning import Sweep, plan
from silva_bench.measuring.sweep import TIMING_SECONDS, experiment_of
from silva_bench.records import DTYPES, Verdict
from silva_bench.subjects import Subject, load_subject
from silva_bench.subjects.loading import load_object, names_a_file

# asv compares bare ratios, which mean nothing between errors far below what is asked for.
ERROR_FLOOR = {"float64": 1e-8, "float32": 1e-4}
SUBJECT_WIDTH = 64
MIN_ROUNDS, MAX_ROUNDS = 5, 200


class AsvBenchmark:
    """Time, peak memory and gradient error of the experiment that a subclass makes from asv's parameters."""

    # Raise this when a workload changes; asv then keeps old and new results apart.
    version = "1"
    # asv then calls `setup` before every timed call, and each gets fresh inputs.
    number = 1
    repeat = (MIN_ROUNDS, MAX_ROUNDS, 2.0)

    def experiment(self, *params: Any) -> Experiment:
        raise NotImplementedError

    def setup(self, *params: Any) -> None:
        self.measured, self.first = _warmed(self.__class__, *params)  # type: ignore[arg-type]
        self._scope = ExitStack()
        self._scope.enter_context(self.measured.scope())
        self.call = self.first.prepare()

    def teardown(self, *params: Any) -> None:
        if hasattr(self, "_scope"):
            self._scope.close()

    def time_value_and_gradient(self, *params: Any) -> None:
        self.call()

    def track_peak_bytes(self, *params: Any) -> float:
        """NaN, which asv shows as n/a, where the memory cannot be seen."""
        peak = self.measured.arrays.peak_bytes(self.call)
        return float("nan") if peak is None else peak

    def track_error(self, *params: Any) -> float:
        """An inconclusive error is tracked too: asv compares nothing once a benchmark has failed."""
        judgement = self.measured.judge(self.first.gradient)
        if judgement.verdict == Verdict.FAIL or not math.isfinite(judgement.error):
            raise _failure(judgement)
        dtype = judgement.details["dtype"]
        if isinstance(self.measured, ModelExperiment):
            # Below its bound, the error may be that of the check itself.
            return max(judgement.error, judgement.bound or MODEL_ERROR_FLOOR[dtype])
        return max(judgement.error, ERROR_FLOOR[dtype])

    track_peak_bytes.unit = "bytes"  # type: ignore[attr-defined]
    track_error.unit = "relative error"  # type: ignore[attr-defined]


class CountedAsvBenchmark(AsvBenchmark):
    """For a subject, whose evaluations can be counted too."""

    def track_evaluations(self, *params: Any) -> int:
        return sum(self.measured.evaluations().values())

    track_evaluations.unit = "evaluations"  # type: ignore[attr-defined]


@cache
def _warmed(benchmark: type[AsvBenchmark], *params: Any) -> tuple[Experiment, FirstCall]:
    """A compilation must not be repeated with each `setup`."""
    experiment = benchmark().experiment(*params)
    with experiment.scope():
        return experiment, experiment.first_call(cold=False)


def _failure(judgement: Judgement) -> AssertionError:
    return AssertionError(f"{judgement.verdict}, with an error of {judgement.error:.2g}: {judgement.message}")


def asv_suite(
    target: str | Model | Subject,
    *,
    widths: Sequence[int] = (),
    problems: Sequence[str] = (),
    modes: Sequence[str] = (),
    dtype: str = "",
) -> type[AsvBenchmark]:
    """The base of an asv benchmark class that tracks time, peak memory and gradient error.

    Args:
        target: a workload or a subject, or its name as the command line takes it. In `FILE.py:NAME` the file
            is relative to the repository, and is read from the commit that asv is measuring.
        widths: default: a workload's own, and 64 for a subject.
        problems: for a subject, as `bench --problem`. Default: the width study of each construction.
        modes: for a subject, as `bench --mode`.
        dtype: for a subject, "float64" (the default) or "float32".
    """
    root = _measured_checkout()
    sys.path.insert(0, str(root))
    experiments = _experiments(target, root, widths, problems, modes, dtype)
    is_model = isinstance(next(iter(experiments.values())), ModelExperiment)
    members = {
        "params": [list(experiments)],
        "param_names": ["width" if is_model else "case"],
        "experiment": lambda self, key: experiments[key],
    }
    # asv names a benchmark after its class, should this one be used without a subclass.
    name = re.sub(r"\W", "_", target.rpartition(":")[2] if isinstance(target, str) else target.name)
    return type(name, (AsvBenchmark if is_model else CountedAsvBenchmark,), members)


def _measured_checkout() -> Path:
    """asv reads the suite from the working tree, where a file would be the same in every commit.

    Not `ASV_BUILD_DIR`, which is unset when the commit was already installed.
    """
    if environment := os.environ.get("ASV_ENV_DIR"):
        return Path(environment, "project")
    # An existing environment, as with --python=same, measures the working tree.
    return Path(os.environ.get("ASV_CONF_DIR", "."))


def benchmark_tests(
    target: str | Model | Subject,
    *,
    widths: Sequence[int] = (),
    problems: Sequence[str] = (),
    modes: Sequence[str] = (),
    dtype: str = "",
) -> Callable[..., None]:
    """A pytest-benchmark test with one item per case. Assign it to a name that starts with `test`.

    An item fails if its gradient does. Its `extra_info` has the first call, the peak memory and the error.

    Args:
        target: a workload or a subject, or its name as the command line takes it. In `FILE.py:NAME` the file
            is relative to the test file.
        widths: default: a workload's own, and 64 for a subject.
        problems: for a subject, as `bench --problem`. Default: the width study of each construction.
        modes: for a subject, as `bench --mode`.
        dtype: for a subject, "float64" (the default) or "float32".
    """
    import pytest

    folder = Path(inspect.stack(context=0)[1].filename).parent
    experiments = _experiments(target, folder, widths, problems, modes, dtype)

    @pytest.mark.parametrize("case", experiments)
    def test(benchmark: Any, case: Any) -> None:
        run_under_pytest(benchmark, experiments[case])

    return test


def run_under_pytest(benchmark: Any, experiment: Experiment) -> None:
    """Time `experiment` with pytest-benchmark's fixture, and require that its gradient passes."""
    with experiment.scope():
        first = experiment.first_call(cold=False)
        warmed = time_once(first.prepare())[0]
        rounds = min(max(round(TIMING_SECONDS / warmed), MIN_ROUNDS), MAX_ROUNDS)
        benchmark.pedantic(lambda call: call(), setup=lambda: ((first.prepare(),), {}), rounds=rounds)
        judgement = experiment.judge(first.gradient)
        benchmark.extra_info |= {
            "first_call_seconds": first.seconds,
            "peak_bytes": experiment.arrays.peak_bytes(first.prepare()),
            "error": judgement.error,
        }
    if judgement.verdict != Verdict.PASS:
        raise _failure(judgement)


def _experiments(
    target: Any,
    folder: Path,
    widths: Sequence[int],
    problems: Sequence[str],
    modes: Sequence[str],
    dtype: str,
) -> dict[Any, Experiment]:
    """By width for a workload, and by a description of the case for a subject."""

    def located(spec: str) -> str:
        return str(folder / spec) if names_a_file(spec) else spec

    if isinstance(target, str):
        target = load_object(located(target)) if names_a_file(target) else load_subject(target)
    if isinstance(problems, str) or isinstance(modes, str):
        raise InputError("problems and modes must be lists of names")
    widths = widths and read_widths(widths)
    if isinstance(target, Model):
        if problems or modes or dtype:
            raise InputError("problems, modes and dtype are for a subject; a workload has its own")
        return {width: ModelExperiment(target, width) for width in widths or target.widths}
    if not isinstance(target, Subject):
        raise InputError(f"expected a workload or a subject, not {type(target).__name__}")
    require_choice("dtype", dtype := dtype or "float64", DTYPES)
    sweep = Sweep(
        studies=[] if problems else ["width"],
        problems=[*map(located, problems)],
        modes=modes,
        widths=widths or [SUBJECT_WIDTH],
        dtypes=[dtype],
    )
    experiments: dict[Any, Experiment] = {}
    for case in plan({target.name: target}, sweep):
        experiment = experiment_of(case, target)
        settings = [f"{name}={case.settings[name]}" for name in ("budget", "tol") if name in case.settings]
        experiments.setdefault(
            "-".join(filter(None, [experiment.workload.label, case.mode, *settings])), experiment
        )
    if not experiments:
        raise InputError(f"{target.name} can run nothing in this selection")
    return experiments
