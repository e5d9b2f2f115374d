"""The probes as ODEs, for a subject that steps nothing else."""

from dataclasses import replace

import numpy as np

from silva_bench.checks.failures import NotOffered
from silva_bench.frameworks import Array
from silva_problems.daes import SCALAR, TERMS, DaeProblem, Equations
from silva_problems.registry import Namespace

Z, Z_SQUARED = TERMS.index("z"), TERMS.index("z^2")


def _scalar_ode(xp: Namespace, params: tuple[Array, ...], t: Array, y: Array, z: Array) -> Array:
    return SCALAR.dynamics(xp, params, t, y, xp.zeros_like(y))


SCALAR_ODE = Equations(_scalar_ode)


def without_constraint(problem: DaeProblem) -> DaeProblem:
    """The ODE that y obeys, if the constraint gives z explicitly."""
    if problem.equations is SCALAR:
        ((dynamics,), (constraint,)) = problem.parameters.values()
        if constraint[Z] and not (constraint[Z_SQUARED] or dynamics[Z_SQUARED]):
            substituted = dynamics - dynamics[Z] / constraint[Z] * constraint
            parameters = {"the dynamics": np.array([substituted])}
            return replace(problem, equations=SCALAR_ODE, parameters=parameters, algebraic=())
    raise NotOffered("constraints")
