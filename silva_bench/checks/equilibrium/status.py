"""Whether the subject tells the truth about success, residuals and iterations."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from silva_bench.checks import modes
from silva_bench.checks.answers import SHORT, judge_report
from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.equilibrium.instance import FixedPoint, ordinary
from silva_bench.checks.failures import NotConverged
from silva_bench.frameworks import Array
from silva_bench.records import Record, Verdict
from silva_bench.subjects.modes import ONE_EVALUATION
from silva_problems.fixed_points import mixed_map, mixed_params, saturating

# Evaluations outside the loop: a shape probe, the first residual, the final one, one for the gradient.
EXTRA_CALLS = 5


@check("no-root", "fixed_point", modes=modes.solves, cross="modes")
def no_root(context: CheckContext) -> Iterator[Record]:
    """z = z + 1 and z^2 + 1 = 0 are reported as failures."""
    for name, params in (("z = z + 1", mixed_params(a=1, x=1)), ("z^2 + 1 = 0", mixed_params(a=1, q=1, x=1))):
        yield FixedPoint(context, params, np.full_like(params["x"], 0.3)).must_fail(
            name, ordinary(context), max_iter=SHORT
        )


@check("nan-input", "fixed_point", modes=modes.solves, cross="modes")
def nan_input(context: CheckContext) -> Iterator[Record]:
    """A row with NaN is never converged, rows claimed beside it are right, and it ends the solve early."""
    params, z0 = saturating(context.rng, 0.3)
    healthy = FixedPoint(context, params, z0)
    params["x"][0, 0] = np.nan
    results = []

    def attempt() -> Record:
        results.append(FixedPoint(context, params, z0).evaluate(max_iter=SHORT))
        rows = np.broadcast_to(np.ravel(results[0]["converged"]), len(z0))
        if not rows.any():
            raise NotConverged
        if rows[0]:
            return context.holds("NaN in one row", False, "NaN counts as converged")
        expected = healthy.reference.z[rows]
        return context.compare(
            "NaN in one row", results[0]["output"][rows], expected, healthy.bound(), by_row=True
        )

    yield context.right_or_loud("NaN in one row", attempt, healthy.judge_solution)
    if results and "iterations" in results[0]:
        spent = np.max(results[0]["iterations"])
        yield context.at_most("iterations spent on NaN", spent, SHORT - 2, "NaN burns the whole budget")


def _nan_near_root(xp: Any, params: tuple[Array, ...], z: Array) -> Array:
    # The root of z / 2 + x is 2x, beyond the wall at 1.8x.
    return z / 2 + params[0] + 0 * xp.sqrt(1.8 * params[0] - z)


@check("nan-later", "fixed_point", modes=modes.solves)
def nan_later(context: CheckContext) -> Iterator[Record]:
    """A map that turns to NaN after some good evaluations is reported as a failure."""
    x = context.rng.uniform(1, 2, (2, 3))
    instance = FixedPoint(context, {"x": x}, np.zeros_like(x), _nan_near_root)
    yield instance.must_fail("NaN on the way", ordinary(context), max_iter=SHORT)


@check("small-budget", "fixed_point", modes=modes.solves)
def small_budget(context: CheckContext) -> Iterator[Record]:
    """One iteration cannot solve a nonlinear problem, and two give the root or a clear failure."""
    instance = FixedPoint(context, *saturating(context.rng))
    yield instance.must_fail("max_iter=1", instance, max_iter=1)
    yield instance.right_or_loud("max_iter=2", instance, max_iter=2)


@check("random-map", "fixed_point", backends=("torch",), modes=modes.solves, slow=True)
def random_map(context: CheckContext) -> Iterator[Record]:
    """A map with dropout left on has no fixed point, and is reported as a failure."""
    import torch

    def dropout(xp: Any, params: tuple[Array, ...], z: Array) -> Array:
        return z / 2 + torch.nn.functional.dropout(params[0], 0.5)

    x = context.rng.uniform(1, 2, (2, 40))
    instance = FixedPoint(context, {"x": x}, np.zeros_like(x), dropout)
    yield instance.must_fail("dropout", ordinary(context), max_iter=20)


@check("reported-residual", "fixed_point", modes=modes.solves, cross="modes")
def reported_residual(context: CheckContext) -> Iterator[Record]:
    """The reported residual is that of the returned root."""
    instance = FixedPoint(context, *saturating(context.rng))
    result = instance.solve()
    z = result["output"]
    yield from judge_report(context, result, instance.f(instance.params, z) - z, float(np.linalg.norm(z)))


@check(
    "reported-iterations",
    "fixed_point",
    backends=("torch",),
    modes=modes.both(modes.solves, modes.has(ONE_EVALUATION)),
)
def reported_iterations(context: CheckContext) -> Iterator[Record]:
    """With one evaluation per iteration, the reported iterations match a count taken from outside."""
    calls: list[None] = []

    def counted(xp: Any, params: tuple[Array, ...], z: Array) -> Array:
        calls.append(None)
        return mixed_map(xp, params, z)

    result = FixedPoint(context, *saturating(context.rng), counted).solve()
    if "iterations" not in result:
        yield context.record(Verdict.UNSUPPORTED, message="no iteration count is reported")
        return
    reported = int(np.max(result["iterations"]))
    message = f"{reported} iterations reported, {len(calls)} evaluations made"
    yield context.at_most("evaluations unaccounted for", abs(len(calls) - reported), EXTRA_CALLS, message)
