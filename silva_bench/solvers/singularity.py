"""Whether a root is determined by its equations to working precision, whatever their units."""

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.criteria import epsilon, probe_vector
from silva_bench.solvers.dense import jacobians
from silva_bench.solvers.gmres import gmres
from silva_bench.solvers.status import STALLED

ALWAYS_DENSE = 64


def _dense_solver(be: Backend, function: Map, x: Array, probe: Array) -> tuple[Map, Array]:
    xp, matrices = be.xp, jacobians(be, function, x)
    rows = xp.max(abs(matrices), axis=2)
    matrices = matrices / rows[:, :, None]
    columns = xp.max(abs(matrices), axis=1)
    factors = be.lu_factor(matrices / columns[:, None])
    reaches = be.to_control(xp.max(abs(be.lu_solve(factors, probe)), axis=1) < 0.1 / epsilon(be, x))
    return lambda rhs: be.lu_solve(factors, rhs / rows) / columns, reaches


def _krylov_solver(be: Backend, function: Map, x: Array, probe: Array) -> tuple[Map, Array]:
    product = be.linearize(function, x)[1]
    size = abs(product(probe)) + abs(product(abs(probe)))
    size = be.xp.where(size > 0, size, 1)

    def solve(rhs: Array) -> Array:
        return gmres(be, lambda v: product(v) / size, rhs, 1e-3, 300, 30)

    return lambda rhs: solve(rhs / size)[0], solve(probe)[1].status < STALLED


def is_singular(be: Backend, function: Map, x: Array, rounding: Array, dense: bool) -> Array:
    """One control flag per row, for a root `x` of equations whose values are uncertain by `rounding`.

    A singular Jacobian cannot reach an arbitrary right-hand side. At a fold, or where a function saturates,
    it vanishes or reverses within the distance by which that uncertainty moves the root.
    """
    xp, eps = be.xp, epsilon(be, x)
    solver = _dense_solver if dense or x.shape[1] <= ALWAYS_DENSE else _krylov_solver
    solve, reaches = solver(be, function, x, xp.broadcast_to(probe_vector(be, x), x.shape))
    shift = solve(rounding)
    uncertain = reaches & be.along_rows(maxima=[abs(shift) > eps**0.5 / 4 * abs(x)])[0]

    def reverses() -> Array:
        direction = shift / xp.max(abs(shift), axis=1, keepdims=True)

        def try_side(tried: tuple[Array, Array]) -> tuple[Array, Array]:
            move, flipped = tried
            image = solve(be.linearize(function, x + move)[1](direction))
            return -move, flipped | be.to_control(xp.sum(image * direction, axis=1) <= eps)

        return uncertain & be.repeat(2, try_side, (shift, uncertain & False))[1]

    return ~reaches | be.cond(be.any_row(uncertain), reverses, lambda: uncertain)
