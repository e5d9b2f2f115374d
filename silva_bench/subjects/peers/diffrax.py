"""diffrax: an explicit solver under each adjoint, an implicit solver, and fixed steps."""

from functools import partial
from typing import Any

import diffrax
import jax
import jax.numpy as jnp

from silva_bench.subjects import Mode, subject
from silva_bench.subjects.modes import (
    CONTINUOUS_ADJOINT,
    FORWARD_MODE_ONLY,
    NO_TIME_GRADIENT,
    STIFF,
    SUBLINEAR_MEMORY,
)
from silva_bench.subjects.peers.tuning import Choices, Difficulty, tuned_modes

# Enough that a backward pass seldom takes a step again.
CHECKPOINTS = 2048
# Its documentation suggests the first pair for stiff problems.
GAINS: dict[str, Any] = {"pi": {"pcoeff": 0.3, "icoeff": 0.4}, "i": {}}
OPTIONS: Choices = {
    "solver": ("Kvaerno5", "Kvaerno4", "Kvaerno3", "Tsit5"),
    "steps": ("clipped", "free"),
    "gains": tuple(GAINS),
}


def ode_solve(
    dynamics: Any,
    params: Any,
    y0: Any,
    times: Any,
    *,
    tol: float,
    max_iter: int,
    solver: str = "Tsit5",
    adjoint: Any = diffrax.RecursiveCheckpointAdjoint,
    steps: str = "free",
    gains: str = "i",
) -> Any:
    """`steps` are "free", or adaptive but "clipped" to the output times, or "fixed" to them."""
    controller: Any = diffrax.PIDController(rtol=tol, atol=tol, **GAINS[gains])
    if steps == "clipped":
        controller = diffrax.ClipStepSizeController(controller, step_ts=jax.lax.stop_gradient(times))
    elif steps == "fixed":
        controller, max_iter = diffrax.StepTo(times), len(times)
    states = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, y, params: dynamics(params, t, y)),
        getattr(diffrax, solver)(),
        times[0],
        times[-1],
        None,
        y0,
        params,
        saveat=diffrax.SaveAt(ts=times),
        stepsize_controller=controller,
        adjoint=adjoint(),
        max_steps=max_iter,
    ).ys
    # Fixed steps have no error estimate, so NaN in the states is their only report.
    return (states, jnp.isfinite(states).all()) if steps == "fixed" else states


def choices(function: str, cell: Difficulty) -> Choices:
    return OPTIONS


SUBJECT = subject(
    name="diffrax",
    backend="jax",
    ode_solve=ode_solve,
    modes={
        "ode_solve": {
            "tsit5": Mode(traits=[SUBLINEAR_MEMORY]),
            "tsit5-backsolve": Mode(
                {"adjoint": diffrax.BacksolveAdjoint},
                traits=[CONTINUOUS_ADJOINT, NO_TIME_GRADIENT, SUBLINEAR_MEMORY],
            ),
            "tsit5-direct": {"adjoint": diffrax.DirectAdjoint},
            "tsit5-forward": Mode({"adjoint": diffrax.ForwardMode}, traits=[FORWARD_MODE_ONLY]),
            # Between its steps it interpolates at third order only.
            "kvaerno5": Mode({"solver": "Kvaerno5", "steps": "clipped"}, traits=[STIFF, SUBLINEAR_MEMORY]),
            "heun-fixed": Mode({"solver": "Heun", "steps": "fixed"}, order=2, traits=[SUBLINEAR_MEMORY]),
            **tuned_modes({"adjoint": partial(diffrax.RecursiveCheckpointAdjoint, CHECKPOINTS)}, **OPTIONS),
        }
    },
)
