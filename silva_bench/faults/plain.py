"""A plain, correct fixed-point layer on torch, in parts that a fault can replace one at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from silva_bench.errors import ConvergenceError, require_choice

Map = Callable[[Tensor], Tensor]
Transition = Callable[[tuple[Tensor, ...], Tensor], Tensor]


def rows(z: Tensor) -> Tensor:
    return z.reshape(len(z) if z.ndim > 1 else 1, -1)


def size(z: Tensor) -> Tensor:
    return rows(z).norm(dim=1)


class Plain:
    """Anderson acceleration for the root and for its adjoint."""

    def fixed_point(
        self,
        f: Transition,
        params: tuple[Tensor, ...],
        z0: Tensor,
        *,
        tol: float,
        max_iter: int,
        solver: str = "anderson",
        damping: float = 1.0,
        history: int = 7,
        monitor: Callable[[Any], None] | None = None,
        **policy: Any,
    ) -> tuple[Tensor, Tensor, dict[str, Any]]:
        settings = self.settings(
            solver, monitor, tol=tol, max_iter=max_iter, damping=damping, history=history
        )
        with torch.no_grad():
            z, converged, report = self.find_root(partial(f, params), z0, **settings)
        return self.attach(f, params, z0, z, settings | policy), converged, report

    def settings(self, solver: str, monitor: Any, **settings: Any) -> dict[str, Any]:
        require_choice("solver", solver, ["anderson"])
        return settings

    def find_root(self, f: Map, z0: Tensor, **settings: Any) -> tuple[Tensor, Tensor, dict[str, Any]]:
        return self.iterate(f, z0, self.is_converged, **settings)

    def iterate(
        self,
        f: Map,
        z: Tensor,
        test: Callable[..., Tensor],
        *,
        tol: float,
        max_iter: int,
        damping: float,
        history: int,
    ) -> tuple[Tensor, Tensor, dict[str, Any]]:
        past: list[tuple[Tensor, Tensor]] = []
        for iteration in range(max_iter + 1):
            residual = f(z) - z
            converged = test(residual, z, tol)
            if converged.all() or iteration == max_iter or not residual.isfinite().all():
                break
            past = [*past[-history:], (rows(z), rows(residual))]
            z = torch.where(converged[:, None], rows(z), self.step(past, damping)).reshape(z.shape)
        return z, converged, {"residual": size(residual), "iterations": iteration}

    def is_converged(self, residual: Tensor, z: Tensor, tol: float) -> Tensor:
        return Plain.is_small(residual, z, tol)

    @staticmethod
    def is_small(residual: Tensor, z: Tensor, tol: float) -> Tensor:
        # Far enough out, any residual is small beside z.
        return (size(residual) <= tol * size(z)) & (size(z) < 1e100)

    def step(self, past: list[tuple[Tensor, Tensor]], damping: float) -> Tensor:
        states, residuals = (torch.stack(each, dim=2) for each in zip(*past, strict=True))
        damped = states + damping * residuals
        if len(past) == 1 or damping < 1:
            return damped[..., -1]
        weights = self.weights(residuals.diff(), residuals[..., -1:])
        return damped[..., -1] - (damped.diff() @ weights)[..., 0]

    def weights(self, changes: Tensor, residual: Tensor) -> Tensor:
        """Least squares with unit columns, dropping those that are nearly dependent or only rounding."""
        norms = changes.norm(dim=1, keepdim=True)
        norms = torch.where(norms > 1e-6 * residual.norm(dim=1, keepdim=True), norms, torch.inf)
        cut = torch.finfo(residual.dtype).eps ** 0.5
        return torch.linalg.pinv(changes / norms, rtol=cut) @ residual / norms.mT

    def attach(
        self, f: Transition, params: tuple[Tensor, ...], z0: Tensor, z: Tensor, settings: dict[str, Any]
    ) -> Tensor:
        """The root, with the gradient that flows back through one application of f."""
        return Root.apply(partial(self.gradients, f, settings), z, *params)

    def gradients(
        self,
        f: Transition,
        settings: dict[str, Any],
        params: tuple[Tensor, ...],
        z: Tensor,
        cotangent: Tensor,
    ) -> Any:
        z, *leaves = (each.detach().requires_grad_() for each in (z, *params))
        with torch.enable_grad():
            output = f(tuple(leaves), z)
        adjoint = self.adjoint(output, z, cotangent, settings)
        return torch.autograd.grad(output, leaves, adjoint, materialize_grads=True)

    def transposed(self, output: Tensor, z: Tensor) -> Map:
        return lambda u: torch.autograd.grad(output, z, u, retain_graph=True)[0]

    def adjoint(self, output: Tensor, z: Tensor, cotangent: Tensor, settings: dict[str, Any]) -> Tensor:
        transposed = self.transposed(output, z)
        u, converged, _ = self.iterate(
            lambda u: transposed(u) + cotangent, cotangent, self.adjoint_test, **settings
        )
        return u if converged.all() else self.adjoint_failed(u)

    def adjoint_test(self, residual: Tensor, u: Tensor, tol: float) -> Tensor:
        return Plain.is_small(residual, u, tol)

    def adjoint_failed(self, u: Tensor) -> Tensor:
        raise ConvergenceError("the adjoint solve did not converge")


class Root(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gradients: Callable[..., Any], z: Tensor, *params: Tensor) -> Tensor:
        ctx.gradients = gradients
        ctx.save_for_backward(z, *params)
        return z.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, cotangent: Tensor) -> Any:
        z, *params = ctx.saved_tensors
        return None, None, *ctx.gradients(tuple(params), z, cotangent)
