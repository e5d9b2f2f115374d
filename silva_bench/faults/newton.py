"""A plain, correct, differentiable Newton solve on torch, in parts that a fault can replace."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

Residual = Callable[[Tensor], Tensor]


class Root(NamedTuple):
    value: Tensor
    converged: Tensor
    residual: Tensor
    iterations: int


def identity(like: Tensor) -> Tensor:
    """The identity matrix for the last axis of `like`, with its dtype and device."""
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def row_jacobians(function: Residual, point: Tensor) -> Tensor:
    """One matrix per row, for a function that keeps rows apart."""
    jacobian = torch.func.jacrev(lambda point: function(point).sum(0))(point)
    return jacobian.transpose(0, 1)


class Newton:
    """Each row of the unknown is a system of its own."""

    # A correction with a frozen Jacobian makes one more order of derivatives exact.
    corrections = 2

    def root(
        self,
        residual: Residual,
        start: Tensor,
        *,
        tol: float,
        max_iter: int,
        damping: float = 1.0,
        ridge: float = 0.0,
    ) -> Root:
        point, iteration = start.detach(), 0
        with torch.no_grad():
            while True:
                value = residual(point)
                converged = self.is_converged(value, point, tol)
                if converged.all() or iteration == max_iter or not value.isfinite().all():
                    break
                moved = point - damping * self.inverse(residual, point, ridge)(value)
                point, iteration = torch.where(converged[:, None], point, moved), iteration + 1
        if not converged.all():
            # Still with a graph, so that a caller who differentiates first comes to read the flag.
            return Root(point + 0 * residual(point), converged, value.norm(dim=1), iteration)
        return Root(
            self.attach(residual, point, iteration, damping, ridge), converged, value.norm(dim=1), iteration
        )

    def is_converged(self, value: Tensor, point: Tensor, tol: float) -> Tensor:
        return value.norm(dim=1) <= tol * point.norm(dim=1)

    def inverse(self, residual: Residual, point: Tensor, ridge: float = 0.0) -> Residual:
        matrices = row_jacobians(residual, point).detach()
        matrices = matrices + ridge * identity(point)
        return lambda value: torch.linalg.solve(matrices, value[..., None])[..., 0]

    def attach(
        self, residual: Residual, point: Tensor, iterations: int, damping: float, ridge: float
    ) -> Tensor:
        return self.correct(residual, point, self.inverse(residual, point))

    def correct(self, residual: Residual, point: Tensor, inverse: Any) -> Tensor:
        """Newton steps of length zero, which carry the implicit derivatives."""
        for _ in range(self.corrections):
            value = residual(point)
            point = point - inverse(value - value.detach())
        return point
