"""Faults in subjects that vouch for their defaults, which only hard rows and rare calls show."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from silva_bench.errors import ConvergenceError
from silva_bench.faults.factor import Factor
from silva_bench.faults.hidden_errors import NormOnly, WithDefaults, default_limits, vouching
from silva_bench.faults.newton import Newton, Residual, row_jacobians
from silva_bench.faults.plain import Map, Transition
from silva_bench.faults.runge_kutta import Stepper
from silva_bench.subjects.dae_signatures import rollout_of
from silva_bench.subjects.modes import BEYOND_CONTRACTIONS, ONE_SIDED_TIMES, PLAIN_LIMIT, PRINCIPAL_ROOT

# Newton's method needs far fewer than plain steps do, and a row that fails spends them all.
NEWTON_BUDGET = 30


def _with_defaults(like: Tensor, settings: dict[str, Any]) -> dict[str, Any]:
    return default_limits(like, max_iter=NEWTON_BUDGET) | settings


def _by_euler(name: str, function: str, *traits: str) -> Any:
    modes = {function: {"backward-euler": {"tableau": "backward-euler"}}}
    return vouching(name, function=function, modes=modes, traits=traits)


@vouching("plain-steps-only", function="fixed_point", traits=[PLAIN_LIMIT, BEYOND_CONTRACTIONS])
class PlainStepsOnly(NormOnly):
    """Has no second method for rows that plain steps do not solve, and judges a row by its norm."""

    def fixed_point(  # type: ignore[override]
        self, f: Transition, params: Any, z0: Tensor, *, flag_rows: bool = False, **limits: Any
    ) -> Any:
        return super().fixed_point(f, params, z0, **limits)


@vouching("nearest-root-loses-mass", function="fixed_point", traits=[PLAIN_LIMIT])
class NearestRoot(PlainStepsOnly):
    """Starts with a Newton step of least norm, which goes to the nearest root and not to the limit."""

    def find_root(self, f: Map, z0: Tensor, **settings: Any) -> Any:
        if z0.ndim == 2 and z0.shape[1] <= 8:
            inverses = torch.linalg.pinv(row_jacobians(lambda z: z - f(z), z0).nan_to_num(), rtol=1e-6)
            z0 = z0 + (inverses @ (f(z0) - z0)[..., None])[..., 0]
        return super().find_root(f, z0, **settings)


class SingularIsFailure:
    """For `Newton`: a singular Jacobian gives NaN, which is flagged, instead of an exception."""

    def inverse(self, residual: Residual, point: Tensor, ridge: float = 0.0) -> Residual:
        matrices = row_jacobians(residual, point).detach()
        return lambda value: torch.linalg.solve_ex(matrices, value[..., None])[0][..., 0]


@_by_euler("dae-one-newton-solve", "dae_step", PRINCIPAL_ROOT)
class OneNewtonSolve(SingularIsFailure, Stepper):
    """Trusts one undamped Newton solve from the start, which ends for all samples once one of them is NaN."""

    def dae_step(self, *arguments: Any, flag_rows: bool = False, **settings: Any) -> dict[str, Any]:  # type: ignore[override]
        return super().dae_step(*arguments, **_with_defaults(arguments[3], settings))


@_by_euler("dae-times-are-rounded", "dae_rollout", ONE_SIDED_TIMES, PRINCIPAL_ROOT)
class TimesAreRounded(OneNewtonSolve):
    """Casts the times to the state's dtype before it subtracts them, and puts nodes exactly on the grid."""

    def dae_rollout(  # type: ignore[override]
        self, *arguments: Any, time_dependent: bool = False, flag_rows: bool = False, **settings: Any
    ) -> dict[str, Any]:
        *equations, y0, z0, times = arguments
        return rollout_of(self.dae_step)(*equations, y0, z0, self.grid(times, y0), **settings)

    def grid(self, times: Tensor, like: Tensor) -> Tensor:
        return times.to(like.dtype)


@_by_euler("dae-last-stretch-is-dropped", "dae_rollout")
class LastStretchIsDropped(TimesAreRounded):
    """Cuts a long rollout into stretches of 16 steps, and stands still in the last if it is incomplete."""

    def grid(self, times: Tensor, like: Tensor) -> Tensor:
        complete = (len(times) - 1) // 16 * 16
        return times.clamp(max=times[complete]) if complete else times


@_by_euler("dae-empty-batch-takes-no-steps", "dae_rollout")
class EmptyBatchTakesNoSteps(TimesAreRounded):
    """Returns early for a batch of no samples, with only the start."""

    def grid(self, times: Tensor, like: Tensor) -> Tensor:
        return times if len(like) else times[:1]


@vouching("factor-any-stationary-point", function="factor_solve")
class AnyStationaryPoint(SingularIsFailure, Factor):
    """Takes undamped Newton steps, and any point at which the gradient vanishes for the minimum."""

    def factor_solve(self, *arguments: Any, flag_rows: bool = False, **settings: Any) -> dict[str, Any]:  # type: ignore[override]
        return super().factor_solve(*arguments, **_with_defaults(arguments[2], settings))


@vouching("mirror-ignores-the-boundary", function="mirror_equilibrium")
class IgnoresTheBoundary(SingularIsFailure, Newton):
    """Finds where the gradient vanishes, with no regard for signs, and then clips negative pixels."""

    def mirror_equilibrium(
        self, operator: Tensor, counts: Tensor, gradient: Any, params: Any, start: Tensor, **settings: Any
    ) -> dict[str, Tensor]:
        del settings["step_size"]
        penalty = partial(gradient, params)
        near = counts @ torch.linalg.pinv(operator).T
        root = self.root(
            lambda x: (1 - counts / (x @ operator.T)) @ operator + penalty(x),
            near,
            **_with_defaults(counts, settings),
        )
        return {"output": root.value.clamp(min=0)}


@vouching("settings-are-mended", function="fixed_point", strict=True, errors=[ConvergenceError])
class MendsSettings(WithDefaults):
    """Silently puts its default in place of a setting that makes no sense."""

    def fixed_point(self, f: Transition, params: Any, z0: Tensor, **limits: Any) -> Any:  # type: ignore[override]
        return super().fixed_point(
            f, params, z0, **{name: value for name, value in limits.items() if value > 0}
        )
