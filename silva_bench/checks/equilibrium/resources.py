"""Memory, leaks and compilations. Nothing here is timed."""

import gc
from collections.abc import Iterator
from typing import Any

import numpy as np

from silva_bench.checks import modes
from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.equilibrium.instance import FixedPoint
from silva_bench.checks.growth import LOOSE, memory_growth
from silva_bench.records import Record
from silva_bench.subjects.modes import MATRIX_FREE
from silva_problems.fixed_points import ring, ring_map, saturating

REPEATS = 4


def _ring_solve(
    context: CheckContext, shape: tuple[int, int], contraction: float, max_iter: int = 500
) -> Any:
    params, z0 = ring(context.rng, shape, contraction)
    # Without the saturating part, the contraction alone sets the number of iterations.
    instance = FixedPoint(context, params | {"a": np.array(contraction), "c": np.array(0.0)}, z0, ring_map)
    return lambda: instance.differentiate(tol=LOOSE, max_iter=max_iter)


@check("memory-iterations", "fixed_point", modes=modes.exact, slow=True)
def memory_iterations(context: CheckContext) -> Iterator[Record]:
    """Peak memory of value and gradient does not grow with the iterations taken or allowed."""
    shape = (2, 256)
    base = _ring_solve(context, shape, 0.8)
    yield memory_growth(
        context, "4 times the iterations", base, _ring_solve(context, shape, 0.95), 4, power=0
    )
    yield memory_growth(
        context, "16 times the cap", base, _ring_solve(context, shape, 0.8, 16 * 500), 16, power=0
    )


@check("memory-width", "fixed_point", modes=modes.both(modes.exact, modes.has(MATRIX_FREE)), slow=True)
def memory_width(context: CheckContext) -> Iterator[Record]:
    """In a matrix-free mode, peak memory grows linearly with the width: there is no hidden dense Jacobian."""
    small, large = (_ring_solve(context, (1, width), 0.3) for width in (256, 1024))
    yield memory_growth(context, "4 times the width", small, large, 4, power=1)


@check("repeated-calls", "fixed_point", modes=modes.solves, slow=True)
def repeated_calls(context: CheckContext) -> Iterator[Record]:
    """Repeating a solve and its gradient on new values leaves no arrays behind and compiles nothing."""

    def call() -> None:
        FixedPoint(context, *saturating(context.rng, 0.3)).differentiate()

    def live_arrays() -> int:
        gc.collect()
        return context.arrays.live_arrays()

    # Setting the older objects aside makes each count far quicker.
    gc.freeze()
    try:
        call()
        call()
        before = live_arrays()
        with context.arrays.compilations() as compilations:
            for _ in range(REPEATS):
                call()
        left = live_arrays() - before
    finally:
        gc.unfreeze()
    yield context.at_most("arrays left behind", left, REPEATS - 1, "each call leaks arrays")
    if context.case.backend == "jax":
        yield context.at_most("compilations", len(compilations), REPEATS - 1, "each call compiles again")
