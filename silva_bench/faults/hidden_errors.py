"""Faults behind a small residual, in subjects that vouch for their own defaults."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from silva_bench.faults import plant_class
from silva_bench.faults.mirror import Mirror
from silva_bench.faults.physics import Physics
from silva_bench.faults.plain import Map, Plain, Transition, rows
from silva_bench.subjects.modes import IGNORES_ADJOINT_FAILURE, PLAIN_LIMIT

DEFAULT_TOL = {"float64": 1e-10, "float32": 1e-6}
BUDGET = 2000
vouching = partial(plant_class, relative=True, default_tol=DEFAULT_TOL)
fault = partial(vouching, function="fixed_point")


def default_limits(like: Tensor, tol: float | None = None, max_iter: int = BUDGET) -> dict[str, Any]:
    return {"tol": tol or DEFAULT_TOL[str(like.dtype).removeprefix("torch.")], "max_iter": max_iter}


class WithDefaults(Plain):
    def fixed_point(self, f: Transition, params: Any, z0: Tensor, **limits: Any) -> Any:  # type: ignore[override]
        return super().fixed_point(f, params, z0, **default_limits(z0, **limits))


@fault("norm-hides-small-entries")
class NormOnly(WithDefaults):
    """Takes plain steps until the residual's norm is small, which a huge entry decides."""

    def step(self, past: list[tuple[Tensor, Tensor]], damping: float) -> Tensor:
        return super().step(past[-1:], damping)


@fault("accelerated-onto-any-root", traits=[PLAIN_LIMIT])
class AnyRoot(WithDefaults):
    """Accelerates from the first step, onto a root that repels or after one that does not exist."""


@fault("finished-rows-are-dropped", traits=[PLAIN_LIMIT])
class DropsRows(WithDefaults):
    """Never looks at a row again once it has passed, although its neighbours may still move it."""

    def find_root(self, f: Map, z0: Tensor, **settings: Any) -> Any:
        done = torch.zeros(len(rows(z0)), dtype=torch.bool, device=z0.device)

        def once(residual: Tensor, z: Tensor, tol: float) -> Tensor:
            return done.logical_or_(self.is_small(residual, z, tol))

        return self.iterate(f, z0, once, **settings)


@fault("diverged-row-is-differentiated", traits=[IGNORES_ADJOINT_FAILURE])
class KeepsDivergedRows(NormOnly):
    """Takes the gradient at a row's last iterate, even if that is infinite."""

    def adjoint_failed(self, u: Tensor) -> Tensor:
        return u


@vouching("mirror-trusts-slow-steps", function="mirror_equilibrium")
class TrustsSlowSteps(Mirror):
    """Past a contrast of 1,000, where Newton may fail, trusts a fixed number of multiplicative steps."""

    def mirror_equilibrium(  # type: ignore[override]
        self, operator: Tensor, counts: Tensor, *arguments: Any, step_size: float, **limits: Any
    ) -> dict[str, Tensor]:
        if counts.max() < 1e3 * counts.min():
            return super().mirror_equilibrium(
                operator, counts, *arguments, step_size=step_size, **default_limits(counts, **limits)
            )
        x = self.approach(
            lambda x: x * (counts / (x @ operator.T) @ operator) / operator.sum(0), arguments[-1]
        )
        return {"output": x}


@vouching("times-move-together", function="physics_loss")
class TimesMoveTogether(Physics):
    """Differentiates all times at once, and only asks whether the states' rows are independent."""

    def physics_loss(self, *arguments: Any, **settings: Any) -> dict[str, Tensor]:
        limits = {name: settings.pop(name) for name in ("tol", "max_iter") if name in settings}
        settings |= default_limits(settings["z0"], **limits)
        return super().physics_loss(*arguments, **settings)
