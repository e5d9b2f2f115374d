"""Of the roots of the stage equations, the one that continues from a step of size zero.

Another root shows itself in one of two ways. It lies beyond a fold, or it repels: some mode grows too fast
for the step, so that the stage matrix has passed through a singular one and has a negative eigenvalue.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from silva_bench.backends import Array, Backend, Map
from silva_bench.constructions.stages import Stages
from silva_bench.solvers.continuation import Found, follow_root, inspect_move
from silva_bench.solvers.root_newton import DirectSolver, Iterate, Newton
from silva_bench.solvers.roots import Root
from silva_bench.solvers.status import CONVERGED

NEARLY_REAL = 0.05
"""Rounding splits a repeated real eigenvalue into a complex pair with about this slope, at most."""


def _eigenvalues(be: Backend, matrices: Array, rows: Array) -> Array:
    xp = be.xp
    # LAPACK refuses what is not finite, and is done with zeros at once.
    wanted = be.select(rows, xp.where(xp.isfinite(matrices), matrices, 0), xp.zeros_like(matrices))
    return be.per_matrix(xp.linalg.eigvals, wanted)


def _eliminate(be: Backend, yy: Array, yz: Array, zy: Array, zz: Array) -> Array:
    return yy - yz @ (be.per_matrix(be.inverse, zz) @ zy) if zz.shape[-1] else yy


def _blocks(stages: Stages, matrices: Array) -> list[Array]:
    halves = slice(stages.differential_size), slice(stages.differential_size, None)
    return [matrices[:, rows, columns] for rows in halves for columns in halves]


def outgrows_step(stages: Stages, matrices: Array, rows: Array) -> Array:
    """Which of `rows` have, at some stage, a mode that grows fast enough to make a stage matrix singular."""
    be, xp, count = stages.be, stages.be.xp, stages.count
    n, m = stages.y.shape[2], stages.z.shape[2]

    def own_stage(block: Array, height: int, width: int) -> Array:
        parts = [block[:, j * height : (j + 1) * height, j * width : (j + 1) * width] for j in range(count)]
        return xp.stack(parts, axis=1).reshape(len(matrices) * count, height, width)

    shapes = (n, n), (n, m), (m, n), (m, m)
    reduced = _eliminate(
        be, *(own_stage(b, *s) for b, s in zip(_blocks(stages, matrices), shapes, strict=True))
    )
    weights = np.array([1 / a[j] if a[j] else 0.0 for j, a in enumerate(stages.tableau.a)])
    identity = be.eye(n, n, matrices)
    # h times the Jacobian of the dynamics on the constraint, at each stage.
    rates = (identity - reduced).reshape(-1, count, n, n) * be.constant(weights[:, None, None], matrices)

    def beyond_limit(growth: Array) -> Array:
        return be.to_control(xp.max(growth, axis=(1, 2)) >= stages.tableau.growth_limit)

    discs = xp.where(identity > 0, rates, abs(rates))
    suspect = rows & beyond_limit(xp.sum(discs, axis=2)) & beyond_limit(xp.sum(discs, axis=3))

    def by_eigenvalues() -> Array:
        spectra = _eigenvalues(be, rates.reshape(-1, n, n), be.control.repeat(suspect, count))
        return suspect & beyond_limit(xp.real(spectra).reshape(-1, count, n))

    # Gershgorin's discs settle most steps.
    return be.cond(suspect.any(), by_eigenvalues, lambda: suspect)


def _repels(stages: Stages, end: Iterate, rows: Array) -> Array:
    be, xp, size = stages.be, stages.be.xp, stages.differential_size
    matrices = end.factors[0]
    suspect = outgrows_step(stages, matrices, rows)

    def by_eigenvalues() -> Array:
        # An entry that rests exactly, such as an absent species, may rest where it is unstable.
        moved = (end.x != stages.guess())[:, :size]
        reduced = _eliminate(be, *_blocks(stages, matrices))
        reduced = xp.where(moved[:, None] & moved[:, :, None], reduced, be.eye(size, size, matrices))
        spectra = _eigenvalues(be, reduced, suspect)
        return be.to_control(xp.any(abs(xp.imag(spectra)) < -NEARLY_REAL * xp.real(spectra), axis=1))

    return be.cond(suspect.any(), by_eigenvalues, lambda: suspect)


def _reverses(stages: Stages, solves: tuple[Map, Map], push: Array, move: Array, rows: Array) -> Array:
    """With no matrix: whether the entries that moved against their `push` now respond in reverse."""
    be, xp, size = stages.be, stages.be.xp, stages.differential_size
    differential = be.constant(np.arange(move.shape[1]) < size, move)
    against = be.select(
        rows, xp.where(xp.sign(move) * push < 0, move, 0) * differential, 0 * differential * move
    )
    suspect = rows & be.to_control(xp.any(against != 0, axis=1))

    def by_response() -> Array:
        unit = xp.nan_to_num(against / xp.max(abs(against), axis=1, keepdims=True))
        before, after = (solve(unit) for solve in solves)
        return suspect & be.to_control(xp.sum(before * after * differential, axis=1) < 0)

    return be.cond(suspect.any(), by_response, lambda: suspect)


def _turns_constraint(stages: Stages, start: Array, end: Array, rows: Array) -> Array:
    """Which of `rows` have a constraint that answers the move of z in reverse at its end, past a fold."""
    be, xp, size = stages.be, stages.be.xp, stages.differential_size
    if stages.dae.constraint is None:
        return rows & False

    def compare() -> Array:
        move = xp.concat([xp.zeros_like(start[:, :size]), (end - start)[:, size:]], axis=1)
        both = stages.on_rows(lambda values: xp.concat([values, values]))
        response = be.linearize(both.residual, xp.concat([start, end]))[1](xp.concat([move, move]))
        response = both.unpack(response)[1]
        alignment = xp.sum(response[: len(end)] * response[len(end) :], axis=2)
        return rows & be.to_control(xp.any(alignment < 0, axis=1))

    return be.cond(rows.any(), compare, lambda: rows)


def principal_root(newton: Newton, stages: Stages, root: Root, rows: Array) -> Found:
    """Grow the step from zero, and with it shrink to zero what the start leaves of the constraints."""
    be, solver, guess = stages.be, newton.solver, stages.guess()

    def shortened(fraction: Array) -> Root:
        share = be.constant(fraction, guess)
        part = stages.shortened(share)
        offset = be.cond(
            (fraction < 1).any(),
            lambda: (1 - share[:, None]) * stages.shortened(0 * share).residual(guess),
            lambda: be.xp.zeros_like(guess),
        )
        return replace(
            root,
            residual=lambda u: part.residual(u) - offset,
            constant_terms=lambda _: abs(offset),
        )

    def attempt(reached: Array, target: Array, start: Array, rows: Array) -> tuple[Iterate, Array]:
        equations = shortened(target)
        end = newton(equations, start, rows)
        rows = rows & (end.status == CONVERGED)
        solve = partial(solver.solve, be, equations.residual, end.factors)
        if isinstance(solver, DirectSolver):
            repels = _repels(stages, end, rows)
        else:

            def solve_before(rhs: Array) -> Array:
                earlier = stages.shortened(be.constant(reached, guess)).residual
                return be.cond(
                    (reached > 0).any(), lambda: solver.solve(be, earlier, (start,), rhs), lambda: rhs
                )

            repels = _reverses(stages, (solve_before, solve), equations.residual(start), end.x - start, rows)
        hard = end.strayed | (target - reached < 1)
        rows = rows & ~repels & ~_turns_constraint(stages, start, end.x, rows & hard)
        jumped, false_root = inspect_move(
            be, lambda u: solve(equations.residual(u)), start, end.x, rows & end.strayed
        )
        return end, rows & ~jumped & ~false_root

    return follow_root(be, attempt, stages.residual, guess, rows)
