"""Solves with the stage matrix M A^-1 - H J of a Radau step, on `(batch, s, n + m)` arrays."""

from collections.abc import Callable
from functools import partial

from silva_bench.backends import Array, Backend, Map
from silva_bench.constructions.collocation import Collocation
from silva_bench.constructions.stage_solver import StageSolver
from silva_bench.solvers.dense import jacobians
from silva_bench.solvers.gmres import gmres

DENSE_REACH = 2
"""Times `dense_linear_threshold`: the widest state that is factored. Stiffness is what slows GMRES most."""
FORCING = 1e-3
"""The tolerance of GMRES on a correction: about the rate of the iteration around it."""

Field = Callable[[Array, Array], Array]
"""F at `(batch, points)` times and `(batch, points, n + m)` states."""
Factor = Callable[[Array, Array, Array], Map]
"""`factor(times, stages, scales)`: the solve near these stages, where `scales` is H."""


def is_dense(solver: StageSolver, state: Array) -> bool:
    return solver.is_dense(-(-state.shape[-1] // DENSE_REACH))


def by_modes(be: Backend, polynomial: Collocation, field: Field, mask: Array, state: Array) -> Factor:
    """With one Jacobian for all stages, the eigenvectors of A split the matrix into blocks of one state.

    `mask` is M, and `state` an example.
    """
    xp, (rows, width), middle = be.xp, state.shape, polynomial.count // 2
    like = state[:1, :1] * 1j
    to_modes, from_modes = be.constant(polynomial.to_modes, like), be.constant(polynomial.from_modes, like)
    shifts = be.constant(polynomial.eigenvalues[:, None, None], like) * (mask * be.eye(width, width, state))

    def jacobian(times: Array, point: Array) -> Array:
        matrices = jacobians(be, lambda x: field(times, x[:, None])[:, 0], point)
        # An infinite slope, as of a square root at zero, is left by a plain iteration.
        return xp.nan_to_num(matrices, nan=0.0, posinf=0.0, neginf=0.0)

    replayed = be.replay(jacobian, state[:, :1], state)

    def factor(times: Array, stages: Array, scales: Array) -> Map:
        point = stages[:, middle]
        scaled = scales.mT * replayed(times[:, middle : middle + 1], point)(point)
        factors = be.lu_factor((shifts - scaled[:, None]).reshape(-1, width, width))

        def solve(rhs: Array) -> Array:
            modes = be.mix(to_modes, xp.astype(rhs, like.dtype)).reshape(-1, width)
            return be.mix(from_modes, be.lu_solve(factors, modes).reshape(rows, -1, width)).real

        return solve

    return factor


def by_gmres(
    be: Backend, polynomial: Collocation, field: Field, mask: Array, solver: StageSolver, width: int
) -> Factor:
    slopes, approximate = be.constant(polynomial.slopes, mask), preconditioner(be, polynomial, solver, width)

    def factor(times: Array, stages: Array, scales: Array) -> Map:
        product, rows = be.linearize(partial(field, times), stages)[1], len(stages)

        def operator(flat: Array) -> Array:
            vector = flat.reshape(stages.shape)
            return (mask * be.mix(slopes, vector) - scales * product(vector)).reshape(rows, -1)

        settings = solver.linear_tol or FORCING, solver.linear_max_iter, solver.linear_restart, approximate
        return lambda rhs: gmres(be, operator, rhs.reshape(rows, -1), *settings)[0].reshape(stages.shape)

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
