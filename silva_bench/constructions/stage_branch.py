"""Of the roots of the stage equations, the one that continues from a step of size zero.

Another root shows itself in one of two ways. It lies beyond a fold, or it repels: some mode grows too fast
for the step, so that the stage matrix has passed through a singular one and has a negative eigenvalue.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from silva_bench.backends import Array, Backend, Map
from silva_bench.constructions.stages import Stages
from silva_bench.solvers.continuation import LONG_MOVE, Found, follow_root, inspect_move
from silva_bench.solvers.criteria import probe_vector
from silva_bench.solvers.driver import column
from silva_bench.solvers.ritz import leftmost_ritz_pair, unit_rows
from silva_bench.solvers.root_newton import DirectSolver, Iterate, Newton
from silva_bench.solvers.roots import Root
from silva_bench.solvers.status import CONVERGED

NEARLY_REAL = 0.05
"""Rounding splits a repeated real eigenvalue into a complex pair with about this slope, at most."""
FOLD_POINTS = 4
"""Points on a move at which the constraint's slope is read. A cubic's is reversed on over half of a jump."""
SEARCH_STEPS = 16
"""Products in the search for a negative eigenvalue. They clear a stage matrix of condition up to about 10."""
LEAST_SHARE = 0.01
"""A mode has less than this part of its even share of a random vector once in a hundred times."""
SEARCH_SOLVES = 6
"""Under the inverse all decaying modes lie between 0 and 1, so these lift one at -0.5 about 300 times."""
RITZ_FORCING = 1e-3
"""The tolerance of those solves: below one mode's share of a probe with 100,000 entries."""
RITZ_ACCURACY = 0.5
"""A Ritz value whose residual is below this share of it has the sign of an eigenvalue."""


def _eigenvalues(be: Backend, matrices: Array, rows: Array) -> Array:
    xp = be.xp
    # LAPACK refuses what is not finite, and is done with zeros at once.
    wanted = be.select(rows, xp.where(xp.isfinite(matrices), matrices, 0), xp.zeros_like(matrices))
    return be.per_matrix(xp.linalg.eigvals, wanted)


def on_constraint(stages: Stages, matrices: Array) -> Array:
    """The stage matrices of the differential entries, with z following the constraint."""
    be, y, z = stages.be, slice(stages.differential_size), slice(stages.differential_size, None)
    if stages.dae.constraint is None:
        return matrices
    response = be.inverse(matrices[:, z, z]) @ matrices[:, z, y]
    return matrices[:, y, y] - matrices[:, y, z] @ response


def outgrows_step(stages: Stages, reduced: Array, rows: Array) -> Array:
    """Which of `rows` have, at some stage, a mode that grows fast enough to make a stage matrix singular."""
    be, xp, count, n = stages.be, stages.be.xp, stages.count, stages.y.shape[2]
    own_stage = xp.stack([reduced[:, j * n : (j + 1) * n, j * n : (j + 1) * n] for j in range(count)], axis=1)
    weights = np.array([1 / a[j] if a[j] else 0.0 for j, a in enumerate(stages.tableau.a)])
    identity = be.constant(np.eye(n), reduced)
    # h times the Jacobian of the dynamics on the constraint, at each stage.
    rates = (identity - own_stage) * be.constant(weights[:, None, None], reduced)

    def beyond_limit(*growths: Array) -> Array:
        fastest = be.along_rows(maxima=[growth.reshape(len(reduced), -1) for growth in growths])
        return rows & (be.control.minimum(fastest[0], fastest[-1]) >= stages.tableau.growth_limit)

    discs = xp.where(identity > 0, rates, abs(rates))
    suspect = beyond_limit(xp.sum(discs, axis=2), xp.sum(discs, axis=3))

    def by_eigenvalues() -> Array:
        spectra = _eigenvalues(be, rates.reshape(-1, n, n), be.control.repeat(suspect, count))
        return suspect & beyond_limit(xp.real(spectra))

    # Gershgorin's discs settle most steps.
    return be.cond(be.any_row(suspect), by_eigenvalues, lambda: suspect)


def _is_negative(be: Backend, values: Array) -> Array:
    return abs(be.xp.imag(values)) < -NEARLY_REAL * be.xp.real(values)


def _repels(stages: Stages, end: Iterate, rows: Array) -> Array:
    be, xp, reduced = stages.be, stages.be.xp, on_constraint(stages, end.factors[0])
    suspect = outgrows_step(stages, reduced, rows)

    def by_eigenvalues() -> Array:
        # An entry that rests exactly, such as an absent species, may rest where it is unstable.
        moved = (end.x != stages.guess())[:, : stages.differential_size]
        spectra = _eigenvalues(be, xp.where(moved[:, None] & moved[:, :, None], reduced, 0), suspect)
        return be.along_rows(maxima=[_is_negative(be, spectra)])[0]

    return be.cond(be.any_row(suspect), by_eigenvalues, lambda: suspect)


