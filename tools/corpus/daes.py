"""DAE steps, rollouts and adaptive integration: smooth, stiff, growing, kinked and folding."""

from typing import Any

import numpy as np
import torch

from tools.corpus.draws import Draw, Results, program

TABLEAUX = ("backward-euler", "gauss-1", "gauss-3", "radau-iia-2", "radau-iia-4", "lobatto-iiic-3")
System = tuple[torch.Tensor, torch.Tensor | None, Any, Any, torch.Tensor]
"""The starts y and z, the dynamics and the constraint of `(t, y, z)`, and a parameter of theirs."""


def smooth(draw: Draw, rows: int) -> System:
    n, m = draw.choice((1, 1), (3, 2), (5, 7), (45, 30))
    a, b = draw.normal(m, n, scale=m**-0.5), draw.normal(n, m, scale=n**-0.5)
    return (
        draw.normal(rows, n),
        draw.normal(rows, m),
        lambda t, y, z: torch.tanh(z @ a) - y + torch.sin(3 * t),
        lambda t, y, z: 2 * z + torch.sin(z) - y @ b,
        a,
    )


def diffusive(draw: Draw, rows: int) -> System:
    width, rate = draw.choice(6, 50, 110), draw.array(draw.choice(0.3, 40.0))
    y = draw.array(draw.rng.uniform(0, 1, (rows, width)))
    return y, None, lambda t, y, z: rate * (y.roll(1) - 2 * y + y.roll(-1)) + y * (1 - y), None, rate


def growing(draw: Draw, rows: int) -> System:
    rates = draw.array(draw.rng.uniform(1, 12, draw.choice(1, 2, 3)))
    y = draw.array(10 ** draw.rng.uniform(-4, 0, (rows, len(rates))))
    if draw.choice(False, True):
        return y, None, lambda t, y, z: rates * y * (1 - y), None, rates
    return y, 0 * y, lambda t, y, z: z, lambda t, y, z: z - rates * y * (1 - y), rates


def kinetics(draw: Draw, rows: int) -> System:
    """Robertson's reactions, with the third species from the conserved mass."""
    rates = draw.array([0.04, 1e4, 3e7] * draw.rng.uniform(0.5, 2, 3))

    def dynamics(t: torch.Tensor, y: torch.Tensor, z: torch.Tensor) -> torch.Tensor:
        flow = rates[0] * y[0] - rates[1] * y[1] * z[0]
        return torch.stack([-flow, flow - rates[2] * y[1] ** 2])

    y = draw.array(draw.rng.uniform(0.5, 1, (rows, 1)) * [1, 0])
    return y, 1 - y[:, :1], dynamics, lambda t, y, z: y.sum() + z - 1, rates


def contact(draw: Draw, rows: int) -> System:
    stiffness, y = draw.array(draw.choice(1e2, 1e4)), draw.array(draw.rng.uniform(0.05, 1.5, (rows, 4)))
    return y, None, lambda t, y, z: stiffness * torch.relu(-y) - 1, None, stiffness


def folding(draw: Draw, rows: int) -> System:
    """Some rows reach the fold at z = 1, where the solution ends."""
    z, speed = draw.rng.uniform(1.2, 2.6, (rows, 1)), draw.array(1.0)
    starts = draw.array(z**3 / 3 - z), draw.array(z)
    return *starts, lambda t, y, z: 0 * y - speed, lambda t, y, z: y - z**3 / 3 + z, speed


SYSTEMS = (smooth, diffusive, growing, kinetics, contact, folding)


def _layer(draw: Draw) -> Any:
    options = draw.choice({}, {}, {}, {"linear_solver": "dense"}, {"linear_solver": "gmres"})
    return draw.api.SILVAImplicitDAEStep(draw.choice(*TABLEAUX), on_failure="ignore", **options)


@program(draws=2 * len(SYSTEMS))
def one_step(draw: Draw) -> Results:
    y, z, dynamics, constraint, parameter = draw.in_turn(SYSTEMS)(draw, draw.choice(1, 5, 12))
    size = draw.array(draw.choice(0.01, 0.2, 0.7))
    step = _layer(draw)(y, z, size, dynamics, constraint, time=0.3)
    state = torch.cat([step.differential, step.algebraic], dim=1)
    return draw.outcome(state, step.converged, y=y, size=size, parameter=parameter)


def _path(draw: Draw, path: Any, **inputs: torch.Tensor) -> Results:
    states = path.differential if path.algebraic is None else torch.cat([*path[:2]], dim=2)
    return draw.outcome(states[1:].transpose(0, 1), path.converged.all(0), **inputs)


@program(draws=len(SYSTEMS))
def rollout(draw: Draw) -> Results:
    y, z, dynamics, constraint, parameter = draw.in_turn(SYSTEMS)(draw, draw.choice(1, 6))
    times = draw.array(np.cumsum(draw.rng.uniform(0.02, 0.15, draw.choice(3, 6))))
    path = _layer(draw).rollout(y, z, times, dynamics, constraint, time_dependent=True)
    return _path(draw, path, y=y, times=times, parameter=parameter)


# Its default tolerance is 1e-6 for each step, not 1e-8 for the answer, and 1e-4 in float32.
ADAPTIVE_SLACK = 100


@program(draws=3, slack=ADAPTIVE_SLACK)
def adaptive(draw: Draw) -> Results:
    y, z, dynamics, constraint, parameter = draw.in_turn([smooth, growing, kinetics])(draw, draw.choice(1, 3))
    times = draw.array(np.cumsum(draw.rng.uniform(0.02, 0.2, draw.choice(2, 5))))
    path = draw.api.SILVAImplicitDAEStep().integrate(y, z, times, dynamics, constraint, time_dependent=True)
    return _path(draw, path, y=y, times=times, parameter=parameter)


@program(draws=3, slack=ADAPTIVE_SLACK)
def adaptive_options(draw: Draw) -> Results:
    y, rates = draw.normal(2, 3), draw.array(draw.rng.uniform(0.5, 2, (2, 3)))
    basis = draw.exact(np.linalg.qr(draw.rng.normal(size=(3, 3)))[0])
    options, times = draw.in_turn(
        [
            ({"jumps": [0.25]}, [0, 0.2, 0.5]),
            ({"mass": basis * draw.exact([2, 1, 0]) @ basis.T, "jumps": [0.25]}, [0, 0.4]),
            ({"mass": basis + 3 * torch.eye(3)}, [1, 0.7, 0.5]),
        ]
    )
    path = draw.api.SILVAImplicitDAEStep().integrate(
        y,
        None,
        times,
        lambda t, y, z, rate: (t > 0.25) - rate * y,
        args=rates,
        time_dependent=True,
        **options,
    )
    return _path(draw, path, y=y, rates=rates)
