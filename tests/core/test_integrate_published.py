"""`integrate` meets the published stiff problems on both backends, more closely than the gate asks."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from silva_problems import registered
from silva_problems.dae_published import PublishedProblem
from silva_problems.registry import numpy_namespace
from silva_reference.odes import radau_steps

ATOL = {"rober": 1e-20, "hires": 1e-10, "akzo-nobel": 1e-10, "power-network": 1e-8}


def scipy_steps(dae, end, rtol, atol):
    given = numpy_namespace(), tuple(dae.parameters.values())
    fields = (f and partial(f, *given) for f in (dae.equations.dynamics, dae.equations.constraint))
    return radau_steps(*fields, dae.differential, dae.algebraic, (0, end), rtol, atol)


@pytest.mark.parametrize("name", ATOL)
def test_published_values_are_met_in_about_as_many_steps_as_scipy_takes(on, name):
    problem = registered(PublishedProblem)[name]
    dae, end, tolerances = problem.dae, problem.times[-1], {"rtol": 1e-6, "atol": ATOL[name]}
    params = tuple(map(on.array, dae.parameters.values()))
    fields = [
        f and partial(f, on.xp, params, None) for f in (dae.equations.dynamics, dae.equations.constraint)
    ]

    def solve(y, z):
        return on.api.SILVAImplicitDAEStep().integrate(
            y, z if dae.algebraic else None, [0, end], *fields, **tolerances
        )

    path = on.run(solve, [dae.differential], [dae.algebraic])
    assert_allclose(np.r_[path.differential[-1, 0], path.algebraic[-1, 0]], problem.end_values, rtol=2e-5)
    assert path.accepted_steps + path.rejected_steps <= 1.5 * scipy_steps(dae, end, **tolerances)
