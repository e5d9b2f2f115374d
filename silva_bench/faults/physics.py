"""Faults in the time derivative and the physics loss."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from silva_bench.errors import ConvergenceError, InputError
from silva_bench.faults import control, plant_class
from silva_bench.faults.newton import identity
from silva_bench.faults.plain import Plain
from silva_bench.subjects.modes import MATRIX_FREE, Mode

Function = Callable[..., Tensor]
fault = partial(plant_class, function="physics_loss", relative=True)
JFB: dict[str, Any] = {"physics_loss": {"jfb": {"backward": "jfb"}}}


def derivative(function: Function, at: Tensor, along: Tensor) -> Tensor:
    return torch.autograd.functional.jvp(function, at, along, create_graph=True)[1]


class Physics:
    """The time derivative is a dense solve for each point."""

    solver = Plain()

    def physics_loss(
        self,
        transition: Function,
        readout: Function,
        params: tuple[Tensor, ...],
        times: Tensor,
        dynamics: Function,
        *,
        z0: Tensor,
        initial_time: Tensor,
        initial_state: Tensor,
        physics_weight: float,
        jacobian_weight: float,
        probes: Tensor | None = None,
        **settings: Any,
    ) -> dict[str, Tensor]:
        if torch.is_inference_mode_enabled():
            raise InputError("autograd gives zero Jacobians in inference mode")
        f, read = partial(transition, params), partial(readout, params)
        z = self.root(transition, params, times, z0, **settings)
        start = read(self.root(transition, params, self.start_time(initial_time, times), z0[:1], **settings))
        at = self.linearised_at(z)
        jacobian = self.jacobian(partial(lambda t, z: f(z, t), times), at)
        in_time = derivative(partial(f, at), times, torch.ones_like(times))
        rate = self.read_rate(read, at, self.state_rate(jacobian, in_time))
        prediction = read(z)
        terms = {
            "initial": (start - initial_state).square().sum(),
            "residual": self.mean_square(self.mismatch(rate, dynamics(times, prediction))),
            "jacobian": self.penalty(jacobian, self.draw_probes(z) if probes is None else probes),
        }
        total = terms["initial"] + physics_weight * terms["residual"] + jacobian_weight * terms["jacobian"]
        return terms | {"total": total, "prediction": prediction, "time_derivative": rate}

    def root(
        self,
        transition: Function,
        params: Any,
        times: Tensor,
        z0: Tensor,
        backward: str = "implicit",
        **settings: Any,
    ) -> Tensor:
        z, converged, _ = self.solver.fixed_point(
            lambda params, z: transition(params, z, times), params, z0, **settings
        )
        self.require(converged)
        return self.one_step(transition, params, z, times) if backward == "jfb" else z

    def one_step(self, transition: Function, params: Any, z: Tensor, times: Tensor) -> Tensor:
        return transition(params, z.detach(), times)

    def require(self, converged: Tensor) -> None:
        if not converged.all():
            raise ConvergenceError("the forward solve did not converge")

    def start_time(self, initial_time: Tensor, times: Tensor) -> Tensor:
        return initial_time

    def linearised_at(self, z: Tensor) -> Tensor:
        return z

    def jacobian(self, f: Function, z: Tensor) -> Tensor:
        self.require_independent_rows(f, z.detach())
        return torch.autograd.functional.jacobian(lambda z: f(z).sum(0), z, create_graph=True).movedim(0, 1)

    def require_independent_rows(self, f: Function, z: Tensor) -> None:
        if not torch.allclose(f(torch.cat([z[:1] + 1, z[1:]]))[1:], f(z)[1:]):
            raise InputError("the transition mixes rows")

    def state_rate(self, jacobian: Tensor, in_time: Tensor) -> Tensor:
        system = identity(jacobian) - jacobian
        return torch.linalg.solve(system, in_time[..., None])[..., 0]

    def read_rate(self, read: Function, z: Tensor, rate: Tensor) -> Tensor:
        return derivative(read, z, rate)

    def mismatch(self, rate: Tensor, target: Tensor) -> Tensor:
        return rate - target.reshape(rate.shape)

    def mean_square(self, rows: Tensor) -> Tensor:
        return rows.square().sum(-1).mean()

    def draw_probes(self, z: Tensor) -> Tensor:
        return torch.randn_like(z)[None]

    def penalty(self, jacobian: Tensor, probes: Tensor) -> Tensor:
        return torch.einsum("mji,smj->smi", jacobian, probes).square().sum(-1).mean()


control(
    "plain-physics",
    physics_loss=Physics().physics_loss,
    relative=True,
    modes={"physics_loss": {"implicit": {}} | JFB["physics_loss"]},
)


@fault("detached-equilibrium")
class DetachedEquilibrium(Physics):
    """Detaches z* before taking the time derivative."""

    def linearised_at(self, z: Tensor) -> Tensor:
        return z.detach()


@fault("time-derivative-transposed")
class TransposedRate(Physics):
    """Solves for dz/dt with the transposed Jacobian."""

    def state_rate(self, jacobian: Tensor, in_time: Tensor) -> Tensor:
        return super().state_rate(jacobian.mT, in_time)


@fault("explicit-time-derivative")
class ExplicitRate(Physics):
    """Takes df/dt for dz/dt."""

    def state_rate(self, jacobian: Tensor, in_time: Tensor) -> Tensor:
        return in_time


@fault("wide-derivative-truncated")
class WideDerivative(Physics):
    """Above width 12, replaces the solve for dz/dt by eight terms of its series."""

    def state_rate(self, jacobian: Tensor, in_time: Tensor) -> Tensor:
        if jacobian.shape[-1] <= 12:
            return super().state_rate(jacobian, in_time)
        series = torch.stack([torch.linalg.matrix_power(jacobian, power) for power in range(8)]).sum(0)
        return (series @ in_time[..., None])[..., 0]


@fault("readout-jacobian-frozen")
class ReadoutFrozen(Physics):
    """Takes the readout's Jacobian at a detached state, which is harmless only for a linear readout."""

    def read_rate(self, read: Function, z: Tensor, rate: Tensor) -> Tensor:
        return derivative(read, z.detach(), rate)


