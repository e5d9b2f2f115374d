"""An input is returned only for a state that the cell can reach."""

from collections.abc import Iterator

import numpy as np

from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.factor.solves import factor_instance
from silva_bench.records import Record
from silva_problems.layers import random_factor


@check("unreachable", "factor_solve")
def unreachable(context: CheckContext) -> Iterator[Record]:
    """A state outside the range of a rank-deficient cell fails: a huge input only hides the residual."""
    drawn = random_factor(context.rng) | {"the curvature": np.array(0.0)}
    # Singular to rounding but not exactly, as products of trained weights are.
    flat = np.outer([0.3, 0.7], [1.1, 0.9]) + np.diag([0, 2e-16])
    yield factor_instance(context, drawn | {"U": flat}, "input").must_fail(
        "rank 1", factor_instance(context, drawn, "input")
    )
