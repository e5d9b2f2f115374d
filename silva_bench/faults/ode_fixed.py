"""Sound fixed-step integrators, differentiated by autograd, and faults in their steps."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from silva_bench.faults import control, plant_class
from silva_bench.faults.ode_adaptive import Dynamics, Rate
from silva_bench.subjects.modes import STIFF, Mode


def declared(order: int, *traits: str) -> dict[str, Any]:
    return {"modes": {"ode_solve": {"": Mode(order=order, traits=traits)}}}


class RungeKutta4:
    def ode_solve(
        self, dynamics: Dynamics, params: Any, y0: Tensor, times: Tensor, *, tol: float, max_iter: int
    ) -> tuple[Tensor, Tensor]:
        states = [y0]
        for t, h in zip(times[:-1], times.diff(), strict=True):
            states.append(self.step(partial(dynamics, params), t, states[-1], h))
        return torch.stack(states), states[-1].isfinite().all()

    def step(self, rate: Rate, t: Tensor, y: Tensor, h: Tensor) -> Tensor:
        first = rate(t, y)
        second = rate(t + h / 2, y + h / 2 * first)
        third = rate(t + h / 2, y + h / 2 * second)
        return y + h / 6 * (first + 2 * second + 2 * third + rate(t + h, y + h * third))


class LinearlyImplicitEuler(RungeKutta4):
    def step(self, rate: Rate, t: Tensor, y: Tensor, h: Tensor) -> Tensor:
        jacobian = torch.func.jacrev(partial(rate, t))(y)
        return y + torch.linalg.solve(
            torch.eye(len(y), dtype=y.dtype, device=y.device) - h * jacobian, h * rate(t, y)
        )


control("plain-rk4", ode_solve=RungeKutta4().ode_solve, **declared(4))
control("plain-implicit-euler", ode_solve=LinearlyImplicitEuler().ode_solve, **declared(1, STIFF))


@plant_class("stages-share-one-time", "ode_solve", **declared(4))
class OneTime(RungeKutta4):
    """Evaluates every stage at the step's start, which only a time-dependent problem shows."""

    def step(self, rate: Rate, t: Tensor, y: Tensor, h: Tensor) -> Tensor:
        return super().step(lambda _, y: rate(t, y), t, y, h)


@plant_class("slopes-are-detached", "ode_solve", **declared(1))
class SlopeDetached(RungeKutta4):
    """Takes Heun's step with its predictor detached: the gradient converges, but is not the step's own."""

    def step(self, rate: Rate, t: Tensor, y: Tensor, h: Tensor) -> Tensor:
        first = rate(t, y)
        return y + h / 2 * (first + rate(t + h, y + h * first.detach()))


@plant_class("state-is-detached", "ode_solve", **declared(4))
class StateDetached(RungeKutta4):
    """Hands the dynamics a detached state, so that no derivative is carried along the solution."""

    def step(self, rate: Rate, t: Tensor, y: Tensor, h: Tensor) -> Tensor:
        return super().step(lambda t, y: rate(t, y.detach()), t, y, h)


@plant_class("explicit-called-stiff", "ode_solve", **declared(4, STIFF))
class ExplicitCalledStiff(RungeKutta4):
    """Is declared for stiff problems, and is explicit."""


@plant_class("clock-in-float32", "ode_solve", **declared(4))
class ClockInFloat32(RungeKutta4):
    """Keeps the time in torch's default dtype."""

    def step(self, rate: Rate, t: Tensor, y: Tensor, h: Tensor) -> Tensor:
        return super().step(rate, t.float().to(y.dtype), y, h)


@plant_class("clock-is-detached", "ode_solve", **declared(4))
class ClockDetached(RungeKutta4):
    """Differentiates in the length of each step, but not in the time at which it starts."""

    def step(self, rate: Rate, t: Tensor, y: Tensor, h: Tensor) -> Tensor:
        return super().step(rate, t.detach(), y, h)


@plant_class("rates-are-clamped", "ode_solve", **declared(4))
class RatesClamped(RungeKutta4):
    """Clamps the rates to guard against overflow, whatever the units of state and time."""

    def step(self, rate: Rate, t: Tensor, y: Tensor, h: Tensor) -> Tensor:
        return super().step(lambda t, y: rate(t, y).clamp(-1e4, 1e4), t, y, h)
