"""Nonlinear index-1 DAEs of any size with learned parameters. A width counts y and z together."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from silva_problems.daes import Equations, Params
from silva_problems.registry import Array, Namespace, Problem, register

Named = dict[str, np.ndarray]
Drawn = tuple[Named, Named, np.ndarray, np.ndarray]
SPACING = 0.25


@dataclass(frozen=True, kw_only=True)
class SizedDae(Problem):
    equations: Equations
    """They also take batches, and ignore the time."""
    draw: Callable[[np.random.Generator, int, int], Drawn]
    """`draw(rng, width, batch)`: learned parameters, fixed ones that follow them, y0 and a guess at z0."""
    in_gate: bool = False
    constructions = ("dae",)


def neural_dae(name: str, activation: str, stiffness: float) -> SizedDae:
    """y' = -rate y + phi(Ay + Bz), with rates from 1 to `stiffness`, and 0 = z - phi(Cy + Dz)."""

    def layer(xp: Namespace, from_y: Array, from_z: Array, y: Array, z: Array) -> Array:
        return getattr(xp, activation)(xp.linear(y, from_y) + xp.linear(z, from_z))

    def draw(rng: np.random.Generator, width: int, batch: int) -> Drawn:
        n = width // 2
        learned = {name: rng.normal(size=(n, n)) / np.sqrt(n) for name in "ABCD"}
        learned["D"] *= 0.5 / np.linalg.norm(learned["D"], 2)
        return (
            learned,
            {"rate": np.geomspace(1, stiffness, n)},
            rng.normal(size=(batch, n)),
            np.zeros((batch, n)),
        )

    return SizedDae(
        name=name,
        summary=f"a neural DAE with {activation} layers and decay rates up to {stiffness}; any size",
        equations=Equations(
            lambda xp, params, t, y, z: layer(xp, params[0], params[1], y, z) - params[4] * y,
            lambda xp, params, t, y, z: z - layer(xp, params[2], params[3], y, z),
        ),
        draw=draw,
    )


def _logistic_diffusion(xp: Namespace, params: Params, t: Array, y: Array, ends: Array) -> Array:
    u = xp.concat([ends[..., :1], y, ends[..., 1:]], axis=-1)
    return params[0] * ((u[..., :-2] - 2 * y + u[..., 2:]) / SPACING**2) + params[1] * y * (1 - y)


def _draw_line(rng: np.random.Generator, width: int, batch: int) -> Drawn:
    """A wider state is a longer line at the same spacing, so the stiffness does not change with the width."""
    n = width - 2
    learned = {"diffusion": np.ones(1), "growth": rng.uniform(0.5, 1.5, n), "ends": np.array([0.9, 0.1])}
    return learned, {}, rng.uniform(size=(batch, n)), np.zeros((batch, 2))


register(
    SizedDae(
        name="dae-reaction-diffusion",
        summary="u_t = D u_xx + r u (1 - u) with its boundary values as constraints; any size",
        equations=Equations(_logistic_diffusion, lambda xp, params, t, y, ends: ends - params[2]),
        draw=_draw_line,
    )
)
for _arguments in (
    ("dae-tanh", "tanh", 2),
    ("dae-tanh-stiff", "tanh", 1000),
    ("dae-sin", "sin", 2),
    ("dae-sin-damped", "sin", 20),
    ("dae-sin-stiff", "sin", 300),
    ("dae-arctan", "atan", 2),
    ("dae-arctan-stiff", "atan", 200),
):
    register(neural_dae(*_arguments))
