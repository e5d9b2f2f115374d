"""Faults that show only inside the framework's own machinery."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from silva_bench.faults import plant_class
from silva_bench.faults.plain import Map, Plain, Transition

fault = partial(plant_class, function="fixed_point", relative=True)


class _KeepsItsOutput(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gradients: Any, z: Tensor, *params: Tensor) -> Tensor:
        output = z.clone()
        ctx.gradients = partial(gradients, params, output.data)
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, cotangent: Tensor) -> Any:
        return None, None, *ctx.gradients(cotangent)


@fault("root-shared-with-the-result")
class SharedRoot(Plain):
    """Keeps the memory of its result for the backward pass, so an in-place activation moves the root."""

    def attach(self, f: Transition, params: Any, z0: Tensor, z: Tensor, settings: dict[str, Any]) -> Tensor:
        return _KeepsItsOutput.apply(partial(self.gradients, f, settings), z, *params)


@fault("one-step-under-torch-func")
class OneStepUnderTransforms(Plain):
    """Under `torch.func`, where its custom function cannot run, differentiates one step from the root."""

    def attach(self, f: Transition, params: Any, z0: Tensor, z: Tensor, settings: dict[str, Any]) -> Tensor:
        transformed = torch._C._are_functorch_transforms_active()
        return f(params, z.detach()) if transformed else super().attach(f, params, z0, z, settings)


@fault("fixed-steps-when-compiled")
class FixedStepsWhenCompiled(Plain):
    """Takes five steps while it is being compiled, to avoid a graph break."""

    def fixed_point(self, f: Transition, params: Any, z0: Tensor, *, tol: float, max_iter: int) -> Any:  # type: ignore[override]
        if not torch.compiler.is_compiling():
            return super().fixed_point(f, params, z0, tol=tol, max_iter=max_iter)
        for _ in range(5):
            z0 = f(params, z0)
        return z0, None


@fault("few-steps-under-autocast")
class FewStepsUnderAutocast(Plain):
    """Under autocast, takes any failure for rounding, and so stops after one step."""

    def find_root(self, f: Map, z0: Tensor, **settings: Any) -> Any:
        if not torch.is_autocast_enabled(z0.device.type):
            return super().find_root(f, z0, **settings)
        z, converged, report = super().find_root(f, z0, **settings | {"max_iter": 1})
        return z, torch.ones_like(converged), report


@fault("overflow-set-to-zero")
class OverflowHidden(Plain):
    """Replaces what is not finite in a cotangent by zero, so a loss scaler never sees its overflow."""

    def adjoint(self, output: Tensor, z: Tensor, cotangent: Tensor, settings: dict[str, Any]) -> Tensor:
        return super().adjoint(output, z, cotangent.nan_to_num(0, 0, 0), settings)


@fault("empty-batch-loses-its-width")
class EmptyBatch(Plain):
    """Returns `torch.empty(0)` for an empty batch, which the next layer cannot take."""

    def fixed_point(self, f: Transition, params: Any, z0: Tensor, *, tol: float, max_iter: int) -> Any:  # type: ignore[override]
        if not z0.numel():
            return z0.new_empty(0), None
        return super().fixed_point(f, params, z0, tol=tol, max_iter=max_iter)
