"""Step-size studies: the error against the exact solution must fall at the method's order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.dae.marching import TIGHT_TOLERANCE, March, march
from silva_bench.records import Record, Verdict
from silva_bench.subjects.modes import NO_CONSTRAINTS, Mode
from silva_problems.dae_fields import HALF_WIDTH, fisher_kpp
from silva_problems.daes import CIRCLE, DaeProblem, Equations, kaps, prothero_robinson
from silva_reference.tableaux import stiff_order

# Orders are whole numbers, so a slope is right if it rounds to the expected one.
ORDER_BOUND = 0.5
STIFFNESS = 1e5
# Rounding alone leaves a residual of eps * h * STIFFNESS, so no less can be asked of every subject.
STIFF_TOLERANCE = 1e-10
STEP_COUNTS = (4, 8, 16)
MORE_STEP_COUNTS = (*STEP_COUNTS, 32, 64, 128)
CIRCLE_AS_ODE = replace(
    CIRCLE, equations=Equations(lambda xp, params, t, y, z: xp.sqrt(1 - y * y)), parameters={}, algebraic=()
)


def judge_order(
    context: CheckContext,
    quantity: str,
    sizes: Sequence[float],
    errors: Sequence[float],
    floors: Sequence[float],
    order: int,
    details: Mapping[str, Any],
) -> Record:
    """The signed slope of log error on log size, over all the points above their floors and the finest two.

    A floor is the error that the solver's tolerance excuses. A level that the error stops at, above it,
    bends the finest slope and is named in the message.
    """
    details = {
        **details,
        "step_sizes": sizes,
        "errors": errors,
        "error_floors": floors,
        "expected_order": order,
    }
    if not np.isfinite(errors).all():
        return context.holds(quantity, False, "the error is not finite", details=details)
    visible = np.greater(errors, floors)
    if visible.sum() < 2:
        return context.record(
            Verdict.INCONCLUSIVE, quantity, message="the errors are at the floor", details=details
        )
    points = np.log([sizes, errors])[:, visible]
    fitted, finest = (float(np.polyfit(x, y, 1)[0]) for x, y in (points, points[:, -2:]))
    if fitted < -ORDER_BOUND:
        message = "the error grows as the step shrinks"
    elif finest < min(ORDER_BOUND, order - ORDER_BOUND):
        message = f"the error stops falling near {np.exp(points[1, -1]):.2g}"
    else:
        message = f"the error falls at order {finest:.2f}, not {order}"
    return context.at_most(
        quantity,
        max(abs(fitted - order), abs(finest - order)),
        ORDER_BOUND,
        message,
        expected=str(order),
        observed=f"{fitted:.3f} overall, {finest:.3f} at the finest steps",
        details=details
        | {"fitted_order": fitted, "finest_order": finest, "points_fitted": int(visible.sum())},
    )


def _settings_and_work(context: CheckContext, marches: Sequence[March], tol: float) -> dict[str, Any]:
    return {
        "tableau": context.mode.method.name,
        "settings": {**context.mode, "tol": tol},
        "steps": [len(each.states) for each in marches],
        "newton_iterations": [each.newton_iterations for each in marches],
        "stage_residuals": [each.stage_residual for each in marches],
        "endpoint_constraints": [each.endpoint_constraint for each in marches],
    }


def _study(
    context: CheckContext, problem: DaeProblem, order: int, tol: float, excused: float, uneven: bool = False
) -> Iterator[Record]:
    """`excused` is the error that one step's solve may leave."""
    assert problem.solution
    counts = MORE_STEP_COUNTS if context.thorough else STEP_COUNTS
    marches, errors, sizes = [], [], []
    for count in counts:
        ticks = np.cumsum([0, *np.resize([0.8, 1.3, 1.2, 0.7] if uneven else 1.0, count)])
        times = problem.end * ticks / count
        marches.append(march(context, problem, times, tol))
        errors.append(
            np.abs(marches[-1].states - problem.solution(times[1:])[:, : marches[-1].states.shape[1]]).max(
                axis=0
            )
        )
        sizes.append(problem.end / count)
    floors = [context.bound(tol=excused * count) for count in counts]
    details = _settings_and_work(context, marches, tol) | {"grid": "uneven" if uneven else "even"}
    worst_errors = [float(error.max()) for error in errors]
    yield judge_order(
        context, f"order on {details['grid']} steps", sizes, worst_errors, floors, order, details
    )


@check("order", "dae_rollout", problems=("circle",), cross="modes", thorough="longer")
def order(context: CheckContext) -> Iterator[Record]:
    """The error on the circle DAE falls at the tableau's order, on even and uneven grids, with no floor."""
    expected = context.mode.method.order
    problem = CIRCLE_AS_ODE if NO_CONSTRAINTS in context.mode.traits else CIRCLE
    for uneven in (False, True):
        yield from _study(context, problem, expected, TIGHT_TOLERANCE, TIGHT_TOLERANCE, uneven)


@check(
    "stiff-order",
    "dae_rollout",
    problems=("prothero-robinson",),
    modes=lambda mode: mode.method.own is None,
    options=("time_dependent",),
    slow=True,
    thorough="longer",
)
def order_reduction(context: CheckContext) -> Iterator[Record]:
    """On the Prothero-Robinson problem with L = -1e5 the order drops exactly as theory says."""
    problem, expected = prothero_robinson(-STIFFNESS, end=6.0), stiff_order(context.mode.method.name)
    yield from _study(context, problem, expected, STIFF_TOLERANCE, STIFF_TOLERANCE / STIFFNESS)


def _stiffly_accurate(mode: Mode) -> bool:
    return mode.method.family in ("radau-iia", "lobatto-iiic")


@check("singular-perturbation", "dae_rollout", problems=("kaps",), modes=_stiffly_accurate, thorough="only")
def singular_perturbation(context: CheckContext) -> Iterator[Record]:
    """Radau IIA and Lobatto IIIC keep their full order on the Kaps problem with epsilon = 1e-5."""
    problem, expected = kaps(1 / STIFFNESS, end=2.0), context.mode.method.order
    yield from _study(context, problem, expected, STIFF_TOLERANCE, STIFF_TOLERANCE)


@check(
    "space-order",
    "dae_rollout",
    problems=("fisher-kpp",),
    modes=lambda mode: mode.method.order >= 4,
    options=("time_dependent",),
    slow=True,
)
def space_order(context: CheckContext) -> Iterator[Record]:
    """Against the Fisher-KPP travelling wave, the error is of second order in the mesh width."""
    cells, times = (8, 16, 32), np.linspace(0, 1, 9)
    marches, errors = [], []
    for problem in map(fisher_kpp, cells):
        assert problem.solution
        marches.append(march(context, problem, times, context.tol))
        errors.append(float(np.abs(marches[-1].states - problem.solution(times[1:])).max()))
    widths, floors = [2 * HALF_WIDTH / count for count in cells], [context.bound(len(times))] * len(cells)
    details = _settings_and_work(context, marches, context.tol) | {"cells": cells, "grid": "space"}
    yield judge_order(context, "order in space", widths, errors, floors, 2, details)
