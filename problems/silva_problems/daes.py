"""Semi-explicit index-1 DAEs y' = f(t, y, z), 0 = g(t, y, z), with exact solutions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from silva_problems.odes import OdeProblem
from silva_problems.registry import Array, Namespace, Problem, numpy_namespace, register
from silva_reference import daes
from silva_reference.runge_kutta import RungeKutta
from silva_reference.tableaux import tableau

Params = tuple[Array, ...]
Field = Callable[[Namespace, Params, Array, Array, Array], Array]


@dataclass(frozen=True)
class Equations:
    """Functions `(xp, params, t, y, z)` of single vectors, which must accept complex NumPy arrays.

    Problems that share their equations and differ in parameters share a compilation too.
    """

    dynamics: Field
    constraint: Field | None = None

    def reference(self, method: str) -> RungeKutta:
        constraint = self.constraint or (lambda xp, params, t, y, z: z)
        return RungeKutta(
            partial(self.dynamics, numpy_namespace()), partial(constraint, numpy_namespace()), tableau(method)
        )


@dataclass(frozen=True, kw_only=True)
class DaeProblem(Problem):
    equations: Equations
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """Passed to the equations as a tuple, in this order; gradients in them are checked."""
    differential: tuple[float, ...]
    algebraic: tuple[float, ...] = ()
    end: float = 1.0
    """The span starts at 0."""
    times: tuple[float, ...] | None = None
    """An increasing grid from 0 for rollouts to step along, if even steps over the span would not do."""
    time_dependent: bool = False
    solution: Callable[[np.ndarray], np.ndarray] | None = None
    """Times (M,) to states (M, n + m), y before z."""
    constructions = ("dae",)


def as_dae(ode: OdeProblem) -> DaeProblem:
    origin, end = ode.span
    start = np.array(ode.initial_state)
    slopes = [ode.dynamics(numpy_namespace(), np.array([t]), start) for t in np.linspace(origin, end, 8)]
    return DaeProblem(
        name=ode.name,
        equations=Equations(lambda xp, params, t, y, z: ode.dynamics(xp, xp.reshape(t + origin, (1,)), y)),
        differential=ode.initial_state,
        end=end - origin,
        times=ode.times and tuple(time - origin for time in ode.times),
        time_dependent=bool(np.ptp(slopes, axis=0).any()),
        solution=lambda times: ode.solution(times + origin),
    )


TERMS = ("1", "y", "z", "y^2", "z^2", "t", "sin t", "cos t")


def _combine_terms(which: int, xp: Namespace, params: Params, t: Array, y: Array, z: Array) -> Array:
    one = xp.ones_like(y)
    clock = t * one
    return params[which] @ xp.concat([one, y, z, y * y, z * z, clock, xp.sin(clock), xp.cos(clock)])


SCALAR = Equations(partial(_combine_terms, 0), partial(_combine_terms, 1))


def scalar_dae(
    name: str, dynamics: Mapping[str, float], constraint: Mapping[str, float], y: float, z: float, **more: Any
) -> DaeProblem:
    """One y and one z; each equation is given as its coefficients of `TERMS`."""
    sides = {"the dynamics": dynamics, "the constraint": constraint}
    return DaeProblem(
        name=name,
        equations=SCALAR,
        parameters={
            key: np.array([[side.get(term, 0) for term in TERMS]], float) for key, side in sides.items()
        },
        differential=(y,),
        algebraic=(z,),
        time_dependent=any("t" in term for term in (*dynamics, *constraint)),
        **more,
    )


def _linear_dynamics(xp: Namespace, params: Params, t: Array, y: Array, z: Array) -> Array:
    return params[0] @ y + params[1] @ z


def _linear_constraint(xp: Namespace, params: Params, t: Array, y: Array, z: Array) -> Array:
    return params[2] @ y + params[3] @ z


def _warped_dynamics(xp: Namespace, params: Params, t: Array, y: Array, z: Array) -> Array:
    return xp.sqrt(1 + y * y) * _linear_dynamics(xp, params, t, xp.asinh(y), xp.asinh(z))


def _warped_constraint(xp: Namespace, params: Params, t: Array, y: Array, z: Array) -> Array:
    return _linear_constraint(xp, params, t, xp.asinh(y), xp.asinh(z))


LINEAR = Equations(_linear_dynamics, _linear_constraint)
WARPED = Equations(_warped_dynamics, _warped_constraint)


def matrix_dae(rng: np.random.Generator, n: int = 4, m: int = 2, nonlinear: bool = True) -> DaeProblem:
    """A random non-symmetric linear DAE or, if `nonlinear`, the one that the sinh of its states obeys."""

    def matrix(rows: int, columns: int, norm: float) -> np.ndarray:
        drawn = rng.normal(size=(rows, columns))
        return norm * drawn / np.linalg.norm(drawn, 2)

    a, b = matrix(n, n, 1.0) - 0.7 * np.eye(n), matrix(n, m, 0.6)
    c, d = matrix(m, n, 0.6), matrix(m, m, 0.3) + np.eye(m)
    start = rng.uniform(0.5, 1.0, n) * rng.choice([-1, 1], n)
    warp = np.sinh if nonlinear else np.asarray
    return DaeProblem(
        name="manufactured-dae" if nonlinear else "linear-dae-system",
        summary=f"{'the sinh of ' if nonlinear else ''}y' = Ay + Bz, 0 = Cy + Dz; the matrix exponential",
        equations=WARPED if nonlinear else LINEAR,
        parameters={"A": a, "B": b, "C": c, "D": d},
        differential=tuple(warp(start)),
        algebraic=tuple(warp(-np.linalg.solve(d, c @ start))),
        solution=lambda times: warp(daes.linear(a, b, c, d, start, times)),
    )


def _kaps(xp: Namespace, params: Params, t: Array, y: Array, z: Array) -> Array:
    (epsilon,) = params
    return xp.stack([(y[1] ** 2 - y[0]) / epsilon - 2 * y[0], y[0] - y[1] * (1 + y[1])])


def kaps(epsilon: float, end: float = 1.0) -> DaeProblem:
    return DaeProblem(
        name="kaps",
        summary="Kaps' singularly perturbed ODE; (exp(-2t), exp(-t))",
        equations=Equations(_kaps),
        parameters={"epsilon": epsilon},
        differential=(1.0, 1.0),
        end=end,
        solution=daes.kaps,
    )


def prothero_robinson(rate: float, end: float = 1.0) -> DaeProblem:
    return scalar_dae(
        "prothero-robinson",
        {"y": rate, "z": -rate, "cos t": 1},
        {"z": 1, "sin t": -1},
        0.0,
        0.0,
        summary="y' = L(y - z) + cos t, 0 = z - sin t; sin t",
        end=end,
        solution=daes.prothero_robinson,
    )


register(matrix_dae(np.random.default_rng(0)))
register(
    scalar_dae(
        "linear-dae",
        {"y": -1, "z": 1},
        {"z": 1, "y": -0.5},
        1.0,
        0.5,
        summary="y' = -y + z, 0 = z - y/2; exp(-t/2)",
        solution=daes.half_rate_decay,
    )
)
register(matrix_dae(np.random.default_rng(0), nonlinear=False))
CIRCLE = register(
    scalar_dae(
        "circle",
        {"z": 1},
        {"y^2": 1, "z^2": 1, "1": -1},
        0.0,
        1.0,
        summary="y' = z, 0 = y^2 + z^2 - 1; (sin t, cos t)",
        solution=daes.circle,
    )
)
register(kaps(0.25))
register(prothero_robinson(-2.0))