def _repels_without_matrix(
    stages: Stages, u: Array, product: Map, solve: Map, against: Array, rows: Array
) -> Array:
    """Products alone clear most steps of a negative eigenvalue. The rest are searched by solves.

    Those start from the entries that moved `against` their slope, and from what the products have found.
    """
    be, xp = stages.be, stages.be.xp
    algebraic = be.constant(np.arange(u.shape[1]) >= stages.differential_size, u)
    moved = xp.astype(u != stages.guess(), u.dtype) * (1 - algebraic)
    probe = xp.broadcast_to(probe_vector(be, u), u.shape)
    # A constraint may be written with either sign.
    slopes = -product(probe * algebraic) * probe * algebraic
    signs = moved + algebraic * xp.sign(xp.sum(slopes, axis=1, keepdims=True))
    seen = leftmost_ritz_pair(be, lambda v: -signs * product(v), probe * signs, SEARCH_STEPS)
    negative = xp.real(seen.value) < 0
    suspect = rows & be.to_control(negative | ~(seen.unseen < LEAST_SHARE * u.shape[1] ** -0.5))

    def by_solves() -> Array:
        leads = probe, against, seen.vector * negative[:, None]
        # Unequal weights, so that they cannot cancel.
        start = sum(2**k * unit_rows(be, moved * lead) for k, lead in enumerate(leads))
        found = leftmost_ritz_pair(
            be, lambda v: moved * solve(v), start * column(be, suspect, u), SEARCH_SOLVES
        )
        settled = found.residual < -RITZ_ACCURACY * xp.real(found.value)
        return suspect & be.to_control(_is_negative(be, found.value) & settled)

    return be.cond(be.any_row(suspect), by_solves, lambda: suspect)


def _turns_constraint(stages: Stages, start: Array, end: Iterate, rows: Array) -> Array:
    """Which of `rows` pass a fold: somewhere on the way, the constraint answers the move of z in reverse."""
    be, xp, move = stages.be, stages.be.xp, end.x - start
    if stages.dae.constraint is None:
        return rows & False
    of_z = move * be.constant(np.arange(move.shape[1]) >= stages.differential_size, move)
    # Where one Jacobian served all the way, a fold can only be near its end.
    parts = be.control.where(be.any_row(rows & end.strayed), FOLD_POINTS, 1)

    def visit(seen: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        index, first, turned = seen
        point = start + move * be.constant(index / parts, move)
        response = stages.unpack(be.linearize(stages.residual, point)[1](of_z))[1]
        first = be.cond(index == 0, lambda: response, lambda: first)
        return index + 1, first, turned | be.along_rows(maxima=[xp.sum(first * response, axis=2) < 0])[0]

    unseen = 0 * parts, xp.zeros_like(stages.unpack(move)[1]), rows & False
    return rows & be.repeat((parts + 1) * be.any_row(rows), visit, unseen)[2]


def principal_root(newton: Newton, stages: Stages, root: Root, rows: Array) -> Found:
    """Grow the step from zero, and with it shrink to zero what the start leaves of the constraints."""
    be, solver, guess = stages.be, newton.solver, stages.guess()

    def shortened(fraction: Array) -> Root:
        share = be.constant(fraction, guess)
        part = stages.shortened(share)
        offset = be.cond(
            be.any_row(fraction < 1),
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
        end = newton(equations, start, rows, patient=target - reached > LONG_MOVE)
        rows = rows & (end.status == CONVERGED)
        solve = partial(solver.solve, be, equations.residual, end.factors)
        if isinstance(solver, DirectSolver):
            repels = _repels(stages, end, rows)
        else:
            move = end.x - start
            against = be.xp.where(be.xp.sign(move) * equations.residual(start) < 0, move, 0)
            product = be.linearize(equations.residual, end.x)[1]
            inverse = partial(solver.invert, be, product, tol=RITZ_FORCING)
            repels = _repels_without_matrix(stages, end.x, product, inverse, against, rows)
        hard = end.strayed | (target - reached < 1)
        rows = rows & ~repels & ~_turns_constraint(stages, start, end, rows & hard)
        jumped, false_root = inspect_move(
            be, lambda u: solve(equations.residual(u)), start, end.x, rows & end.strayed
        )
        return end, rows & ~jumped & ~false_root

    return follow_root(be, attempt, stages.residual, guess, rows)
