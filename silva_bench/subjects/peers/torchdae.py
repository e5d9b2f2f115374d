"""torchdae's one-step methods, differentiated by autograd through the solve."""

from typing import Any

import torch
import torchdae

from silva_bench.subjects import subject
from silva_bench.subjects.dae_signatures import INDEX_REFUSAL, TIME_GRADIENT, rollout_of
from silva_bench.subjects.peers.tuning import Choices, Difficulty, tuned_modes

METHODS = {"radau-iia-3": torchdae.solve_radau_iia5, "backward-euler": torchdae.solve_bdf1}
JACOBIANS = ("freeze_step", "freeze_dynamic", "always")


def dae_step(
    dynamics: Any,
    constraint: Any,
    params: Any,
    y: Any,
    z: Any,
    time: Any,
    step_size: Any,
    *,
    tableau: str,
    tol: float,
    max_iter: int,
    damping: float = 1.0,
    time_dependent: bool = False,
    jacobian: str | None = None,
) -> dict[str, Any]:
    """`max_iter` goes nowhere: the library's Newton budget is fixed.

    A `jacobian` strategy takes one bare Radau step, without the search for a consistent initial rate, which
    that method never uses.
    """
    n = y.shape[-1]

    def residual(t: float, state: Any, rate: Any) -> Any:
        # The library calls this with a single state, with or without a leading axis of length 1.
        if state.ndim > 1:
            return residual(t, state[0], rate[0])[None]
        arguments = params, state.new_tensor(t) if time_dependent else time, state[:n], state[n:]
        parts = [rate[:n] - dynamics(*arguments)]
        return torch.cat(parts if constraint is None else [*parts, constraint(*arguments)])

    start, h, state = time.item(), step_size.item(), torch.cat([y, z], dim=-1)
    if jacobian:
        end = torchdae.radau.radau_iia5_step(
            residual, start, h, state, tol, damping=damping, strategy=jacobian
        )[0]
        return {"differential": end[:, :n], "algebraic": end[:, n:]}
    solution = METHODS[tableau](
        residual,
        (start, start + h),
        state,
        h=h,
        ic_tol=tol,
        step_tol=tol,
        damping=damping,
    )
    end = solution.ys[-1]
    return {"differential": end[:, :n], "algebraic": end[:, n:], "converged": solution.success}


def choices(function: str, cell: Difficulty) -> Choices:
    return {"jacobian": JACOBIANS}


MODES = {name: {"tableau": name} for name in METHODS}
SUBJECT = subject(
    name="torchdae",
    backend="torch",
    dae_step=dae_step,
    dae_rollout=rollout_of(dae_step),
    modes={
        "dae_step": MODES,
        "dae_rollout": MODES | tuned_modes({"tableau": "radau-iia-3"}, jacobian=JACOBIANS),
    },
    lacks=[TIME_GRADIENT, INDEX_REFUSAL],
)
