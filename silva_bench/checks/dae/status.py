"""Failure is loud, and what a step reports is true."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from silva_bench.checks.catalogue import check
from silva_bench.checks.dae.marching import TIGHT_TOLERANCE
from silva_bench.checks.dae.posed import STEP_SIZE, Posed, Y, one_step
from silva_bench.checks.dae.probes import EVERY_MODE, GROWTH, PARABOLA
from silva_bench.checks.modelled import converged
from silva_bench.checks.trial import Trial, worst
from silva_bench.records import Record, Verdict
from silva_bench.subjects.dae_signatures import INDEX_REFUSAL
from silva_problems.daes import scalar_dae

# The constraint has no real root once y has fallen below zero.
DRAINING = scalar_dae("y' = -1, z^2 = y", {"1": -1}, {"z^2": 1, "y": -1}, 1.0, 1.0)
INDEX_TWO = scalar_dae("y' = z, y = 1", {"z": 1}, {"y": 1, "1": -1}, 1.0, 0.0)
LOOSE_TOLERANCE = 1e-3


def _claimed(posed: Posed) -> np.ndarray:
    return converged(posed.evaluate())["output"]


@check("no-root", "dae_step", **EVERY_MODE)
def no_root(trial: Trial) -> Iterator[Record]:
    """A step with no real root fails, even for one sample only or at the endpoint only; so does NaN."""
    cases = {
        "no root": one_step(trial, DRAINING, 7.0),
        "no root for one sample": one_step(trial, DRAINING, 2.3, y=[9.0, 1.0]),
        "no root at the endpoint": one_step(trial, DRAINING, 1.03, y=[1.0, 1.0]),
        "NaN start": Posed(trial, PARABOLA, [[1.0], [np.nan]], [[1.0], [1.0]], (0.0, 0.1)),
    }
    if trial.mode.method.name in ("backward-euler", "radau-iia-1"):
        cases["blow-up"] = one_step(trial, GROWTH, 0.5)
    for label, posed in cases.items():
        yield trial.must_fail(label, partial(_claimed, posed))


@check("failure-passed-on", "dae_rollout", slow=True)
def failure_passed_on(trial: Trial) -> Iterator[Record]:
    """A rollout fails if one of its steps has no root, even when the later ones have."""
    # z^2 = (y - 1.5)^2 - 0.09 has no root for y within 0.3 of 1.5.
    gap = scalar_dae("", {"1": 1}, {"z^2": 1, "y^2": -1, "y": 3, "1": -2.16}, 0.0, 2.16**0.5)
    for label, times in (
        ("a middle step", [0, 0.5, 1.5, 30, 31]),
        ("the last step", [0, 0.2, 0.4, 0.6, 1.5]),
    ):
        posed = Posed(
            trial, gap, [gap.differential], [gap.algebraic], np.array(times, float), tol=TIGHT_TOLERANCE
        )
        yield trial.must_fail(label, partial(_claimed, posed))


@check("index", "dae_step", features=(INDEX_REFUSAL,), **EVERY_MODE)
def index(trial: Trial) -> Iterator[Record]:
    """A constraint whose Jacobian in z is singular is refused."""
    posed = Posed(trial, INDEX_TWO, [[1.0], [1.0]], [[0.3], [-0.2]], (0.0, 0.1))
    yield trial.must_fail("index 2", partial(_claimed, posed))


@check("budget", "dae_step", slow=True)
def budget(trial: Trial) -> Iterator[Record]:
    """With one Newton iteration, a nonlinear step is right or fails loudly."""
    posed = one_step(trial, PARABOLA, 0.5, max_iter=1)
    yield trial.right_or_loud(
        "one iteration", lambda: worst(posed.judge_value("", posed.evaluate()), "one iteration")
    )


@check("reported-residual", "dae_step", options=("damping",), slow=True)
def reported_residual(trial: Trial) -> Iterator[Record]:
    """After a loose, damped solve the reported residual is a norm of that of the returned stages."""
    posed = one_step(trial, PARABOLA, 0.5, tol=LOOSE_TOLERANCE, damping=0.8)
    result = converged(posed.evaluate())
    if not {"residual", "stage_differential"} <= result.keys():
        yield trial.record(Verdict.UNSUPPORTED, message="the result has no residual or no stage values")
        return
    params, step_size = [posed.inputs[name] for name in posed.parameters], float(posed.inputs[STEP_SIZE])
    stages = np.concatenate([result["stage_differential"], result["stage_algebraic"]], axis=-1)
    rows = zip(posed.inputs[Y], stages, strict=True)
    residuals = np.array([posed.method.equations(y, 0.0, step_size, params, row)[0] for y, row in rows])
    endpoint = posed.violations([step_size], result["output"][None])
    yield _between_norms(trial, "stage residual", result["residual"], residuals, endpoint)
    if "constraint" in result:
        yield _between_norms(trial, "endpoint constraint", result["constraint"], endpoint, endpoint[:0])


def _between_norms(
    trial: Trial, quantity: str, reported: np.ndarray, entries: np.ndarray, optional: np.ndarray
) -> Record:
    """Any norm will do from the root mean square of `entries` to the 2-norm with `optional` added."""
    rounding, value = trial.bound(tol=0), float(np.max(np.abs(reported)))
    low = np.sqrt(np.sum(entries**2) / (entries.size + optional.size))
    high = np.hypot(np.linalg.norm(entries), np.linalg.norm(optional))
    return trial.holds(
        quantity,
        low - rounding <= value <= high + rounding,
        "it is not that of the returned values",
        expected=f"{low:.6g} to {high:.6g}",
        observed=f"{value:.6g}",
    )
