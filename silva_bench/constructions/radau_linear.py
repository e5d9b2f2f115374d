"""Solves with the stage matrix M A^-1 - H J of a Radau step, on `(batch, s, n + m)` arrays."""

from collections.abc import Callable
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from silva_bench.backends import Array, Backend, Map
from silva_bench.constructions.collocation import Collocation
from silva_bench.constructions.stage_solver import StageSolver
from silva_bench.solvers.dense import jacobians
from silva_bench.solvers.gmres import gmres
from silva_bench.solvers.status import CONVERGED

DENSE_REACH = 2
"""Times `dense_linear_threshold`: the widest state that is factored. Stiffness is what slows GMRES most."""
FORCING = 1e-3
"""The tolerance of GMRES on a correction: about the rate of the iteration around it."""


class Solves(NamedTuple):
    stages: Map
    filtered: Map
    """For one state: with the matrix of a single implicit stage, up to the signs of the result."""


Field = Callable[[Array, Array], Array]
"""F at `(batch, points)` times and `(batch, points, n + m)` states."""
Factor = Callable[[Array, Array, Array], Solves]
"""`factor(times, stages, scales)`: the solves near these stages, where `scales` is H."""


def is_dense(solver: StageSolver, state: Array) -> bool:
    return solver.is_dense(-(-state.shape[-1] // DENSE_REACH))


def by_modes(be: Backend, polynomial: Collocation, field: Field, mask: Array, state: Array) -> Factor:
    """With one Jacobian for all stages, the eigenvectors of A split the matrix into blocks of one state.

    `mask` is M, and `state` an example.
    """
    xp, middle, identity = be.xp, polynomial.count // 2, mask * be.eye(len(mask), len(mask), state)

    def constant(values: np.ndarray) -> Array:
        return be.constant(values, state[:1, :1] * 1j if np.iscomplexobj(values) else state)

    modes = [
        (constant(value) * identity, constant(to), constant(back)) for value, to, back in polynomial.modes
    ]

    def jacobian(times: Array, point: Array) -> Array:
        matrices = jacobians(be, lambda x: field(times, x[:, None])[:, 0], point)
        # An infinite slope, as of a square root at zero, is left by a plain iteration.
        return xp.nan_to_num(matrices, nan=0.0, posinf=0.0, neginf=0.0)

    replayed = be.replay(jacobian, state[:, :1], state)

    def factor(times: Array, stages: Array, scales: Array) -> Solves:
        point = stages[:, middle]
        scaled = scales.mT * replayed(times[:, middle : middle + 1], point)(point)
        factors = [be.lu_factor(shift - scaled) for shift, _, _ in modes]

        def in_mode(index: int, rhs: Array) -> Array:
            _, to, back = modes[index]
            share = be.mix(to, xp.astype(rhs, to.dtype, copy=False))[:, 0]
            return (back * be.lu_solve(factors[index], share)[:, None]).real

        def filtered(defect: Array) -> Array:
            return abs(be.lu_solve(factors[0], xp.astype(defect, modes[0][0].dtype, copy=False)))

        return Solves(lambda rhs: reduce(add, (in_mode(index, rhs) for index in range(len(modes)))), filtered)

    return factor


def by_gmres(
    be: Backend, polynomial: Collocation, field: Field, mask: Array, solver: StageSolver, width: int
) -> Factor:
    slopes, approximate = be.constant(polynomial.slopes, mask), preconditioner(be, polynomial, solver, width)
    eigenvector = be.constant(polynomial.eigenvector[:, None], mask)

    def factor(times: Array, stages: Array, scales: Array) -> Solves:
        product, rows = be.linearize(partial(field, times), stages)[1], len(stages)

        def operator(flat: Array) -> Array:
            vector = flat.reshape(stages.shape)
            return (mask * be.mix(slopes, vector) - scales * product(vector)).reshape(rows, -1)

        settings = solver.linear_tol or FORCING, solver.linear_max_iter, solver.linear_restart, approximate

        def solve(rhs: Array) -> Array:
            found, outcome = gmres(be, operator, rhs.reshape(rows, -1), *settings)
            # What a stalled solve leaves is too small, and would pass for convergence and for a small error.
            return be.select(outcome.status == CONVERGED, found, np.nan * found).reshape(stages.shape)

        return Solves(solve, lambda defect: solve(eigenvector * defect[:, None])[:, -1])

    return factor


def preconditioner(be: Backend, polynomial: Collocation, solver: StageSolver, width: int) -> Map | None:
    """The user's, which is for the layout and the equations of a fixed step, on flattened stages."""
    given, xp, split = solver.preconditioner, be.xp, polynomial.count * width
    if given is None:
        return None

    def apply(flat: Array) -> Array:
        stages = flat.reshape(polynomial.count, -1)
        on_y = be.constant(polynomial.a, flat) @ stages[:, :width]
        u = given(xp.concat([on_y.reshape(-1), -stages[:, width:].reshape(-1)]))
        parts = u[:split].reshape(on_y.shape), u[split:].reshape(stages[:, width:].shape)
        return xp.concat(parts, axis=1).reshape(-1)

    return be.vmap(apply)
