"""A plain Burg mirror equilibrium on torch, and faults in it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from silva_bench.faults import control, plant_class
from silva_bench.faults.newton import Newton, Residual

# Mirror steps keep x positive, and bring it near enough for Newton.
MIRROR_STEPS = 200


class Mirror(Newton):
    def mirror_equilibrium(
        self,
        operator: Tensor,
        observation: Tensor,
        regularizer_gradient: Callable[..., Tensor],
        params: Any,
        start: Tensor,
        *,
        step_size: float,
        **limits: Any,
    ) -> dict[str, Tensor]:
        def step(x: Tensor) -> Tensor:
            slope = (1 - observation / (x @ operator.T)) @ self.adjoint(operator) + regularizer_gradient(
                params, x
            )
            return self.keep(x / (1 + step_size * x * slope))

        with torch.no_grad():
            near = self.approach(step, start)
        root = self.root(lambda x: x - step(x), near, **limits)
        return {"output": root.value, "converged": root.converged & self.is_feasible(root.value)}

    def adjoint(self, operator: Tensor) -> Tensor:
        return operator

    def keep(self, x: Tensor) -> Tensor:
        return x

    def approach(self, step: Residual, x: Tensor) -> Tensor:
        for _ in range(MIRROR_STEPS):
            x = step(x)
        return x

    def is_feasible(self, x: Tensor) -> Tensor:
        return (x > 0).all()


control("plain-mirror", mirror_equilibrium=Mirror().mirror_equilibrium, relative=True, strict=True)


@plant_class("mirror-clipped", "mirror_equilibrium")
class Clipped(Mirror):
    """Each step is clamped to [1e-4, 10], and the clamped point counts as the answer."""

    def keep(self, x: Tensor) -> Tensor:
        return x.clamp(1e-4, 10)


@plant_class("mirror-adjoint-is-a-copy", "mirror_equilibrium")
class AdjointIsACopy(Mirror):
    """The adjoint is a stored copy of the operator, so half of the operator's gradient is lost."""

    def adjoint(self, operator: Tensor) -> Tensor:
        return operator.detach()


@plant_class("mirror-leaves-the-orthant", "mirror_equilibrium")
class LeavesTheOrthant(Mirror):
    """Newton runs from the start with nothing to keep x positive."""

    def approach(self, step: Residual, x: Tensor) -> Tensor:
        return x

    def is_feasible(self, x: Tensor) -> Tensor:
        return x.isfinite().all()