@fault("first-point-as-initial-time")
class FirstPoint(Physics):
    """Imposes the initial condition at the first collocation point."""

    def start_time(self, initial_time: Tensor, times: Tensor) -> Tensor:
        return times[:1]


@fault("readout-taken-as-linear", strict=True)
class ReadoutAsLinear(Physics):
    """Gets the output's rate by applying the readout to dz/dt, as if it were linear with no bias."""

    def read_rate(self, read: Function, z: Tensor, rate: Tensor) -> Tensor:
        return read(rate)


@fault("mean-over-components")
class MeanOverComponents(Physics):
    """Averages the residual over components too."""

    def mean_square(self, rows: Tensor) -> Tensor:
        return rows.square().mean()


@fault("target-broadcast")
class TargetBroadcast(Physics):
    """Lets a flat target broadcast against a column."""

    def mismatch(self, rate: Tensor, target: Tensor) -> Tensor:
        return rate - target


@fault("row-mixing-misread")
class RowMixing(Physics):
    """Builds per-point Jacobians from the diagonal blocks alone, whatever the transition does."""

    def jacobian(self, f: Function, z: Tensor) -> Tensor:
        try:
            return super().jacobian(f, z)
        except InputError:
            return torch.einsum("mimj->mij", torch.autograd.functional.jacobian(f, z, create_graph=True))


@fault("forward-failure-unreported")
class ForwardFailure(Physics):
    """Builds the loss on a root that did not converge."""

    def require(self, converged: Tensor) -> None:
        pass


@fault("penalty-without-gradient")
class PenaltyDetached(Physics):
    """Computes the Jacobian term without a graph."""

    def penalty(self, jacobian: Tensor, probes: Tensor) -> Tensor:
        return super().penalty(jacobian.detach(), probes)


@fault("uniform-probes")
class UniformProbes(Physics):
    """Draws its probes with `rand`, not `randn`, so the Jacobian term is biased."""

    def draw_probes(self, z: Tensor) -> Tensor:
        return torch.rand_like(z)[None]


class AbsoluteAdjoint(Plain):
    def adjoint_test(self, residual: Tensor, u: Tensor, tol: float) -> Tensor:
        return self.is_small(residual, u, tol) | (residual.norm(dim=1) <= tol)


@fault("small-loss-loses-adjoint")
class SmallLoss(Physics):
    """Also stops the adjoint solve at an absolute residual."""

    solver = AbsoluteAdjoint()


@fault("jfb-detaches-root", modes=JFB)
class JfbDetaches(Physics):
    """Under JFB, forgets the one application of f that carries the gradient."""

    def one_step(self, transition: Function, params: Any, z: Tensor, times: Tensor) -> Tensor:
        return z.detach()


@fault(
    "approximate-loss-gradient-is-zero",
    modes={"physics_loss": {"cheap": Mode(JFB["physics_loss"]["jfb"], backward="neumann")}},
)
class NoPathThroughRoot(JfbDetaches):
    """Declares a truncated series, and sends no gradient through the root."""


@fault("matrix-free-in-name", modes={"physics_loss": {"matrix-free": Mode(traits=[MATRIX_FREE])}})
class MatrixFreeInName(Physics):
    """Accepts a matrix-free mode but builds the Jacobian all the same."""
