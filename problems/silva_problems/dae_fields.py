"""Reaction-diffusion equations by the method of lines, with the two boundary values as algebraic states."""

from functools import partial

import numpy as np

from silva_problems.daes import DaeProblem, Equations, Params
from silva_problems.odes import reaction_diffusion
from silva_problems.registry import Array, Namespace, register
from silva_reference import daes

HALF_WIDTH = 6.0


def _second_difference(xp: Namespace, u: Array, ends: Array, length: float) -> Array:
    padded = xp.concat([ends[:1], u, ends[1:]])
    return (padded[:-2] - 2 * u + padded[2:]) * ((u.shape[0] + 1) / length) ** 2


def _decay(xp: Namespace, params: Params, t: Array, u: Array, ends: Array) -> Array:
    return params[0] * _second_difference(xp, u, ends, 1.0) - params[1] * u


def _held_ends(xp: Namespace, params: Params, t: Array, u: Array, ends: Array) -> Array:
    return ends - params[2]


def _growth(xp: Namespace, params: Params, t: Array, u: Array, ends: Array) -> Array:
    return params[0] * _second_difference(xp, u, ends, 2 * HALF_WIDTH) + params[1] * u * (1 - u)


def _moving_ends(xp: Namespace, params: Params, t: Array, u: Array, ends: Array) -> Array:
    phases = xp.stack([side * HALF_WIDTH / 6**0.5 - 5 * t / 6 for side in (-1, 1)])
    return ends - (1 + xp.exp(phases)) ** -2


def reaction_diffusion_dae(points: int = 8, diffusion: float = 0.05, decay: float = 0.5) -> DaeProblem:
    ode = reaction_diffusion(points, diffusion, decay)
    return DaeProblem(
        name="reaction-diffusion",
        summary="u_t = D u_xx - k u with its boundary values as constraints; discrete eigenmodes",
        equations=Equations(_decay, _held_ends),
        parameters={"D": diffusion, "k": decay, "the boundary values": np.zeros(2)},
        differential=ode.initial_state,
        algebraic=(0.0, 0.0),
        solution=lambda times: np.pad(ode.solution(times), ((0, 0), (0, 2))),
    )


def fisher_kpp(cells: int = 8) -> DaeProblem:
    """Its `solution` is that of the PDE, so the distance to it includes the error in space."""
    nodes = np.linspace(-HALF_WIDTH, HALF_WIDTH, cells + 1)
    wave = partial(daes.fisher_wave, np.r_[nodes[1:-1], nodes[0], nodes[-1]])
    start = tuple(wave(np.zeros(1))[0])
    return DaeProblem(
        name="fisher-kpp",
        summary="u_t = u_xx + u(1 - u) with moving boundary values as constraints; the travelling wave",
        equations=Equations(_growth, _moving_ends),
        parameters={"the diffusion": 1.0, "the growth": 1.0},
        differential=start[:-2],
        algebraic=start[-2:],
        time_dependent=True,
        solution=wave,
    )


register(reaction_diffusion_dae())
register(fisher_kpp())
