"""A direct solve of a narrow `x = rhs + J x`, where each array operation costs more than its arithmetic.

All columns of J then cost about as much as five products, and an iteration takes dozens and their checks.
"""

import numpy as np

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.criteria import ENTRY_FLOOR, epsilon, tolerance
from silva_bench.solvers.dense import transposed_matrices
from silva_bench.solvers.options import Options
from silva_bench.solvers.status import CONVERGED, Outcome

WIDEST = 16
"""A function's hidden layers may be wide, and its columns must then cost no more than an iteration would."""
MOST_ENTRIES = 2**15
"""With more matrix entries in a batch, factorising them takes as long as the overhead that it saves."""
LEAST_BUDGET = 100
"""A smaller budget is a request for that many plain steps, which the columns of J would overrun."""
LARGEST_GAIN = 100
"""A larger inverse may be that of a singular matrix, where iteration and LU pick different solutions."""


def solve_small(be: Backend, product: Map, rhs: Array, options: Options) -> tuple[Array, Outcome] | None:
    """None unless `product` itself shows that every equation holds, to the tolerance of its own terms."""
    rows, width = rhs.shape
    small = width <= WIDEST and 0 < rows * width**2 <= MOST_ENTRIES
    if not be.is_eager or not small or options.max_iter < LEAST_BUDGET:
        return None
    try:
        jacobians = be.to_control(transposed_matrices(be, product, rhs)).swapaxes(1, 2)
        inverses = np.linalg.inv(np.eye(width) - jacobians)
    except Exception:
        # A singular matrix, or a backward function that cannot be batched. A real error comes again.
        return None
    source = be.to_control(rhs)
    solution = (inverses @ source[..., None])[..., 0]
    x = be.constant(solution, rhs)
    residual, eps = abs(be.to_control(rhs + product(x) - x)), epsilon(be, rhs)
    terms = abs(source) + abs(solution) + (abs(jacobians) @ abs(solution[..., None]))[..., 0]
    allowed = np.maximum(tolerance(be, options.tol, rhs) * abs(source), ENTRY_FLOOR * eps * terms)
    if not ((residual <= allowed).all() and abs(inverses).max() <= LARGEST_GAIN):
        return None
    count = np.zeros(rows, "int32")
    return x, Outcome(count + CONVERGED, np.hypot.reduce(residual, axis=1), count + source.any(axis=1))
