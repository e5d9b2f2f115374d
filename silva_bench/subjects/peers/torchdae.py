"""torchdae's one-step methods, differentiated by autograd through the solve."""

from typing import Any

import torch
import torchdae

from silva_bench.subjects import subject
from silva_bench.subjects.dae_signatures import INDEX_REFUSAL, TIME_GRADIENT, rollout_of

METHODS = {"radau-iia-3": torchdae.solve_radau_iia5, "backward-euler": torchdae.solve_bdf1}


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
    time_dependent: bool = True,
) -> dict[str, Any]:
    """`max_iter` goes nowhere: the library's Newton budget is fixed."""
    n = y.shape[-1]

    def residual(t: float, state: Any, rate: Any) -> Any:
        # The library calls this with a single state, with or without a leading axis of length 1.
        flat = state.reshape(-1)
        arguments = params, flat.new_tensor(t), flat[:n], flat[n:]
        parts = [rate.reshape(-1)[:n] - dynamics(*arguments)]
        if constraint is not None:
            parts.append(constraint(*arguments))
        return torch.cat(parts).reshape(state.shape)

    start, h = time.item(), step_size.item()
    solution = METHODS[tableau](
        residual,
        (start, start + h),
        torch.cat([y, z], dim=-1),
        h=h,
        ic_tol=tol,
        step_tol=tol,
        damping=damping,
    )
    end = solution.ys[-1]
    return {"differential": end[:, :n], "algebraic": end[:, n:], "converged": solution.success}


MODES = {name: {"tableau": name} for name in METHODS}
SUBJECT = subject(
    name="torchdae",
    backend="torch",
    dae_step=dae_step,
    dae_rollout=rollout_of(dae_step),
    modes={"dae_step": MODES, "dae_rollout": MODES},
    lacks=[TIME_GRADIENT, INDEX_REFUSAL],
)
