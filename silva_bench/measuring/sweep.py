"""Measure one case of a sweep."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial

import numpy as np

from silva_bench.frameworks.meters import time_interleaved, yardstick
from silva_bench.measuring.experiment import Experiment, FirstCall, SubjectExperiment
from silva_bench.measuring.models import ModelExperiment, load_model
from silva_bench.measuring.studies import workload_at
from silva_bench.measuring.workloads.dae import Rollout
from silva_bench.records import Case, Record, Verdict
from silva_bench.subjects import Subject, load_subject
from silva_reference.fixed_points import NoRootFound

QUANTITY = "value and gradient"
TIMING_SECONDS = 0.5
# A dense solve holds at least the Jacobian, the matrix made from it, its factors and a transposed copy.
DENSE_COPIES = 4

# A workload keeps its reference, which the series' other modes then share.
_shared_workload = lru_cache(maxsize=8)(workload_at)


def experiment_of(case: Case, subject: Subject) -> SubjectExperiment:
    settings = case.settings
    workload = _shared_workload(
        case.construction, case.problem, settings["width"], settings["batch"], case.seed
    )
    return SubjectExperiment(
        subject, workload, case.mode, case.dtype, case.device, settings.get("tol"), settings.get("budget")
    )


def measure(case: Case) -> Iterator[Record]:
    experiment = experiment_of(case, load_subject(case.subject))
    record = partial(case.record, width=experiment.workload.width, quantity=QUANTITY)
    needed = _dense_bytes(experiment)
    if case.memory_cap and needed > case.memory_cap:
        message = f"not run: it needs {needed / 1e9:.3g} GB, over the cap of {case.memory_cap / 1e9:.3g} GB"
        yield record(Verdict.CAPPED, message=message)
        return
    with experiment.scope():
        try:
            first = experiment.first_call()
        except Exception as refusal:
            if not experiment.budget:
                raise
            # Raising is a right answer to a budget that is too small.
            yield record(Verdict.REFUSED, message=f"{type(refusal).__name__}: {refusal}"[:300])
            return
        try:
            yield _measured(experiment, first, record, count=case.check != "crossover")
        except NoRootFound as error:
            yield record(Verdict.INCONCLUSIVE, message=f"{error}; give the problem a start nearer its root")


def measure_model(case: Case) -> Iterator[Record]:
    width = case.settings["width"]
    experiment = ModelExperiment(load_model(case.subject), width, case.seed, case.device)
    yield _measured(experiment, experiment.first_call(), partial(case.record, width=width, quantity=QUANTITY))


def _measured(
    experiment: Experiment, first: FirstCall, record: Callable[..., Record], count: bool = True
) -> Record:
    timing, machine = time_interleaved([first.prepare, yardstick], TIMING_SECONDS)
    peak_bytes = experiment.arrays.peak_bytes(first.prepare())
    judgement = experiment.judge(first.gradient)
    details = judgement.details | {
        "spread_seconds": timing.spread,
        "samples": timing.samples,
        "yardstick_seconds": machine.fastest,
    }
    return record(
        judgement.verdict,
        error=judgement.error,
        bound=judgement.bound,
        message=judgement.message,
        dtype=details.pop("dtype"),
        seconds=timing.median,
        first_call_seconds=first.seconds,
        peak_bytes=peak_bytes,
        details=details | (_counts(experiment) if count else {}),
    )


def _counts(experiment: Experiment) -> dict[str, object]:
    try:
        counts = experiment.evaluations()
    except Exception as error:
        # The same call has just run uncounted, so this is the counter's failure and not the subject's.
        return {"not_counted": f"{type(error).__name__}: {error}"[:300]}
    return {"evaluations": sum(counts.values()), "evaluations_by_solve": counts} if counts else {}


def _dense_bytes(experiment: SubjectExperiment) -> int:
    """What a mode is sure to need, if its keywords ask for dense Jacobians."""
    workload, mode = experiment.workload, experiment.mode
    if "dense" not in (mode.get("derivative_mode"), mode.get("linear_solver")):
        return 0
    unknowns = workload.width * (mode.method.stages if isinstance(workload, Rollout) else 1)
    return DENSE_COPIES * np.dtype(experiment.dtype).itemsize * workload.batch * unknowns**2
