"""Failure is loud, and what a step reports is true."""

from collections.abc import Iterator

import numpy as np

from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.dae.instance import STEP_SIZE, DaeSteps, Y, one_step
from silva_bench.checks.dae.marching import TIGHT_TOLERANCE
from silva_bench.checks.dae.probes import EVERY_MODE, GROWTH, PARABOLA
from silva_bench.records import Record, Verdict
from silva_bench.subjects.dae_signatures import INDEX_REFUSAL
from silva_problems.daes import scalar_dae

# The constraint has no real root once y has fallen below zero.
DRAINING = scalar_dae("y' = -1, z^2 = y", {"1": -1}, {"z^2": 1, "y": -1}, 1.0, 1.0)
INDEX_TWO = scalar_dae("y' = z, y = 1", {"z": 1}, {"y": 1, "1": -1}, 1.0, 0.0)
LOOSE_TOLERANCE = 1e-3


def _ordinary(context: CheckContext) -> DaeSteps:
    return one_step(context, PARABOLA, 0.1)


@check("no-root", "dae_step", **EVERY_MODE)
def no_root(context: CheckContext) -> Iterator[Record]:
    """A step with no real root fails, even for one sample only or at the endpoint only; so does NaN."""
    ordinary = _ordinary(context)
    yield DaeSteps(context, PARABOLA, [[1.0], [np.nan]], [[1.0], [1.0]], (0.0, 0.1)).must_fail(
        "NaN start", ordinary
    )
    if context.mode.method.name in ("backward-euler", "radau-iia-1"):
        yield one_step(context, GROWTH, 0.5).must_fail("blow-up", ordinary)
    yield one_step(context, DRAINING, 7.0).must_fail("no root", ordinary)
    yield one_step(context, DRAINING, 2.3, y=[9.0, 1.0]).must_fail("no root for one sample", ordinary)
    yield one_step(context, DRAINING, 1.03, y=[1.0, 1.0]).must_fail("no root at the endpoint", ordinary)


@check("failure-passed-on", "dae_rollout", slow=True)
def failure_passed_on(context: CheckContext) -> Iterator[Record]:
    """A rollout fails if one of its steps has no root, even when the later ones have."""
    # z^2 = (y - 1.5)^2 - 0.09 has no root for y within 0.3 of 1.5.
    gap = scalar_dae("", {"1": 1}, {"z^2": 1, "y^2": -1, "y": 3, "1": -2.16}, 0.0, 2.16**0.5)

    def over(*times: float) -> DaeSteps:
        starts = [gap.differential], [gap.algebraic]
        return DaeSteps(context, gap, *starts, np.array(times, float), tol=TIGHT_TOLERANCE)

    ordinary = over(0, 0.1, 0.2, 0.4, 0.6)
    yield over(0, 0.5, 1.5, 30, 31).must_fail("a middle step", ordinary)
    yield over(0, 0.2, 0.4, 0.6, 1.5).must_fail("the last step", ordinary)


@check("index", "dae_step", features=(INDEX_REFUSAL,), **EVERY_MODE)
def index(context: CheckContext) -> Iterator[Record]:
    """A constraint whose Jacobian in z is singular is refused."""
    instance = DaeSteps(context, INDEX_TWO, [[1.0], [1.0]], [[0.3], [-0.2]], (0.0, 0.1))
    yield instance.must_fail("index 2", _ordinary(context))


@check("budget", "dae_step", slow=True)
def budget(context: CheckContext) -> Iterator[Record]:
    """With one Newton iteration, a nonlinear step is right or fails loudly."""
    instance = one_step(context, PARABOLA, 0.5)
    yield instance.right_or_loud("one iteration", instance, max_iter=1)


@check("reported-residual", "dae_step", options=("damping",), slow=True)
def reported_residual(context: CheckContext) -> Iterator[Record]:
    """After a loose, damped solve the reported residual is a norm of that of the returned stages."""
    instance = one_step(context, PARABOLA, 0.5, tol=LOOSE_TOLERANCE, damping=0.8)
    result = instance.solve()
    if not {"residual", "stage_differential"} <= result.keys():
        yield context.record(Verdict.UNSUPPORTED, message="the result has no residual or no stage values")
        return
    params, step_size = (
        [instance.inputs[name] for name in instance.parameters],
        float(instance.inputs[STEP_SIZE]),
    )
    stages = np.concatenate([result["stage_differential"], result["stage_algebraic"]], axis=-1)
    rows = zip(instance.inputs[Y], stages, strict=True)
    residuals = np.array([instance.method.equations(y, 0.0, step_size, params, row)[0] for y, row in rows])
    endpoint = instance.violations([step_size], result["output"][None])
    yield _between_norms(context, "stage residual", result["residual"], residuals, endpoint)
    if "constraint" in result:
        yield _between_norms(context, "endpoint constraint", result["constraint"], endpoint, endpoint[:0])


def _between_norms(
    context: CheckContext, quantity: str, reported: np.ndarray, entries: np.ndarray, optional: np.ndarray
) -> Record:
    """Any norm will do from the root mean square of `entries` to the 2-norm with `optional` added."""
    rounding, value = context.bound(tol=0), float(np.max(np.abs(reported)))
    low = np.sqrt(np.sum(entries**2) / (entries.size + optional.size))
    high = np.hypot(np.linalg.norm(entries), np.linalg.norm(optional))
    return context.holds(
        quantity,
        low - rounding <= value <= high + rounding,
        "it is not that of the returned values",
        expected=f"{low:.6g} to {high:.6g}",
        observed=f"{value:.6g}",
    )
