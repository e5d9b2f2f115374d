"""A rollout with many algebraic unknowns, where a solver may form no matrix, or only its diagonal."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.dae.clocks import decay_factors
from silva_bench.checks.dae.instance import DaeSteps, Y
from silva_bench.records import Record
from silva_problems.daes import DaeProblem, Equations

WIDTH, BATCH = 70, 4
TIMES = np.array([0, 0.1, 0.25, 0.3])


def _constraint(xp: Any, params: Any, t: Any, y: Any, z: Any) -> Any:
    units, rates, index_one = params
    return units * (index_one * (z - rates * y) + (1 - index_one) * (y - 1))


EQUATIONS = Equations(lambda xp, params, t, y, z: -z, _constraint)


@check(
    "wide-constraint",
    "dae_rollout",
    subjects=lambda subject: bool(subject.default_tol),
    slow=True,
    costly=True,
)
def wide_constraint(context: CheckContext) -> Iterator[Record]:
    """70 constraints in different units are solved and differentiated, and refused if one has index 2."""
    rates, y = context.rng.uniform(0.5, 2, WIDTH), context.rng.uniform(1, 2, (BATCH, WIDTH))
    y[:, 0] = 1

    def rollout(index_one: np.ndarray, times: np.ndarray) -> DaeSteps:
        parameters = {"units": np.resize([1.0, 8.0, -0.25], WIDTH), "rates": rates, "index": index_one}
        problem = DaeProblem(
            name="", equations=EQUATIONS, parameters=parameters, differential=(*y[0],), algebraic=(*y[0],)
        )
        return DaeSteps(context, problem, y, rates * y, times)

    regular = rollout(np.ones(WIDTH), TIMES)
    decay = np.cumprod(decay_factors(context, np.outer(np.diff(TIMES), rates)), axis=0)[:, None]
    slopes = np.concatenate([decay, rates * decay], axis=2)
    cotangent = regular.draw(np.empty((len(decay), BATCH, 2 * WIDTH)))
    result, condition = regular.differentiate(cotangent), len(TIMES) * rates.max()
    states = context.compare("states", result["output"], slopes * np.tile(y, 2), context.bound(condition))
    yield states
    gradient = (slopes * cotangent).sum(0).reshape(BATCH, 2, WIDTH).sum(1)
    yield context.compare(
        "gradient in the start", result["gradients"][Y], gradient, context.bound(condition, 1)
    )
    singular = rollout(np.arange(WIDTH) > 0, TIMES[:2])
    yield context.must_fail("index 2", lambda: singular.solve()["output"], lambda: states)
