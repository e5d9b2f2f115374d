"""A model beside its exact twin, which gives its true gradient error without `check_gradient`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import numpy as np
import torch

Build = Callable[[bool], tuple[Callable[[Any], Any], Any]]


@dataclass(frozen=True)
class Variant:
    """`build(exact)` returns `(loss, params)`, with the same weights, data and masks either way.

    The exact twin is in float64 and has no fault. Plain autodiff goes through a long plain iteration.
    """

    name: str
    framework: str
    build: Build
    cause: str | None = None
    """None if the gradient is right."""
    package: str | None = None
    """The installed package whose solver or model is used unedited."""
    rtol: float = 1e-2
    """The default tolerance for this model's precision and solve."""
    has_transition: bool = True
    x64: bool = False

    def prepared(self, exact: bool = False) -> tuple[Callable[[Any], Any], Any]:
        torch.manual_seed(0)
        return self.build(exact)

    def training_step(self, exact: bool = False) -> Callable[[], list[Any]]:
        loss, params = self.prepared(exact)
        if self.framework == "jax":
            gradient = eqx.filter_jit(eqx.filter_grad(loss))
            return lambda: jax.block_until_ready(jax.tree.leaves(gradient(params)))

        def step() -> list[Any]:
            params.zero_grad()
            loss(params).backward()
            return [torch.zeros_like(p) if p.grad is None else p.grad for p in params.parameters()]

        return step

    def true_error(self) -> float:
        gradients = []
        for exact in (False, True):
            with jax.enable_x64(exact or self.x64):
                gradients.append(
                    np.concatenate([np.ravel(np.asarray(g)) for g in self.training_step(exact)()])
                )
        claimed, true = gradients
        return float(np.linalg.norm(claimed - true) / np.linalg.norm(true))

    def shortfalls(self, result: Any, true_error: float) -> list[str]:
        """Which of a `check_gradient` result's claims are wrong, and whether the variant is mislabelled."""
        sized = true_error / 2 <= result.error <= 2 * true_error
        checks = {
            "label": (true_error > self.rtol) == bool(self.cause),
            "verdict": result.verdict == ("fail" if self.cause else "pass"),
            "cause": result.cause == self.cause,
            "error": sized or max(true_error, result.error) < self.rtol / 10,
        }
        return [name for name, holds in checks.items() if not holds]
