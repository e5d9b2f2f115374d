"""Ordinary ODEs to train on, as in: silva-bench train examples/train/odes.py:LOTKA_VOLTERRA"""

import numpy as np
from scipy.integrate import solve_ivp

from silva_problems import OdeProblem


def ode(name, rates, start, end):
    """`rates(xp, t, *components)` returns the rate of each component."""

    def dynamics(xp, t, y):
        return xp.stack(rates(xp, t[..., 0], *(y[..., i] for i in range(len(start)))), axis=-1)

    def solution(times):
        tight = {"method": "Radau", "rtol": 1e-11, "atol": 1e-13}
        return solve_ivp(lambda t, y: rates(np, t, *y), (0, end), start, t_eval=times, **tight).y.T

    return OdeProblem(
        name=name, summary=name, dynamics=dynamics, initial_state=start, span=(0.0, end), solution=solution
    )


LOTKA_VOLTERRA = ode("lotka-volterra", lambda xp, t, x, y: [1.5 * x - x * y, x * y - 3 * y], (1.0, 1.0), 3.0)
PENDULUM = ode("pendulum", lambda xp, t, angle, speed: [speed, -xp.sin(angle)], (2.5, 0.0), 20.0)
RELAXATION = ode("relaxation", lambda xp, t, x, v: [v, 5 * (1 - x**2) * v - x], (2.0, 0.0), 12.0)
ROBERTSON = ode(
    "robertson",
    lambda xp, t, a, b, c: [1e4 * b * c - 0.04 * a, 0.04 * a - 1e4 * b * c - 3e7 * b**2, 3e7 * b**2],
    (1.0, 0.0, 0.0),
    40.0,
)
EPIDEMIC = ode(
    "epidemic",
    lambda xp, t, s, i, r: [-3e-4 * s * i, 3e-4 * s * i - 0.1 * i, 0.1 * i],
    (999.0, 1.0, 0.0),
    100.0,
)

# No constant of `train` was chosen on those below.
FITZHUGH_NAGUMO = ode(
    "fitzhugh-nagumo",
    lambda xp, t, v, w: [3 * (v - v**3 / 3 + w), -(v - 0.2 + 0.2 * w) / 3],
    (-1.0, 1.0),
    20.0,
)
ENZYME = ode(
    "enzyme",
    lambda xp, t, s, c: [50 * c - 100 * s * (0.1 - c), 100 * s * (0.1 - c) - 55 * c],
    (1.0, 0.0),
    10.0,
)
DUFFING = ode(
    "duffing", lambda xp, t, x, v: [v, x - x**3 - 0.3 * v + 0.5 * xp.cos(1.2 * t)], (1.0, 0.0), 15.0
)
