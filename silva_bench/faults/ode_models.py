"""Faults in a solver of whole models. The solver is our own, and the mistakes are in how it is driven."""

from typing import Any

import torch

from silva_bench.faults import plant
from silva_bench.subjects.modes import Mode
from silva_bench.subjects.ours.ode import DEFAULT_TOL, dae_solve

COARSE = 0.05


def _coarse(
    *problem: Any,
    tol: Any = None,
    max_iter: Any = None,
    atol: Any = None,
    mass: Any = None,
    jumps: Any = None,
    args: Any = None,
) -> Any:
    return dae_solve(
        "torch",
        *problem,
        tol=COARSE,
        max_iter=max_iter,
        mass=mass,
        jumps=jumps,
        args=args,
        tableau="radau-iia-1",
    )


def _all_flagged(*problem: Any, tol: Any, max_iter: Any, args: Any = None, on_failure: Any = None) -> Any:
    result = dae_solve("torch", *problem, tol=tol, max_iter=max_iter, args=args, on_failure="ignore")
    return result | {"converged": torch.ones_like(result["converged"])}


plant(
    "tolerance-is-ignored",
    "Takes first-order steps to a tolerance of its own.",
    dae_solve=_coarse,
    modes={"dae_solve": {"": Mode(default_tol=DEFAULT_TOL)}},
)
plant("lost-samples-are-success", "Flags every sample as converged.", dae_solve=_all_flagged)
