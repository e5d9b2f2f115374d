"""Initial-value problems y' = N(t, y)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from silva_problems.registry import Array, Namespace, Problem, constant, register
from silva_reference import odes


@dataclass(frozen=True, kw_only=True)
class OdeProblem(Problem):
    """The initial-value problem y' = dynamics(t, y), with the solution that answers are scored against."""

    dynamics: Callable[[Namespace, Array, Array], Array]
    """`dynamics(xp, t, y)` with t (..., 1) and y (..., n); it must accept complex NumPy arrays."""
    initial_state: tuple[float, ...]
    span: tuple[float, float]
    solution: Callable[[np.ndarray], np.ndarray]
    """Times (M,) to states (M, n)."""
    times: tuple[float, ...] | None = None
    """An increasing grid from the span's start for rollouts to step along, if even steps would not do."""
    exponentials: tuple[np.ndarray, np.ndarray] | None = None
    """Rates (k,) and amplitudes (k, n), if the solution is exp(t * rates) @ amplitudes."""
    constructions = ("ode", "physics", "dae")


def linear_ivp(name: str, summary: str, matrix: list[list[float]], start: tuple[float, ...]) -> OdeProblem:
    return OdeProblem(
        name=name,
        summary=summary,
        dynamics=lambda xp, t, y: y @ constant(xp, matrix, y).T,
        initial_state=start,
        span=(0.0, 2.0),
        solution=partial(odes.linear, matrix, start),
        exponentials=(np.array(matrix[0]), np.array([start])) if len(start) == 1 else None,
    )


def reaction_diffusion(points: int = 8, diffusion: float = 0.05, decay: float = 0.5) -> OdeProblem:
    """u_t = D u_xx - k u on `points` interior nodes of [0, 1], with u = 0 at both ends."""
    nodes = np.arange(1, points + 1) / (points + 1)
    start = tuple((np.sin(np.pi * nodes) + 0.3 * np.sin(2 * np.pi * nodes)).tolist())
    modes = odes.reaction_diffusion_modes(diffusion, decay, start)

    def dynamics(xp: Namespace, t: Array, u: Array) -> Array:
        wall = xp.zeros_like(u[..., :1])
        padded = xp.concat([wall, u, wall], axis=-1)
        return diffusion * (points + 1) ** 2 * (padded[..., :-2] - 2 * u + padded[..., 2:]) - decay * u

    return OdeProblem(
        name="reaction-diffusion",
        summary="u_t = D u_xx - k u by the method of lines; eigenmodes of the discrete operator",
        dynamics=dynamics,
        initial_state=start,
        span=(0.0, 1.0),
        solution=partial(odes.sum_of_exponentials, *modes),
        exponentials=modes,
    )


def _van_der_pol(xp: Namespace, t: Array, y: Array) -> Array:
    position, velocity = y[..., 0], y[..., 1]
    return xp.stack([velocity, (1 - position**2) * velocity - position], axis=-1)


register(linear_ivp("linear-ivp", "y' = -y/2; the exponential", [[-0.5]], (1.0,)))
register(
    linear_ivp(
        "linear-ivp-system",
        "y' = Ay with non-normal A; the matrix exponential",
        [[-0.5, 1.5], [-0.4, -0.2]],
        (1.0, -0.5),
    )
)
register(reaction_diffusion())
register(
    OdeProblem(
        name="van-der-pol",
        summary="the Van der Pol oscillator from (0, 0.1); a tight SciPy solve",
        dynamics=_van_der_pol,
        initial_state=(0.0, 0.1),
        span=(0.0, 2.0),
        solution=partial(odes.integrate, partial(_van_der_pol, np), (0.0, 0.1)),
    )
)
