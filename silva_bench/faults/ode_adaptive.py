"""A sound adaptive integrator in plain torch, and faults in its steps, its reports and its adjoint."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from silva_bench.errors import ConvergenceError
from silva_bench.faults import control, plant_class
from silva_bench.faults.plain import Root
from silva_bench.subjects.modes import CONTINUOUS_ADJOINT, SUBLINEAR_MEMORY

Rate = Callable[[Tensor, Tensor], Tensor]
Dynamics = Callable[[tuple[Tensor, ...], Tensor, Tensor], Tensor]
TRAITS = [CONTINUOUS_ADJOINT, SUBLINEAR_MEMORY]
DEFAULT_TOL = {"float64": 1e-8, "float32": 1e-5}
fault = partial(plant_class, function="ode_solve", traits=TRAITS)

# Cash and Karp's pair of orders 5 and 4 (ACM Trans. Math. Software 16, 1990).
STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (3 / 10, -9 / 10, 6 / 5),
    (-11 / 54, 5 / 2, -70 / 27, 35 / 27),
    (1631 / 55296, 175 / 512, 575 / 13824, 44275 / 110592, 253 / 4096),
)
FIFTH = (37 / 378, 0, 250 / 621, 125 / 594, 0, 512 / 1771)
FOURTH = (2825 / 27648, 0, 18575 / 48384, 13525 / 55296, 277 / 14336, 1 / 4)
# A state that comes back further than this many tolerances from its start has spoilt the adjoint.
DRIFT = 30
# The share of the span below which an interval is not halved again.
SHORTEST = 1e-3


class CashKarp:
    """Adaptive steps that end on each output, and a continuous adjoint."""

    def ode_solve(
        self,
        dynamics: Dynamics,
        params: tuple[Tensor, ...],
        y0: Tensor,
        times: Tensor,
        *,
        tol: float | None = None,
        max_iter: int = 1000,
    ) -> Tensor:
        tol = tol or DEFAULT_TOL[str(y0.dtype).removeprefix("torch.")]
        advance = partial(self.advance, tol=tol, max_iter=max_iter)
        with torch.no_grad():
            states = self.states(advance, partial(dynamics, params), y0, times)
        return Root.apply(partial(self.gradients, dynamics, advance, tol), states, y0, times, *params)

    def states(self, advance: Callable[..., Tensor], rate: Rate, y0: Tensor, times: Tensor) -> Tensor:
        states = [y0]
        for start, end in zip(times[:-1], times[1:], strict=True):
            states.append(advance(rate, states[-1], start, end))
        return torch.stack(states)

    def advance(
        self, rate: Rate, y: Tensor, start: Tensor, end: Tensor, *, tol: float, max_iter: int
    ) -> Tensor:
        """Steps are shares of the interval, so they have no unit and may go either way."""
        done, share, length = 0.0, 1.0, end - start
        for _ in range(max_iter):
            share = min(share, 1 - done)
            new, error = self.step(rate, start + done * length, y, share * length)
            ratio = self.error_ratio(error.detach(), y.detach(), tol)
            if ratio <= 1:
                y, done = new, 1.0 if share == 1 - done else done + share
            if done == 1:
                return y
            share *= min(5.0, max(0.1, 0.8 * (ratio + 1e-10) ** -0.2))
            if share < torch.finfo(y.dtype).eps:
                return self.stuck(y)
        return self.spent(y)

    def step(self, rate: Rate, t: Tensor, y: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        slopes = [rate(t, y)]
        for row in STAGES:
            slopes.append(rate(t + sum(row) * h, y + h * (y.new_tensor(row) @ torch.stack(slopes))))
        fifth, fourth = h * (y.new_tensor([FIFTH, FOURTH]) @ torch.stack(slopes))
        return y + fifth, fifth - fourth

    def error_ratio(self, error: Tensor, y: Tensor, tol: float) -> float:
        return float((error.abs() / (tol + tol * y.abs())).max().nan_to_num(torch.inf))

    def stuck(self, y: Tensor) -> Tensor:
        raise ConvergenceError("the step size vanished")

    def spent(self, y: Tensor) -> Tensor:
        raise ConvergenceError("the budget of steps is spent")

    def gradients(
        self, dynamics: Dynamics, advance: Any, tol: float, inputs: Any, states: Tensor, cotangent: Tensor
    ) -> tuple[Tensor, ...]:
        _, times, *params = (each.detach() for each in inputs)
        n, sizes, unit = states.shape[1], [each.numel() for each in params], self.unit(cotangent)
        params = [each.requires_grad_() for each in params]
        rate, cotangent = partial(dynamics, tuple(params)), cotangent / unit

        def augmented(t: Tensor, state: Tensor) -> Tensor:
            with torch.enable_grad():
                y = state[:n].detach().requires_grad_()
                slope = rate(t, y)
                pulled = torch.autograd.grad(slope, [y, *params], -state[n : 2 * n], materialize_grads=True)
            return torch.cat([slope.detach(), *(each.reshape(-1) for each in pulled)])

        def back(start: Tensor, first: Tensor, end: Tensor, last: Tensor, adjoint: Tensor) -> Tensor:
            """Where the state cannot be retraced, each half of the interval is taken from a fresh one."""
            retraced = advance(augmented, torch.cat([last, adjoint]), end, start)
            if self.is_retraced(retraced[:n], first, tol):
                return retraced[n:]
            if end - start < SHORTEST * (times[-1] - times[0]):
                raise ConvergenceError("the state cannot be retraced")
            middle = (start + end) / 2
            state = advance(rate, first, start, middle)
            return back(start, first, middle, state, back(middle, state, end, last, adjoint))

        adjoint = states.new_zeros(n + sum(sizes))
        for index in range(len(times) - 1, 0, -1):
            adjoint[:n] += self.jump(cotangent, index)
            adjoint = back(times[index - 1], states[index - 1], times[index], states[index], adjoint)
        slopes = torch.stack([rate(t, y) for t, y in zip(times, states, strict=True)])
        in_times = (slopes * cotangent).sum(dim=1)
        in_times[0] = -slopes[0] @ adjoint[:n]
        in_params = (
            block.view_as(each) for block, each in zip(adjoint[n:].split(sizes), params, strict=True)
        )
        return tuple(unit * block for block in (adjoint[:n] + cotangent[0], in_times, *in_params))

    def unit(self, cotangent: Tensor) -> float:
        """The adjoint is solved at size 1, where an absolute tolerance means something."""
        return float(cotangent.abs().max()) or 1.0

    def is_retraced(self, retraced: Tensor, first: Tensor, tol: float) -> bool:
        return self.error_ratio(retraced - first, first, tol) <= DRIFT

    def jump(self, cotangent: Tensor, index: int) -> Tensor:
        return cotangent[index]


control("plain-cash-karp", ode_solve=CashKarp().ode_solve, traits=TRAITS, default_tol=DEFAULT_TOL)


@fault("tolerance-has-a-floor", default_tol=DEFAULT_TOL)
class ToleranceFloor(CashKarp):
    """Quietly raises any tolerance below 1e-4."""

    def error_ratio(self, error: Tensor, y: Tensor, tol: float) -> float:
        return super().error_ratio(error, y, max(tol, 1e-4))


@fault("vanished-step-is-success")
class VanishedStep(CashKarp):
    """Returns the last good state when its step vanishes."""

    def stuck(self, y: Tensor) -> Tensor:
        return y


@fault("spent-steps-are-success")
class SpentSteps(CashKarp):
    """Returns the state that it has reached when its budget is spent, forwards or backwards."""

    def spent(self, y: Tensor) -> Tensor:
        return y


@fault("adjoint-from-the-last-output")
class LastOutputOnly(CashKarp):
    """Starts the adjoint at the last output, and adds nothing at the earlier ones."""

    def jump(self, cotangent: Tensor, index: int) -> Tensor:
        return cotangent[index] * (index == len(cotangent) - 1)


@fault("adjoint-skips-a-small-loss")
class SmallLossSkipped(CashKarp):
    """Saves the adjoint's work where the cotangent is `allclose` to zero."""

    def unit(self, cotangent: Tensor) -> float:
        return 1.0

    def jump(self, cotangent: Tensor, index: int) -> Tensor:
        return cotangent[index] * (cotangent[index].abs() > 1e-8)


@fault("state-retraced-blindly")
class RetracedBlindly(CashKarp):
    """Trusts the state that the adjoint recovers backwards, however unstable that is."""

    def is_retraced(self, retraced: Tensor, first: Tensor, tol: float) -> bool:
        return True


@plant_class("steps-are-differentiated", "ode_solve", traits=[SUBLINEAR_MEMORY])
class ThroughTheSteps(CashKarp):
    """Differentiates its steps, which are chosen for the state alone, and claims not to store them."""

    def ode_solve(self, dynamics: Dynamics, params: Any, y0: Tensor, times: Tensor, **budget: Any) -> Tensor:  # type: ignore[override]
        return self.states(partial(self.advance, **budget), partial(dynamics, params), y0, times)
