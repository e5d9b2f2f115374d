"""optimistix. With its default adjoint it is the control for false alarms."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import lineax
import optimistix
from optimistix import rms_norm

from silva_bench.subjects import subject
from silva_bench.subjects.dae_signatures import INDEX_REFUSAL, PURE_ODE
from silva_bench.subjects.modes import ACCELERATED, Mode
from silva_bench.subjects.peers.tuning import (
    GMRES_RESTARTS,
    NEWTON_STEPS,
    RACED_TABLEAUX,
    Choices,
    Difficulty,
    tuned_modes,
)
from silva_reference import tableaux

# Beyond this many unknowns a dense Jacobian costs many times a whole matrix-free solve.
LU_UNKNOWNS = 64
# Newton's corrections need not be exact, and an inexact one is much cheaper.
INEXACT = 1e-3
STAGE_LINEAR_STEPS = 4000
# The root finder, its linear solver, and the least tolerance of that solver.
STAGE_SOLVERS = {
    "chord-lu": (optimistix.Chord, "lu", 0),
    "newton-lu": (optimistix.Newton, "lu", 0),
    "newton-bicgstab": (optimistix.Newton, "bicgstab", 0),
    "inexact-newton-bicgstab": (optimistix.Newton, "bicgstab", INEXACT),
}


def _linear_solver(name: str, rtol: float, atol: float, max_steps: int) -> Any:
    if name == "lu":
        return lineax.LU()
    if name == "gmres":
        return lineax.GMRES(rtol, atol, rms_norm, min(max_steps, GMRES_RESTARTS))
    return lineax.BiCGStab(rtol, atol, rms_norm, max_steps)


def fixed_point(
    f: Any,
    params: Any,
    z0: Any,
    *,
    tol: float,
    max_iter: int,
    solver: str = "plain",
    linear: str | None = None,
    scale: float = 1.0,
) -> Any:
    """With no `linear` solver all is at its default. `scale` is the size of an entry of the solution."""
    method: Any = {"plain": optimistix.FixedPointIteration, "newton": optimistix.Newton}[solver]
    adjoint = optimistix.ImplicitAdjoint()
    if linear:
        inner = {"linear_solver": _linear_solver(linear, INEXACT, tol * scale, max_iter)}
        method = partial(method, norm=rms_norm, **(inner if solver == "newton" else {}))
        # An adjoint has the size of the loss's residual, about 1, however small the state is.
        adjoint = optimistix.ImplicitAdjoint(_linear_solver(linear, tol, tol, max_iter))
        max_iter = min(max_iter, NEWTON_STEPS) if solver == "newton" else max_iter
    return optimistix.fixed_point(
        lambda z, params: f(params, z),
        method(tol, tol * scale),
        z0,
        params,
        max_steps=max_iter,
        adjoint=adjoint,
    ).value


def physics_loss(
    transition: Any,
    readout: Any,
    params: Any,
    times: Any,
    dynamics: Any,
    *,
    z0: Any,
    initial_time: Any,
    initial_state: Any,
    physics_weight: float,
    jacobian_weight: float,
    tol: float,
    max_iter: int,
    solver: str = "plain",
    linear: str | None = None,
    scale: float = 1.0,
) -> dict[str, Any]:
    """The time derivative is forward mode through the solve, so the gradient is of second order."""
    settings: Any = {"tol": tol, "max_iter": max_iter, "solver": solver, "linear": linear, "scale": scale}

    def step(inputs: Any, z: Any) -> Any:
        params, t = inputs
        return transition(params, z, t) if z.ndim > 1 else transition(params, z[None], t[None])[0]

    def solve(start: Any, times: Any) -> Any:
        return fixed_point(step, (params, times), start, **settings)

    def predict(times: Any) -> Any:
        # LU wants one small matrix for each row; Krylov methods are fastest on the batch as one system.
        solve_all = jax.vmap(solve) if linear == "lu" else solve
        return readout(params, solve_all(jnp.concatenate([z0[:1], z0]), times))

    all_times = jnp.concatenate([initial_time, times])
    outputs, rates = jax.jvp(predict, (all_times,), (jnp.ones_like(all_times),))
    prediction, derivative = outputs[1:], rates[1:]
    initial = jnp.sum((outputs[:1] - initial_state) ** 2)
    residual = jnp.sum((derivative - dynamics(times, prediction).reshape(derivative.shape)) ** 2) / len(times)
    return {
        "initial": initial,
        "residual": residual,
        "total": initial + physics_weight * residual,
        "prediction": prediction,
        "time_derivative": derivative,
    }


def dae_rollout(
    dynamics: Any,
    constraint: Any,
    params: Any,
    y0: Any,
    z0: Any,
    times: Any,
    *,
    tableau: str,
    solver: str,
    tol: float,
    max_iter: int,
    time_dependent: bool = True,
) -> dict[str, Any]:
    """The library has no integrator: these are Runge-Kutta steps in a scan, on its root finders."""
    finder: Any
    finder, linear, forcing = STAGE_SOLVERS[solver]
    a, b, c = (jnp.asarray(part, y0.dtype) for part in vars(tableaux.tableau(tableau)).values())
    rates, violation = jax.vmap(partial(dynamics, params)), partial(constraint, params)

    def root(residual: Any, guess: Any, known: Any) -> Any:
        inner, exact = (
            _linear_solver(linear, rtol, tol, STAGE_LINEAR_STEPS) for rtol in (max(tol, forcing), tol)
        )
        method, adjoint = finder(tol, tol, rms_norm, linear_solver=inner), optimistix.ImplicitAdjoint(exact)
        return optimistix.root_find(residual, method, guess, known, max_steps=max_iter, adjoint=adjoint).value

    def step(t: Any, h: Any, y: Any, z: Any) -> tuple[Any, Any]:
        def residual(unknown: Any, y: Any) -> Any:
            stages = t + h * c, *jnp.split(unknown, [y.size], axis=1)
            return jnp.hstack([stages[1] - y - h * a @ rates(*stages), jax.vmap(violation)(*stages)])

        ys, zs = jnp.split(
            root(residual, jnp.tile(jnp.concatenate([y, z]), (len(b), 1)), y), [y.size], axis=1
        )
        if tableau.startswith("radau"):
            return ys[-1], zs[-1]
        y = y + h * b @ rates(t + h * c, ys, zs)
        return y, root(lambda z, y: violation(t + h, y, z), zs[-1], y)

    def advance(state: tuple[Any, Any], clock: tuple[Any, Any]) -> tuple[Any, Any]:
        state = jax.vmap(partial(step, *clock))(*state)
        return state, state

    ys, zs = jax.lax.scan(advance, (y0, z0), (times[:-1], jnp.diff(times)))[1]
    return {"differential": jnp.concatenate([y0[None], ys]), "algebraic": jnp.concatenate([z0[None], zs])}


def choices(function: str, cell: Difficulty) -> Choices:
    if function == "dae_rollout":
        # Chord stands for LU on wide systems, where factorising at every iteration is slower still.
        return {
            "solver": [name for name in STAGE_SOLVERS if name != "newton-lu" or cell.unknowns <= LU_UNKNOWNS]
        }
    # A physics loss is solved row by row, but an equilibrium's function takes only the whole batch.
    unknowns = cell.unknowns * (cell.batch if function == "fixed_point" else 1)
    linear = ["bicgstab", "gmres"] + ["lu"] * (unknowns <= LU_UNKNOWNS)
    return {"solver": ["newton"] if cell.slow else ["plain", "newton"], "linear": linear}


TUNED_ROOTS = tuned_modes(solver=["plain", "newton"], linear=["bicgstab", "gmres", "lu"])
SUBJECT = subject(
    name="optimistix",
    backend="jax",
    fixed_point=fixed_point,
    physics_loss=physics_loss,
    dae_rollout=dae_rollout,
    lacks=[PURE_ODE, INDEX_REFUSAL],
    modes={
        "fixed_point": {
            "picard": {},
            "newton": Mode({"solver": "newton"}, traits=[ACCELERATED]),
            **TUNED_ROOTS,
        },
        "physics_loss": {"": {}, **TUNED_ROOTS},
        "dae_rollout": tuned_modes(tableau=RACED_TABLEAUX, solver=[*STAGE_SOLVERS]),
    },
)
