"""Measure one case of a sweep."""

import functools
import math
from collections.abc import Iterator
from dataclasses import asdict, replace

import numpy as np

from silva_bench.checks.bounds import VACUOUS, bound
from silva_bench.measuring.experiment import Experiment
from silva_bench.measuring.meters import time_interleaved, time_once, yardstick
from silva_bench.measuring.studies import WORKLOADS
from silva_bench.measuring.workloads.base import Workload
from silva_bench.measuring.workloads.dae import Rollout
from silva_bench.records import Case, Record, Verdict
from silva_bench.subjects import load_subject

TIMING_SECONDS = 0.5
# A dense solve holds at least the Jacobian, the matrix made from it, its factors and a transposed copy.
DENSE_COPIES = 4


def measure(case: Case) -> Iterator[Record]:
    settings = case.settings
    workload = _workload(case.construction, case.problem, settings["width"], settings["batch"], case.seed)
    subject = load_subject(case.subject)
    record = functools.partial(
        case.record, subject=subject.name, width=workload.width, quantity="value and gradient"
    )
    needed = _dense_bytes(workload, case.dtype) if case.mode == "dense" else 0
    if case.memory_cap and needed > case.memory_cap:
        message = f"not run: it needs {needed / 1e9:.3g} GB, over the cap of {case.memory_cap / 1e9:.3g} GB"
        yield record(Verdict.CAPPED, message=message)
        return

    experiment = Experiment(
        subject, workload, case.mode, case.dtype, case.device, settings.get("tol"), settings.get("budget")
    )
    experiment.ops.forget()
    call = experiment.call
    try:
        first_call, (_, gradient) = time_once(call)
    except Exception as refusal:
        if not experiment.budget:
            raise
        # Raising is a right answer to a budget that is too small.
        yield record(Verdict.REFUSED, message=f"{type(refusal).__name__}: {refusal}"[:300])
        return
    timing, machine = time_interleaved([call, yardstick], TIMING_SECONDS)
    peak_bytes = experiment.ops.peak_bytes(call)
    counts = {} if case.check == "crossover" else experiment.evaluations()
    error, limit = experiment.gradient_error(gradient), _bound(experiment)
    holds = math.isfinite(error) and (limit is None or error <= limit)
    yield record(
        Verdict.PASS if holds else Verdict.FAIL,
        error=error,
        bound=limit,
        message="" if holds else "the gradient that was timed differs from the reference",
        seconds=timing.median,
        first_call_seconds=first_call,
        peak_bytes=peak_bytes,
        details={
            "workload": asdict(experiment.posed),
            "batch": workload.batch,
            "tol": experiment.tolerance,
            "policy": experiment.policy,
            "spread_seconds": timing.spread,
            "samples": timing.samples,
            "yardstick_seconds": machine.fastest,
        }
        | ({"evaluations": sum(counts.values()), "evaluations_by_solve": counts} if counts else {}),
    )


@functools.lru_cache(maxsize=8)
def _workload(construction: str, problem: str, width: int, batch: int, seed: int) -> Workload:
    """A workload keeps its reference, which the series' other modes then share."""
    return replace(WORKLOADS[construction, problem], width=width, batch=batch, seed=seed)


def _dense_bytes(workload: Workload, dtype: str) -> int:
    unknowns = workload.width * (workload.stages if isinstance(workload, Rollout) else 1)
    return DENSE_COPIES * np.dtype(dtype).itemsize * workload.batch * unknowns**2


def _bound(experiment: Experiment) -> float | None:
    """None where the error is the measurement: an approximate policy, a short budget, a loose tolerance."""
    workload = experiment.workload
    limit = bound(
        experiment.dtype,
        experiment.tolerance,
        condition=workload.condition,
        order=workload.derivative_order,
        slack=1.0 if experiment.subject.relative else math.sqrt(workload.width),
    )
    return limit if experiment.policy == "implicit" and not experiment.budget and limit < VACUOUS else None
