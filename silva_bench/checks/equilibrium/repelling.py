"""A root that plain iteration moves away from, in the forward solve and in the adjoint's."""

from collections.abc import Iterator

import numpy as np

from silva_bench.checks import modes
from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.equilibrium.instance import FixedPoint, ordinary
from silva_bench.checks.summaries import worst
from silva_bench.records import Record
from silva_problems.fixed_points import BATCH, WIDTH, matrix_with_norm, mixed_params


@check("expansive-rows", "fixed_point", modes=modes.loud_backward)
def expansive_rows(context: CheckContext) -> Iterator[Record]:
    """With affine rows of slopes -1.6, 0.3 and 1.6, the root and its gradient are right or fail loudly."""
    slopes, x = np.array([[-1.6], [0.3], [1.6]]), context.rng.uniform(1, 2, (BATCH, WIDTH))
    params = mixed_params(a=slopes, W=matrix_with_norm(context.rng, WIDTH, 0.2), x=x)
    instance = FixedPoint(context, params, np.zeros_like(x))
    yield context.right_or_loud(
        "root and gradient",
        lambda: worst(instance.judge(), "root and gradient"),
        lambda: worst(ordinary(context).judge()),
    )
