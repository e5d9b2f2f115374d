"""Faults of solves that stop at any small residual."""

from typing import Any

from torch import Tensor

from silva_bench.faults import plant_class
from silva_bench.faults.factor import Factor
from silva_bench.faults.newton import Residual, Root
from silva_bench.faults.runge_kutta import Stepper
from silva_bench.subjects.modes import PRINCIPAL_ROOT


def _declared(name: str, function: str) -> Any:
    modes = {function: {"backward-euler": {"tableau": "backward-euler"}}}
    return plant_class(name, function, modes=modes, traits=[PRINCIPAL_ROOT], relative=True)


@_declared("dae-first-root", "dae_step")
class FirstRoot(Stepper):
    """It takes the first point with a small residual: the start itself, or a root on another branch."""


@_declared("dae-sticks-at-fold", "dae_rollout")
class SticksAtFold(Stepper):
    """The constraint's Jacobian is not watched, so a rollout comes to rest on a fold."""


@plant_class("factor-huge-input", "factor_solve", relative=True)
class HugeInput(Factor):
    """The residual is measured against the input, so a huge input passes where no root exists."""

    def confirmed(self, root: Root, residual: Residual, start: Tensor) -> Root:
        return root
