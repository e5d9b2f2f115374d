"""Faults in implicit Runge-Kutta steps and rollouts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from silva_bench.faults import control, plant, plant_class
from silva_bench.faults.newton import Residual, Root, identity, row_jacobians
from silva_bench.faults.runge_kutta import KrylovStepper, Stepper
from silva_bench.subjects.dae_signatures import INDEX_REFUSAL
from silva_bench.subjects.modes import MATRIX_FREE

STEP: dict[str, Any] = {"relative": True, "modes": {"dae_step": {"gauss-2": {"tableau": "gauss-2"}}}}
ROLLOUT: dict[str, Any] = {
    "relative": True,
    "modes": {"dae_rollout": {"radau-iia-3": {"tableau": "radau-iia-3"}}},
}
KRYLOV: dict[str, Any] = {
    "relative": True,
    "lacks": [INDEX_REFUSAL],
    "traits": [MATRIX_FREE],
    "modes": {"dae_step": {"gmres": {"tableau": "gauss-2", "linear_solver": "gmres"}}},
}
in_step: Callable[..., Any] = partial(plant_class, function="dae_step", **STEP)
in_rollout: Callable[..., Any] = partial(plant_class, function="dae_rollout", **ROLLOUT)

control("plain-dae-step", dae_step=Stepper().dae_step, strict=True, **STEP)
control("plain-dae-rollout", dae_rollout=Stepper().dae_rollout, strict=True, **ROLLOUT)


@in_step("dae-tableau-transposed", strict=True)
class TransposedTableau(Stepper):
    """The stage equations use the transpose of A."""

    def coefficients(self, tableau: str, like: Tensor) -> list[Tensor]:
        a, b, c = super().coefficients(tableau, like)
        return [a.T, b, c]


@in_step("dae-nodes-ignored")
class NodesIgnored(Stepper):
    """Every stage is evaluated at the start of the step."""

    def stage_times(self, time: Tensor, step_size: Tensor, c: Tensor) -> Tensor:
        return time + 0 * c


@in_step("dae-endpoint-skipped")
class EndpointSkipped(Stepper):
    """The last stage's algebraic state is returned, which is right only for stiffly accurate methods."""

    def endpoint(self, solve: Callable[..., Root], constraint: Residual, last_stage: Tensor) -> Root:
        return Root(last_stage, last_stage.new_ones((), dtype=torch.bool), last_stage.new_zeros(()), 0)


@in_step("dae-algebraic-detached")
class AlgebraicDetached(Stepper):
    """The endpoint constraint is solved without a gradient."""

    def report(self, stages: Root, end: Root) -> dict[str, Any]:
        return super().report(stages, end._replace(value=end.value.detach()))


@in_step("dae-stage-failure-dropped")
class StageFailureDropped(Stepper):
    """Only the endpoint solve decides whether the step converged."""

    def report(self, stages: Root, end: Root) -> dict[str, Any]:
        return super().report(stages, end) | {"converged": end.converged}


@in_step("dae-endpoint-failure-dropped")
class EndpointFailureDropped(Stepper):
    """Only the stage solve decides whether the step converged."""

    def report(self, stages: Root, end: Root) -> dict[str, Any]:
        return super().report(stages, end) | {"converged": stages.converged}


@in_step("dae-budget-is-success")
class BudgetIsSuccess(Stepper):
    """Any finite result counts as converged."""

    def root(self, residual: Residual, start: Tensor, **settings: Any) -> Root:
        root = super().root(residual, start, **settings)
        return root._replace(converged=root.residual.isfinite())


@in_step("dae-residual-of-endpoint")
class ResidualOfEndpoint(Stepper):
    """The endpoint constraint's residual is reported as the stages'."""

    def report(self, stages: Root, end: Root) -> dict[str, Any]:
        return super().report(stages, end) | {"residual": end.residual}


@in_step("dae-stages-reversed")
class StagesReversed(Stepper):
    """The step is right, but its stages are returned last first."""

    def coefficients(self, tableau: str, like: Tensor) -> list[Tensor]:
        a, b, c = super().coefficients(tableau, like)
        return [a.flip(0, 1), b.flip(0), c.flip(0)]


@in_step("dae-no-gradient-at-rest")
class NoGradientAtRest(Stepper):
    """A solve that starts at its root returns early, before the gradient is attached."""

    def attach(
        self, residual: Residual, point: Tensor, iterations: int, damping: float, ridge: float
    ) -> Tensor:
        return super().attach(residual, point, iterations, damping, ridge) if iterations else point


@in_step("dae-ridge-in-gradient")
class RidgeInGradient(Stepper):
    """The gradient reuses Newton's matrix, ridge included."""

    corrections = 1

    def attach(
        self, residual: Residual, point: Tensor, iterations: int, damping: float, ridge: float
    ) -> Tensor:
        return self.correct(residual, point, self.inverse(residual, point, ridge))


