"""Solving a window of steps at once, where an array operation costs more than its arithmetic.

Chord or Newton steps on the whole window only propose. Each step is then held to the tolerance and to the
branch from its own start, as it would be alone, and the window ends before the first step that fails.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from silva_bench.backends import Array, Backend, Map
from silva_bench.constructions.stage_solver import ADJOINT_REMEDY, StageSolver
from silva_bench.constructions.window import Window, WindowInverse, each_step, step_residual
from silva_bench.solvers.auto.chord import is_far, settle, step_limit
from silva_bench.solvers.auto.chord_constants import (
    BRANCH_TOLERANCE,
    SAME_ROOT,
    STALL_RATE,
    WINDOW_PATIENCE,
    WINDOW_REUSE,
)
from silva_bench.solvers.continuation import inspect_move
from silva_bench.solvers.criteria import epsilon, tolerance
from silva_bench.solvers.dense import jacobians
from silva_bench.solvers.refinement import refine, solve_directly
from silva_bench.solvers.roots import TIGHTEST, Root, entry_sizes, largest
from silva_bench.solvers.status import CONVERGED, Outcome


class Solved(NamedTuple):
    """The arrays are `(batch, steps, unknowns)`."""

    inverse: WindowInverse
    unknowns: Array
    residual: Array
    typical: Array
    iterations: int

    def accepted(self, rows: Array) -> "Solved | None":
        """Up to the first step that is not among `rows` for every sample."""
        steps = int(np.cumprod(rows.reshape(len(self.unknowns), -1).all(axis=0)).sum())
        if steps < 2:
            return None
        unknowns, residual, typical = (
            array[:, :steps] for array in (self.unknowns, self.residual, self.typical)
        )
        return Solved(self.inverse.head(steps), unknowns, residual, typical, self.iterations)


def _own_inverse(window: Window, unknowns: Array) -> WindowInverse:
    be, u = window.dae.be, each_step(unknowns)[:, : -window.y.shape[1]]
    inverses = be.inverse(-jacobians(be, window.stages(unknowns).residual, u))
    return WindowInverse(window, inverses.reshape(len(unknowns), len(window), *inverses.shape[1:]))


def _judge(solved: Solved, peaks: list[Array], tol: float, rate: float) -> Solved | None:
    window, unknowns = solved.inverse.window, solved.unknowns
    be, stages, x = window.dae.be, window.stages(unknowns), each_step(unknowns)
    y_peak, z_peak = (
        each_step(
            be.constant(
                np.maximum.accumulate(be.to_control(be.xp.maximum(abs(starts), peak[:, None])), axis=1), x
            )
        )
        for starts, peak in zip(window.starts(unknowns), peaks, strict=True)
    )
    typical = be.xp.concat([stages.pack(y_peak, z_peak), y_peak], axis=1)
    root = Root(be, lambda x: step_residual(stages, x), tol, typical)
    residual = root.residual(x)
    solved = solved._replace(
        residual=residual.reshape(unknowns.shape), typical=typical.reshape(unknowns.shape)
    )
    correction = each_step(solved.inverse.within_steps(solved.residual))
    accuracy = root.accuracy(x, residual, root.terms(x, residual), correction, rate)
    return solved.accepted((accuracy.error_ratio <= 1) | (accuracy.at_floor & (rate > STALL_RATE)))


def _lengths(
    be: Backend, correction: Array, unknowns: Array, start: Array, least: float
) -> tuple[float, float]:
    """Of a correction: beside the sizes that entries have had, and entry by entry down to a `least` share."""
    change, size = abs(be.to_control(correction)), abs(be.to_control(unknowns))
    floor = least * size.max(axis=2, keepdims=True) + np.finfo(size.dtype).tiny
    return float((change / (size + start + least * floor)).max()), float((change / (size + floor)).max())


def _iterate(solver: StageSolver, window: Window, peaks: list[Array], shared: Array) -> Solved | None:
    be, unknowns = window.dae.be, window.guess()
    eps, start = epsilon(be, unknowns), abs(be.to_control(unknowns))
    tol = max(tolerance(be, solver.tol, unknowns), TIGHTEST * eps)
    limit = step_limit(unknowns.shape[2], solver.max_iter)
    inverse = _own_inverse(window, unknowns) if shared is None else WindowInverse(window, shared)
    before, best, idle = math.inf, math.inf, 0
    for iteration in range(1, limit + 1):
        correction = inverse(window.residual(unknowns))
        unknowns = unknowns + correction
        length, entrywise = _lengths(be, correction, unknowns, start, TIGHTEST * eps / tol)
        rate, before = length / before if length else 0.0, length
        best, idle = (length, 0) if length < STALL_RATE * best else (best, idle + 1)
        stuck = idle >= WINDOW_PATIENCE or iteration == limit or not math.isfinite(length)
        # The judge sees the next correction, and all that would follow it.
        close = entrywise * (min(1, 2 * rate) or 1) <= tol or (idle and length < eps**0.5)
        if stuck or close:
            solved = _judge(Solved(inverse, unknowns, None, None, iteration), peaks, tol, rate)
            if stuck or (solved and len(solved.inverse.window) == len(window)):
                return solved
        elif shared is None and length > WINDOW_REUSE:
            inverse = _own_inverse(window, unknowns)
    return None


def _on_branch(solver: StageSolver, solved: Solved, shared: Array) -> Array:
    window = solved.inverse.window
    be, stages = window.dae.be, window.stages(solved.unknowns)
    u, typical = (each_step(array)[:, : -window.y.shape[1]] for array in (solved.unknowns, solved.typical))
    rows, guess = np.ones(len(u), bool), stages.guess()
    if shared is None:
        loose = replace(solver, tol=BRANCH_TOLERANCE)
        alone = loose.solve(stages, typical, rows, None, None)[0]
        return alone.converged & (largest(be, (alone.x - u) / entry_sizes(be, u, guess)) <= SAME_ROOT)

    def inverse(residual: Array) -> Array:
        return residual @ shared.mT

    far = is_far(be, settle(be, stages.residual, inverse, guess), u, typical)
    if far.any():
        chosen = be.from_control(far, u)
        few = stages.on_rows(lambda values: values[chosen])
        rows[far] = ~inspect_move(be, lambda x: inverse(few.residual(x)), guess[chosen], u[chosen], far[far])[
            0
        ]
    return rows


def solve_window(solver: StageSolver, window: Window, peaks: list[Array], shared: Array) -> Solved | None:
    """Its leading steps that are solved, if they are two or more, with no derivatives.

    `shared` is the chord's inverse, or None for Newton. `peaks` are the largest y and z before the window.
    """
    try:
        solved = _iterate(solver, window, peaks, shared)
    except Exception:
        # A guess far ahead can leave the domain of the equations. A real error comes again in its own step.
        return None
    return solved and solved.accepted(_on_branch(solver, solved, shared))


def _step_by_step(solver: StageSolver, window: Window, product: Map, rhs: Array, transposed: bool) -> Array:
    be, x = window.dae.be, 0 * rhs

    def block(step: int, vector: Array) -> Array:
        return product(vector[:, None] * be.constant(np.arange(len(window))[:, None] == step, rhs))[:, step]

    for step in range(len(window))[:: -1 if transposed else 1]:
        known = (rhs + product(x))[:, step]
        solved = solve_directly(be, partial(block, step), known, tolerance(be, solver.tol, rhs))
        x[:, step] = solver.supervisor("adjoint", ADJOINT_REMEDY).review(be, *solved)
    return x


def attach_window(solver: StageSolver, window: Window, solved: Solved, inspect: Map) -> Array:
    """Give the unknowns their implicit derivatives. `inspect` gets the residual that is recorded for them."""
    be, shape, inverse = window.dae.be, solved.unknowns.shape, solved.inverse
    first_run = solved.iterations if inverse.inverses.ndim == 2 else 2

    def on_steps(function: Map) -> Map:
        return lambda values: function(values.reshape(shape)).reshape(values.shape)

    def adjoint(flat_product: Map, cotangent: Array, transposed: bool) -> Array:
        def product(x: Array) -> Array:
            return flat_product(x.reshape(cotangent.shape)).reshape(x.shape)

        def inflow(x: Array) -> Array:
            y = largest(be, x[:, -window.y.shape[1] :]).reshape(shape[:2])
            return (y if transposed else np.pad(y[:, :-1], [(0, 0), (1, 0)])).ravel()

        rhs, tol = cotangent.reshape(shape), tolerance(be, solver.tol, cotangent)
        approximate = on_steps(inverse.transposed if transposed else inverse)
        x, outcome = refine(
            be, product, approximate, each_step(rhs), tol, first_run, solver.linear_max_iter, inflow
        )
        if (outcome.status != CONVERGED).any():
            return _step_by_step(solver, window, product, rhs, transposed).reshape(cotangent.shape)
        for report in (
            zip(*(field.reshape(shape[:2]).T for field in outcome), strict=True) if solver.monitor else ()
        ):
            solver.supervisor("adjoint", ADJOINT_REMEDY).review(be, x, Outcome(*report))
        return x.reshape(cotangent.shape)

    flat = solved.unknowns.reshape(shape[0], -1)
    return be.implicit(on_steps(window.residual), flat, adjoint, fixed_point=False, inspect=inspect).reshape(
        shape
    )
