"""Implicit derivatives on torch, at every order and for tensors that a function merely captures."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch

from silva_bench.backends.base import AdjointSolve, Array, Map
from silva_bench.backends.torch_batched import for_each_cotangent
from silva_bench.backends.torch_captures import Captures, cut_history, matching
from silva_bench.backends.torch_graphs import Saved
from silva_bench.backends.torch_products import pull_back, twice_differentiable, vjp
from silva_bench.backends.torch_settings import uncompiled, without_autocast

T = TypeVar("T")


def detached(compute: Callable[[], T]) -> T:
    with torch.no_grad(), np.errstate(all="ignore"):
        return without_autocast(compute)


@dataclass(frozen=True)
class _Equation:
    """A function, the solver of its linear systems, and what one evaluation at the solution showed."""

    function: Map
    solve: AdjointSolve
    outside: Sequence[Array]
    leaves: Sequence[Array | None]
    """For each outside tensor that requires a gradient, the leaf that stood in for it, if any did."""
    escapes: bool
    """Whether the evaluation also reached the outside directly."""
    half: torch.dtype | None
    saved: Saved

    def adjoint(self, point: Array, value: Array, cotangent: Array) -> Array:
        def product(vector: Array) -> Array:
            return pull_back([value], [point], [vector])[0]

        def scaled_product(vector: Array) -> Array:
            # float16 holds neither a scaled loss's cotangent nor a solver's small corrections.
            scale = 2.0 ** (vector.abs().amax(-1, keepdim=True).frexp().exponent - 1).to(vector.dtype)
            return product(vector / scale) * scale

        def solve(rhs: Array) -> Array:
            return self.solve(scaled_product if self.half == torch.float16 else product, rhs, True)

        if math.isfinite(cotangent.sum()):
            return solve(cotangent)
        # An overflow in the loss is not a failed solve: a GradScaler waits for it in the gradients.
        finite = cotangent.isfinite().all(-1, keepdim=True)
        return torch.where(finite, solve(torch.where(finite, cotangent, 0)), torch.nan)

    def gradients(self, value: Array, adjoint: Array) -> list[Array]:
        leaves = [leaf for leaf in self.leaves if leaf is not None]
        found = iter(pull_back([value], leaves, [adjoint]) if leaves else ())
        return [None if leaf is None else next(found) for leaf in self.leaves]

    def differentiable_gradients(
        self, solution: Array, value: Array, cotangent: Array, adjoint: Array
    ) -> list[Array]:
        """The recorded `value` holds the solution constant, so these come from a new evaluation."""
        # Stand-ins keep its derivatives partial.
        argument = solution.view_as(solution)
        stand_ins = [tensor.view_as(tensor) if tensor.requires_grad else tensor for tensor in self.outside]
        captured = [tensor for tensor in stand_ins if tensor.requires_grad]
        escaped = []

        def evaluate() -> Array:
            with Captures(argument, matching(self.outside, stand_ins)) as mode:
                again = self.function(argument)
            escaped.append(mode.escapes(again, [argument, *captured]))
            return again

        def as_recorded(z: Array) -> Array:
            with Captures(z, matching(self.outside, self.outside)):
                return self.function(z)

        again, custom = twice_differentiable(evaluate)
        if any(escaped) or self._differs(again.detach(), value.detach(), solution.detach()):
            raise NotImplementedError(
                "higher derivatives need to evaluate the function again with its captured tensors visible, "
                "but it has changed since the solve, is random, or passes them straight to TorchScript or "
                "a custom autograd.Function"
            )
        adjoint = implicit(
            lambda u: cotangent + vjp(as_recorded, solution)[1](u),
            adjoint,
            lambda product, rhs, transposed: self.solve(product, rhs, not transposed),
        )
        return pull_back([again], captured, [adjoint], custom) if captured else []

    def _differs(self, again: Array, value: Array, solution: Array) -> bool:
        """By rows and beyond rounding, since another kernel, or the same on a GPU, sums in another order."""
        size = torch.maximum(value.abs(), solution.abs()).amax(-1, keepdim=True)
        return bool(((again - value).abs() > torch.finfo(self.half or value.dtype).eps ** 0.5 * size).any())


class _Implicit(torch.autograd.Function):
    """Returns the solution, and sends the adjoint into the one recorded evaluation of the function."""

    @staticmethod
    def forward(ctx: Any, equation: _Equation, point: Array, value: Array, *captured: Array) -> Array:
        solution = point.detach()
        ctx.equation = equation
        # The caller's hooks get what the evaluation saved here, where it is unpacked only once.
        ctx.save_for_backward(solution, point, value, *equation.saved.tensors)
        equation.saved.tensors = []
        return solution

    @staticmethod
    def backward(ctx: Any, cotangent: Array) -> tuple[Array, ...]:
        equation = ctx.equation
        solution, point, value, *equation.saved.tensors = ctx.saved_tensors

        def gradients(cotangent: Array) -> list[Array]:
            adjoint = detached(lambda: equation.adjoint(point, value, cotangent))
            if torch.is_grad_enabled():
                return [None, *equation.differentiable_gradients(solution, value, cotangent, adjoint)]
            return [adjoint if equation.escapes else None, *equation.gradients(value, adjoint)]

        return None, None, *without_autocast(for_each_cotangent, gradients, cotangent)


def implicit(
    function: Map,
    solution: Array,
    solve: AdjointSolve,
    *,
    fixed_point: bool = True,
    inspect: Callable[[Array], None] | None = None,
) -> Array:
    if not torch.is_grad_enabled():
        return solution
    point, saved = solution.detach().requires_grad_(), Saved()
    with uncompiled(), saved.collecting(), Captures(point, cut_history) as mode:
        value = function(point)
    if inspect is not None:
        detached(lambda: inspect(value.detach()))
    captured = [tensor for tensor in mode.outside if tensor.requires_grad]
    leaves = [
        None if mode.stand_ins[id(tensor)] is tensor else mode.stand_ins[id(tensor)] for tensor in captured
    ]
    escapes = mode.escapes(value, [leaf for leaf in leaves if leaf is not None], hidden=True)
    if not escapes and all(leaf is None for leaf in leaves):
        return solution
    equation = _Equation(function, solve, mode.outside, leaves, escapes, mode.half, saved)
    # A copy, which the caller may change in place.
    return _Implicit.apply(equation, point, value, *captured).clone()


def linear_solve(
    operator: Map, rhs: Array, solve: Callable[[Array], tuple[Array, T]], adjoint: AdjointSolve
) -> tuple[Array, T]:
    x, report = detached(lambda: solve(rhs))
    return implicit(lambda x: rhs - operator(x), x, adjoint, fixed_point=False), report
