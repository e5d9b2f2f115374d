"""What a subject's functions should return, as models: each takes `solve`, then the subject's arguments."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from silva_reference import adversarial, graph, mirror
from silva_reference.complex_step import STEP, Inputs
from silva_reference.fixed_points import NoRootFound
from silva_reference.implicit import Solve
from silva_reference.runge_kutta import RungeKutta
from silva_reference.sensitivities import TOLERANCE
from silva_reference.tableaux import Tableau

Array = np.ndarray
Equation = Callable[..., Array]
# The complex step is spent on the parameters, so d/dt is a fourth-order difference.
TIME_STEP = 2e-3
STENCIL = np.array([1, -8, 0, 8, -1]) / (12 * TIME_STEP)


def fixed_point(solve: Solve, f: Equation, params: Inputs, z0: Array) -> Array:
    return solve(lambda z: z - f(params, z), z0)


def linear_solve(solve: Solve, matvec: Equation, params: Inputs, b: Array) -> Array:
    return solve(lambda x: matvec(params, x) - b, b.real)


def ode_solve(solve: Solve, dynamics: Equation, params: Inputs, y0: Array, times: Array) -> Array:
    """A complex step rides along as a real tangent, since LSODA, which takes stiff problems too, is real."""
    from scipy.integrate import solve_ivp

    moves, width = np.iscomplexobj(np.zeros(0, np.result_type(y0, *params))), len(y0)

    def split(y: Array) -> Array:
        return np.concatenate([y.real, y.imag / STEP]) if moves else y

    def joined(x: Array) -> Array:
        return x[:width] + 1j * STEP * x[width:] if moves else x

    def rate(t: float, x: Array) -> Array:
        return split(dynamics(params, np.asarray(t), joined(x)))

    solved = solve_ivp(rate, times[[0, -1]], split(y0), "LSODA", times, rtol=TOLERANCE, atol=TOLERANCE / 10)
    if not solved.success:
        raise NoRootFound(f"the reference's integration failed: {solved.message}")
    return joined(solved.y).T


def physics_loss(
    solve: Solve,
    transition: Equation,
    readout: Equation,
    params: Inputs,
    times: Array,
    dynamics: Equation,
    *,
    z0: Array,
    initial_time: Array,
    initial_state: Array,
    physics_weight: float,
    jacobian_weight: float,
) -> dict[str, Array]:
    """Without the Jacobian term, which `physics.PhysicsLoss` has."""
    if jacobian_weight:
        raise ValueError("this reference has no Jacobian term")

    def predict(times: Array) -> Array:
        return readout(params, solve(lambda z: z - transition(params, z, times), z0[: len(times)]))

    outputs = [predict(times + shift * TIME_STEP) for shift in range(-2, 3)]
    residual = np.tensordot(STENCIL, outputs, 1) - dynamics(times, outputs[2])
    initial = np.sum((predict(initial_time) - initial_state) ** 2)
    return {"total": initial + physics_weight * np.sum(residual**2) / len(times)}


def dae_rollout(
    solve: Solve,
    dynamics: Equation,
    constraint: Equation | None,
    params: Inputs,
    y0: Array,
    z0: Array,
    times: Array,
    *,
    tableau: Tableau,
    batched: bool,
    **options: Any,
) -> dict[str, Array]:
    method = RungeKutta(dynamics, constraint or (lambda params, t, y, z: z), tableau, batched)
    states = np.concatenate([[np.hstack([y0, z0])], method.rollout(solve, y0, z0, times, *params)])
    return {"differential": states[..., : y0.shape[1]], "algebraic": states[..., y0.shape[1] :]}


def factor_solve(
    solve: Solve, cell: Equation, params: Inputs, given: Array, start: Array, *, unknown: str, **options: Any
) -> dict[str, Array]:
    """For a factor with exactly one root, which every method then finds."""
    if unknown == "state":
        return {"value": solve(lambda z: z - cell(params, z, given), start)}
    return {"value": solve(lambda x: cell(params, given, x) - given, start)}


def graph_equilibrium(
    solve: Solve,
    weights: Mapping[str, Array],
    x: Array,
    edge_index: Array,
    *,
    scales: tuple[float, float, float],
    activation: Equation,
    **edges: Array,
) -> dict[str, Array]:
    return {"output": graph.equilibrium(solve, {"x": x, **weights, **edges}, edge_index, scales, activation)}


def mirror_equilibrium(
    solve: Solve,
    operator: Array,
    observation: Array,
    regularizer_gradient: Equation,
    params: Inputs,
    start: Array,
    *,
    step_size: float,
) -> dict[str, Array]:
    """For a regulariser whose gradient is a weight times x."""
    weight = regularizer_gradient(params, np.ones(start.shape[1]))
    return {"output": mirror.equilibrium(solve, operator, observation, weight, start, step_size)}


def adversarial_loss(
    solve: Solve, discriminator: Equation, params: Inputs, residual: Array, **options: Any
) -> dict[str, Array]:
    """Against a reference of zero, with no noise."""
    real, fake = map(partial(discriminator, params), (0 * residual, residual))
    return {
        "generator": adversarial.generator_loss(fake),
        "discriminator": adversarial.discriminator_loss(real, fake),
    }
