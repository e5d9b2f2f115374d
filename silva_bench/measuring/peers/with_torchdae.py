"""The rollout as a careful user of torchdae writes it.

Its one high-order method is Radau IIA with three stages. On a Gauss cell it counts because the two
discretisations agree within the accuracy that the table asks for.
"""

import torch
import torchdae

from silva_bench.measuring.workloads.base import Array, Arrays, Ops
from silva_bench.measuring.workloads.dae import Rollout


def choices(cell: Rollout) -> dict[str, list[str]]:
    return {"jacobian": ["freeze_step", "freeze_dynamic", "always"]}


def dae(cell: Rollout, ops: Ops, arrays: Arrays, *, tol: float, jacobian: str) -> Array:
    n = arrays["y0"].shape[1]

    def residual(t: float, state: Array, rate: Array) -> Array:
        y, z = state[..., :n], state[..., n:]
        differential = rate[..., :n] - cell.dynamics(ops, y, z, arrays)
        return torch.cat([differential, cell.constraint(ops, y, z, arrays)], -1)

    # Stepping by hand skips the search for a consistent initial rate, which this method never uses.
    states = [torch.cat([arrays["y0"], arrays["z0"]], 1)]
    for t in cell.times[:-1]:
        step = torchdae.radau.radau_iia5_step(residual, t, cell.step_size, states[-1], tol, strategy=jacobian)
        states.append(step[0])
    path = torch.stack(states[1:])
    return cell.objective(path[..., :n], path[..., n:])
