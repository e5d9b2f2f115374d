"""Whether a square Jacobian is singular to working precision, whatever the units of its rows."""

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.criteria import epsilon, probe_vector
from silva_bench.solvers.dense import jacobians
from silva_bench.solvers.gmres import gmres
from silva_bench.solvers.status import STALLED

ALWAYS_DENSE = 64


def is_singular(be: Backend, function: Map, x: Array, dense: bool) -> Array:
    """One control flag per row: a singular matrix cannot reach an arbitrary right-hand side."""
    xp = be.xp
    probe = xp.broadcast_to(probe_vector(be, x), x.shape)
    if dense or x.shape[1] <= ALWAYS_DENSE:
        matrices = jacobians(be, function, x)
        for axis in (2, 1):
            matrices = matrices / xp.max(abs(matrices), axis=axis, keepdims=True)
        solution = be.lu_solve(be.lu_factor(matrices), probe)
        return ~be.to_control(xp.max(abs(solution), axis=1) < 0.1 / epsilon(be, x))
    product = be.linearize(function, x)[1]
    size = abs(product(probe)) + abs(product(abs(probe)))
    size = xp.where(size > 0, size, 1)
    return gmres(be, lambda v: product(v) / size, probe, 1e-3, 300, 30)[1].status >= STALLED
