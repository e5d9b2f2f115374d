"""Watch the user's own adjoint solve on torch: its Jacobian products, and any test of convergence."""

from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from silva_bench.frameworks.models.torch_calls import sample
from silva_bench.frameworks.models.torch_float64 import map_nested, without_modes
from silva_bench.frameworks.models.torch_roots import ExactSolve, RootEvaluation

_COMPARES = {"lt", "le", "gt", "ge", "__lt__", "__le__", "__gt__", "__ge__", "__float__", "item", "numpy"}
"""What a test of convergence does to a residual."""


class AdjointWatch:
    """A product is a gradient that a nested backward pass brings to a root. `zero_products` zeroes each."""

    def __init__(self, zero_products: bool = False) -> None:
        self._zero_products = zero_products
        self.tests_convergence = False
        self._samples: dict[ExactSolve, dict[int, np.ndarray]] = defaultdict(dict)
        """By the backward pass that made the product."""
        self._is_solving = False
        """True from a product until the loss's own backward pass reaches a root again."""

    def products(self, solve: ExactSolve) -> list[np.ndarray]:
        """A sample of each, in order."""
        return list(self._samples[solve].values())

    def attach(self, evaluation: RootEvaluation) -> None:
        def watch(value: Any) -> None:
            if getattr(value, "requires_grad", False) and (held := evaluation.root_in(value)):
                zero = self._zero_products and value.is_leaf
                value.register_hook(partial(self._on_gradient, evaluation, held[0], zero))

        def intercept(func: Any, args: Any, kwargs: Any) -> Any:
            if self._is_solving and getattr(func, "__name__", "") in _COMPARES:
                self.tests_convergence |= args[0].is_floating_point()
            if torch.is_grad_enabled() and evaluation.reads_values(func):
                with without_modes():
                    map_nested(watch, (args, kwargs))
            return func(*args, **kwargs)

        evaluation.mode.intercept = intercept

    def _on_gradient(
        self, evaluation: RootEvaluation, solve: ExactSolve, zero: bool, gradient: Tensor | None
    ) -> Tensor | None:
        if gradient is None:
            return None
        if not evaluation.in_nested_backward():
            self._is_solving = False
            return None
        with without_modes():
            if gradient.any():
                # Earlier products belong to a later solve that reads this root, as that of dz/dt does.
                if not self._is_solving:
                    self._samples[solve].clear()
                self._is_solving = True
                self._samples[solve].setdefault(torch._C._current_graph_task_id(), sample(gradient).entries)
            return 0 * gradient if zero else None
