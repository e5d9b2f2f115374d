"""torchode's Tsit5 with its integral controller, on a batch of one."""

from typing import Any

import torch
import torchode

from silva_bench.subjects import Mode, subject
from silva_bench.subjects.modes import CONTINUOUS_ADJOINT, NO_TIME_GRADIENT, SUBLINEAR_MEMORY


class Field(torch.nn.Module):
    """The dynamics as a module: the continuous adjoint differentiates in a module's parameters."""

    def __init__(self, dynamics: Any, params: Any) -> None:
        super().__init__()
        self.dynamics = dynamics
        # Wrapping them in `Parameter` would cut them off from the caller's graph.
        self._parameters.update({str(index): tensor for index, tensor in enumerate(params)})

    def forward(self, t: Any, y: Any) -> Any:
        return self.dynamics(tuple(self._parameters.values()), t.reshape(()), y.reshape(-1)).reshape(y.shape)


def ode_solve(
    dynamics: Any, params: Any, y0: Any, times: Any, *, tol: float, max_iter: int, backsolve: bool = False
) -> Any:
    term = torchode.ODETerm(Field(dynamics, params))
    # The continuous adjoint hands them a term of its own.
    own = None if backsolve else term
    method, controller = torchode.Tsit5(term=own), torchode.IntegralController(atol=tol, rtol=tol, term=own)
    if backsolve:
        # It takes no budget of steps.
        solver = torchode.BacksolveAdjoint(term, method, controller)
    else:
        solver = torchode.AutoDiffAdjoint(
            method, controller, max_steps=max_iter, backprop_through_step_size_control=False
        )
    solution = solver.solve(torchode.InitialValueProblem(y0=y0[None], t_eval=times[None]))
    return solution.ys[0], solution.status == torchode.Status.SUCCESS.value


SUBJECT = subject(
    name="torchode",
    backend="torch",
    ode_solve=ode_solve,
    modes={
        "ode_solve": {
            "tsit5": {},
            "tsit5-backsolve": Mode(
                {"backsolve": True}, traits=[CONTINUOUS_ADJOINT, NO_TIME_GRADIENT, SUBLINEAR_MEMORY]
            ),
        }
    },
)
