"""The algebraic state of a DAE: its argument, a consistent start, and the index of its constraint."""

from silva_bench.backends import Array
from silva_bench.constructions.stage_solver import StageSolver
from silva_bench.constructions.stages import Dae
from silva_bench.constructions.validation import require_like, require_real
from silva_bench.errors import InputError
from silva_bench.solvers.continuation import Found, find_root
from silva_bench.solvers.criteria import epsilon, probe_vector, tolerance
from silva_bench.solvers.root_newton import Newton
from silva_bench.solvers.roots import ROUNDING, Root
from silva_bench.solvers.singularity import is_singular

INDEX_REMEDY = (
    "If it is singular everywhere, differentiate the constraint to lower the index. "
    "Otherwise the solution has reached a fold of the constraint, and ends there."
)


def algebraic_state(dae: Dae, y: Array, z: Array) -> Array:
    """Check both states; a missing z has no columns."""
    be = dae.be
    require_real(be, "the differential state", y, (None, None))
    if z is None or (be.is_array(z) and tuple(z.shape) == (len(y), 0)):
        if dae.constraint is not None:
            raise InputError("a constraint needs an algebraic state")
        return y[:, :0]
    if dae.constraint is None:
        raise InputError("an algebraic state needs a constraint")
    return require_like(be, "the algebraic state", z, y, (len(y), None))


def _constraint(solver: StageSolver, dae: Dae, time: Array, y: Array, z: Array) -> Root:
    constraint = dae.constraint_at(time, y)
    return Root(dae.be, lambda z: -constraint(z), tolerance(dae.be, solver.tol, z), abs(z))


def solve_constraint(solver: StageSolver, dae: Dae, time: Array, y: Array, z: Array, rows: Array) -> Found:
    """The consistent z in the control mask `rows`, from the guess `z`. It has no derivatives."""
    newton = Newton(solver.linear(solver.is_dense(z.shape[1])), solver.max_iter, solver.damping)
    return find_root(newton, _constraint(solver, dae, time, y, z), z, rows)


def loses_index(dae: Dae, time: Array, y: Array, z: Array, y_size: Array, dense: bool) -> Array:
    """One control flag per row: whether y, known to the rounding of `y_size`, leaves z undetermined."""
    be, constraint = dae.be, dae.constraint_at(time, y)
    beside = y + y_size * (ROUNDING * epsilon(be, y) * probe_vector(be, y))
    return is_singular(be, constraint, z, dae.constraint_at(time, beside)(z) - constraint(z), dense)