@in_step("dae-damping-in-gradient")
class DampingInGradient(Stepper):
    """The gradient comes from one more Newton step, damping included."""

    def attach(
        self, residual: Residual, point: Tensor, iterations: int, damping: float, ridge: float
    ) -> Tensor:
        return point + damping * (super().attach(residual, point, iterations, damping, ridge) - point)


@in_step("dae-frozen-jacobian")
class FrozenJacobian(Stepper):
    """One correction with a frozen Jacobian: first derivatives are right and second ones are not."""

    corrections = 1


@in_step("dae-absolute-tolerance")
class AbsoluteTolerance(Stepper):
    """A tolerance that is promised to be relative turns absolute for small states."""

    def is_converged(self, value: Tensor, point: Tensor, tol: float) -> Tensor:
        return value.norm(dim=1) <= tol * (1 + point.norm(dim=1))


@in_step("dae-batch-norm")
class BatchNorm(Stepper):
    """Newton stops on one norm over the whole batch."""

    def is_converged(self, value: Tensor, point: Tensor, tol: float) -> Tensor:
        return (value.norm() <= tol * point.norm()).expand(len(point))


@in_step("dae-pseudo-inverse")
class PseudoInverse(Stepper):
    """A pseudo-inverse hides a singular constraint."""

    def inverse(self, residual: Residual, point: Tensor, ridge: float = 0.0) -> Residual:
        matrices = row_jacobians(residual, point).detach()
        inverses = torch.linalg.pinv(matrices + ridge * identity(point))
        return lambda value: (inverses @ value[..., None])[..., 0]


@in_step("dae-wide-transpose")
class WideTranspose(Stepper):
    """A separate gradient path for large systems leaves out the transpose."""

    def attach(
        self, residual: Residual, point: Tensor, iterations: int, damping: float, ridge: float
    ) -> Tensor:
        if point.shape[1] <= 32:
            return super().attach(residual, point, iterations, damping, ridge)
        matrices = row_jacobians(residual, point).detach().mT
        return self.correct(
            residual, point, lambda value: torch.linalg.solve(matrices, value[..., None])[..., 0]
        )


@in_step("dae-start-trusted")
class StartTrusted(Stepper):
    """The constraint is held at its starting value rather than at zero, as if it had been differentiated."""

    def dae_step(self, dynamics: Any, constraint: Any, params: Any, *state: Tensor, **options: Any) -> Any:
        y, z, time, _ = state
        drift = constraint(params, time, y[0], z[0]).detach()
        return super().dae_step(
            dynamics, lambda *point: constraint(*point) - drift, params, *state, **options
        )


@in_rollout("dae-float32-tableau")
class Float32Tableau(Stepper):
    """The tableau is stored in the default dtype, which leaves an error floor near 1e-8."""

    def coefficients(self, tableau: str, like: Tensor) -> list[Tensor]:
        return [part.to(like) for part in super().coefficients(tableau, like.float())]


@in_rollout("dae-even-steps-assumed")
class EvenSteps(Stepper):
    """The rollout spreads its steps evenly between the first and the last time."""

    def dae_rollout(self, *arguments: Any, time_dependent: bool = False, **options: Any) -> dict[str, Any]:
        *others, times = arguments
        even = times[0] + (times[-1] - times[0]) * torch.linspace(
            0, 1, len(times), dtype=times.dtype, device=times.device
        )
        return super().dae_rollout(*others, even, **options)


@in_rollout("dae-clock-lags")
class ClockLags(Stepper):
    """An index is off by one, so each step sees the previous step's time."""

    def dae_step(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        *others, time, step_size = arguments
        lagged = [*others, time - step_size, step_size]
        return super().dae_step(*lagged, **options)


@in_rollout("dae-rollout-drops-status")
class RolloutDropsStatus(Stepper):
    """The rollout keeps each step's state and discards its status."""

    def dae_rollout(self, *arguments: Any, time_dependent: bool = False, **options: Any) -> dict[str, Any]:
        return super().dae_rollout(*arguments, **options) | {"converged": True}


@in_rollout("dae-rollout-first-order-only")
class FirstOrderOnly(Stepper):
    """Inside the rollout each root loses its own dependence when it is differentiated a second time."""

    corrections = 1


def _krylov(name: str) -> Callable[[type], type]:
    def register(stepper: type) -> type:
        plant(name, stepper.__doc__ or "", dae_step=stepper().krylov_step, **KRYLOV)
        return stepper

    return register


control("plain-dae-krylov", dae_step=KrylovStepper().krylov_step, **KRYLOV)


@_krylov("dae-krylov-adjoint-untransposed")
class KrylovUntransposed(KrylovStepper):
    """The matrix-free adjoint solve uses the forward product."""

    def products(self, forward: Residual, backward: Residual) -> tuple[Residual, Residual]:
        return forward, forward


@_krylov("dae-hidden-dense-jacobian")
class HiddenDense(KrylovStepper):
    """The GMRES option is accepted, and the Jacobian is formed all the same."""

    def inverse(self, residual: Residual, point: Tensor, ridge: float = 0.0) -> Residual:
        return Stepper.inverse(self, residual, point, ridge)
