"""Equilibria from the differential search's families, under every solver and policy, and linear systems."""

import runpy
from pathlib import Path

import numpy as np
import torch
from array_api_compat import torch as xp

from tools.corpus.draws import Draw, Results, program

SEARCH = runpy.run_path(str(Path(__file__).parents[2] / "tests/core/test_differential_search.py"))
FAMILIES = SEARCH["FAMILIES"]
# Enough for a contraction of 0.97 by plain steps. Rows that fail spend all of it.
BUDGET = 800


@program(draws=2 * len(FAMILIES))
def default_solver(draw: Draw) -> Results:
    family = draw.in_turn(FAMILIES)
    f, weights, x, start = family(draw.rng)
    weights, x = [*map(draw.exact, weights)], draw.array(x)
    # Elsewhere the budget is the default, or a mutant that is only slower would count as failing.
    often_fails = family.__name__ in ("normalised", "attention", "rootless")
    config = draw.api.SolverConfig(on_failure="ignore", **({"max_iter": BUDGET} if often_fails else {}))
    result = draw.api.solve_equilibrium(lambda z: f(xp, z, x, *weights), draw.array(start), config)
    if family is SEARCH["mixed_scale"]:
        return draw.outcome(result.z / weights[1], result.converged, x=x)
    # The adjoint of a map that conserves mass, or drifts, is singular.
    regular = family not in (SEARCH["conservative"], SEARCH["rootless"])
    return draw.outcome(result.z, result.converged, **({"x": x} if regular else {}))


def _cell(draw: Draw, radius: float) -> tuple[torch.Tensor, torch.Tensor]:
    width, rows = draw.choice(1, 3, 7, 41, 130), draw.choice(1, 2, 5, 19)
    sizes = 10 ** draw.rng.uniform(-3, 0.5, (rows, 1))
    weight = SEARCH["matrix"](draw.rng, width, radius)
    return draw.array(weight), draw.array(sizes * draw.rng.normal(size=(rows, width)))


@program(draws=12)
def chosen_solver(draw: Draw) -> Results:
    weight, x = _cell(draw, draw.choice(0.3, 0.8, 0.95))
    config = draw.api.SolverConfig(
        solver=draw.in_turn(["auto", "picard", "anderson", "broyden", "newton", "newton_krylov"]),
        backward_solver=draw.choice("auto", "gmres", "picard", "dense"),
        alpha=draw.choice(1.0, 1.0, 0.7),
        history=draw.choice(None, 3, 12),
        restart=draw.choice(30, 9),
        anderson_batch_dims=draw.choice(None, None, 0),
        max_iter=BUDGET,
    )
    start = draw.choice(0, 0, 5) * draw.normal(*x.shape)
    z = draw.api.solve_equilibrium(lambda z: torch.tanh(z @ weight + x), start, config).z
    return draw.outcome(z, x=x, weight=weight)


@program(draws=3)
def one_bad_row(draw: Draw) -> Results:
    """Under the default `on_failure`, so that an error is due."""
    weight, x = _cell(draw, 0.5)
    offset = torch.zeros_like(x)
    offset[-1, 0] = draw.in_turn([torch.nan, torch.inf, 1.0])
    config = draw.api.SolverConfig(solver=draw.choice("auto", "picard", "anderson"), max_iter=100)

    def f(z: torch.Tensor) -> torch.Tensor:
        return torch.where(offset == 0, torch.tanh(z @ weight + x), z + offset)

    return draw.outcome(draw.api.solve_equilibrium(f, 0 * x, config).z)


@program(draws=5)
def backward_policy(draw: Draw) -> Results:
    weight, x = _cell(draw, 0.7)
    mode = draw.in_turn(["jfb", "neumann", "phantom", "shine", "unrolled"])
    # An unrefined SHINE gradient depends on the solver's path, which may change freely.
    options = {"shine": {"shine_refine_steps": 200}, "unrolled": {"max_iter": 7, "on_failure": "ignore"}}
    config = draw.api.SolverConfig(backward_mode=mode, alpha=draw.choice(1.0, 0.8), **options.get(mode, {}))
    z = draw.api.solve_equilibrium(lambda z: torch.tanh(z @ weight + x), 0 * x, config).z
    return draw.outcome(z, x=x, weight=weight)


@program(draws=3)
def nested_state(draw: Draw) -> Results:
    rows = draw.choice(1, 4)
    shapes = draw.in_turn([[(rows, 3), (rows, 2, 2)], [(5,), ()], [(rows, 2), (rows + 1, 3)]])
    a, b = (draw.normal(*shape) for shape in shapes)

    def f(state: dict) -> dict:
        first, (second,) = state["first"], state["rest"]
        return {"first": torch.tanh(first / 2 + a), "rest": (torch.cos(second) / 2 + b,)}

    result = draw.api.solve_equilibrium(f, {"first": 0 * a, "rest": (0 * b,)})
    joined = torch.cat([result.z["first"].flatten(), result.z["rest"][0].flatten()])
    return draw.outcome(joined[None], a=a, b=b) | {"flags": result.converged}


@program(draws=6)
def linear_system(draw: Draw) -> Results:
    width, rows, batch_dims = draw.choice(1, 5, 37, 90), draw.choice(1, 3), draw.in_turn([0, 1])
    units = 10 ** draw.rng.uniform(-0.5, 0.5, width)
    matrix = draw.array(units * (np.eye(width) - SEARCH["matrix"](draw.rng, width, 0.7)))
    b = draw.normal(rows, width, scale=draw.choice(1e-9, 1, 1e9))
    result = draw.api.gmres(
        lambda x: x @ matrix,
        b,
        batch_dims=batch_dims,
        preconditioner=draw.choice(None, lambda x: x / draw.exact(units)),
    )
    return draw.outcome(result.x, b=b, matrix=matrix)
