"""One evaluation of a torch loss in which each transition returns its exact root.

The user's solver then sees a constant map, and ends at once at the root. For the gradient, every tensor that
holds a root is connected to that root's implicit derivative, which bypasses the user's hooks and adjoint.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from silva_bench.frameworks.models.base import NoEquilibrium
from silva_bench.frameworks.models.roots import Map, find_root
from silva_bench.frameworks.models.torch_calls import FoundTransition
from silva_bench.frameworks.models.torch_float64 import Float64Mode, map_nested, without_modes

Step = Callable[[Sequence[Tensor]], Sequence[Tensor]]
"""A transition with its other inputs fixed, from the arrays of a state to those of the next."""
Report = Callable[[FoundTransition, Step, Sequence[Tensor], Sequence[Tensor]], None]
"""Told of each application of a transition: which, how to repeat it, its state and its image."""
Series = tuple[int, float]
"""The terms and damping of a truncated Neumann series: (1, 1.0) is JFB, and others phantom gradients."""

_SAME = 1e-9
"""The relative distance within which a tensor holds a root: far above rounding, and below any step taken."""
_FAR = 0.1
"""The relative distance beyond which a state is a solver's start, and not its result."""
_ADJOINT_DIGITS = 1e4
"""The adjoint's tolerance over the root's, which is tighter because differences divide it by their step."""
_NOT_ARITHMETIC = {
    "__get__",
    "__set__",
    "grad",
    "backward",
    "requires_grad_",
    "retain_grad",
    "detach",
    "size",
    "dim",
}


def flattened(tensors: Sequence[Tensor]) -> np.ndarray:
    return np.concatenate([tensor.numpy(force=True).ravel() for tensor in tensors])


def _split(vector: np.ndarray, like: Sequence[Tensor]) -> list[Tensor]:
    parts = torch.tensor(vector, device=like[0].device).split([tensor.numel() for tensor in like])
    return [part.reshape(tensor.shape).clone() for part, tensor in zip(parts, like, strict=True)]


def _holds(tensor: Tensor, root: Tensor) -> bool:
    return bool(torch.dist(tensor.detach().reshape(root.shape), root) <= _SAME * root.norm())


@dataclass(eq=False)
class ExactSolve:
    found: FoundTransition
    step: Step
    root: list[Tensor]
    connected: Sequence[Tensor] | None = None
    """The root with its implicit derivative, made when first needed."""
    transposed_jacobian: Map = np.zeros_like
    series: Series | None = None
    """If set, it stands in for the exact adjoint."""


class _Implicit(torch.autograd.Function):
    """The root, whose cotangent b reaches the transition's image as the u that solves u = b + J^T u."""

    @staticmethod
    def forward(ctx: Any, solve: ExactSolve, product: Map, tol: float, *image: Tensor) -> tuple[Tensor, ...]:
        ctx.solve, ctx.product, ctx.tol = solve, product, tol
        return tuple(root.clone() for root in solve.root)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        with without_modes():
            adjoint = source = flattened(cotangents)
        if ctx.solve.series:
            terms, damping = ctx.solve.series
            for _ in range(terms - 1):
                adjoint = source + (1 - damping) * adjoint + damping * ctx.product(adjoint)
            adjoint = damping * adjoint
        elif source.any():
            adjoint = find_root(lambda u: source + ctx.product(u), [source], ctx.tol)
        return None, None, None, *_split(adjoint, cotangents)


class _Reroute(torch.autograd.Function):
    """Sends the loss's gradient to the root. A derivative taken inside the loss stays with the tensor."""

    @staticmethod
    def forward(ctx: Any, evaluation: "RootEvaluation", tensor: Tensor, root: Tensor) -> Tensor:
        ctx.evaluation = evaluation
        ctx.set_materialize_grads(False)
        return tensor.clone()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        return (None, None, cotangent) if ctx.evaluation.in_outer_backward() else (None, cotangent, None)


class RootEvaluation:
    """One evaluation of the loss. `earlier` holds, for each solve in turn, guesses of its root."""

    def __init__(self, mode: Float64Mode, tol: float, earlier: Sequence[Sequence[np.ndarray]]) -> None:
        self.mode, self._tol, self._earlier = mode, tol, earlier
        self.solves: list[ExactSolve] = []
        self._latest: dict[int, ExactSolve] = {}
        self._visible: int | None = None
        self._outer_backward: int | None = None

    def substitute(
        self, found: FoundTransition, step: Step, state: Sequence[Tensor], image: Sequence[Tensor]
    ) -> None:
        """Overwrite the values of `image`. Its graph stays, so the transition keeps its Jacobian."""
        if self._visible is not None:
            return
        with without_modes(), self._own_work(visible=0):
            solve = self._solve_for(found, step, image)
            solve.step, solve.connected = step, None
            damping = found.transition.damping
            for old, new, root in zip(state, image, solve.root, strict=True):
                if new is not old:
                    if new.requires_grad and torch.dist(old.detach(), root) > _FAR * root.norm():
                        # Newton's method must see a constant map too, on its way to the root.
                        new.register_hook(lambda cotangent: None if cotangent is None else 0 * cotangent)
                    # A damped solver goes only part of the way to the image, so that lies beyond the root.
                    new.data = (
                        root.clone() if damping == 1 else old.detach() + (root - old.detach()) / damping
                    )

    @contextmanager
    def _own_work(self, visible: int) -> Iterator[None]:
        """Transitions run as they are, and only the first `visible` roots are looked for."""
        before, self._visible = self._visible, visible
        intercept, observe = self.mode.intercept, self.mode.observe
        self.mode.intercept, self.mode.observe = intercept if visible else None, None
        try:
            yield
        finally:
            self._visible, self.mode.intercept, self.mode.observe = before, intercept, observe

    def _solve_for(self, found: FoundTransition, step: Step, image: Sequence[Tensor]) -> ExactSolve:
        def apply(state: Sequence[Tensor]) -> Sequence[Tensor]:
            with self.mode:
                return step(state)

        last = self._latest.get(id(found))
        if last and (
            all(map(_holds, image, last.root))
            or all(map(_holds, apply([root.clone() for root in last.root]), last.root))
        ):
            return last
        if 2 * sum(solve.found is found for solve in self.solves) > found.transition.calls:
            raise NoEquilibrium("it is another map at each call")
        known = self._earlier[len(self.solves) : len(self.solves) + 1]
        guesses = known[0] if known else [flattened([x.double() for x in found.last_state]), flattened(image)]
        root = find_root(lambda z: flattened(apply(_split(z, image))), guesses, self._tol)
        self.solves.append(ExactSolve(found, step, _split(root, image)))
        self._latest[id(found)] = self.solves[-1]
        return self.solves[-1]

    def root_in(self, value: Any) -> tuple[ExactSolve, int] | None:
        if isinstance(value, Tensor) and value.dtype == torch.float64 and value.layout is torch.strided:
            for solve in reversed(self.solves[: self._visible]):
                for index, root in enumerate(solve.root):
                    if value.numel() == root.numel() and _holds(value, root):
                        return solve, index
        return None

    def connect(self, solve: ExactSolve) -> Sequence[Tensor]:
        if solve.connected is None:
            state = [root.clone().requires_grad_() for root in solve.root]
            # Not through the hooks of a checkpoint, which would miss these tensors when it recomputes.
            kept = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved)
            with self._own_work(self.solves.index(solve)), torch.enable_grad(), kept, self.mode:
                image = solve.step([part.clone() for part in state])
            live = [index for index, part in enumerate(image) if part.requires_grad]

            def product(vector: np.ndarray) -> np.ndarray:
                with without_modes():
                    seeds = _split(vector, state)
                    outputs, seeds = [image[index] for index in live], [seeds[index] for index in live]
                    return flattened(
                        torch.autograd.grad(outputs, state, seeds, retain_graph=True, materialize_grads=True)
                    )

            solve.transposed_jacobian = product if live else np.zeros_like
            solve.connected = _Implicit.apply(
                solve, solve.transposed_jacobian, _ADJOINT_DIGITS * self._tol, *image
            )
        return solve.connected

    def reroute(self, keep_graphs: bool) -> None:
        """From now on, use the implicit derivative wherever a root is used."""

        def rerouted(value: Any) -> Any:
            if not (held := self.root_in(value)):
                return value
            root = self.connect(held[0])[held[1]].reshape(value.shape)
            return _Reroute.apply(self, value if keep_graphs else value.detach(), root)

        def intercept(func: Any, args: Any, kwargs: Any) -> Any:
            if func is Tensor.register_hook and self.root_in(args[0]):
                return args[0].detach().requires_grad_().register_hook(args[1])
            if torch.is_grad_enabled() and self.reads_values(func):
                with without_modes():
                    args, kwargs = map_nested(rerouted, (args, kwargs))
            return func(*args, **kwargs)

        self.mode.intercept = intercept

    def reads_values(self, func: Any) -> bool:
        transformed = torch._C._functorch.peek_interpreter_stack() is not None
        return bool(self.solves) and not transformed and getattr(func, "__name__", "") not in _NOT_ARITHMETIC

    def differentiating(self, term: Any) -> None:
        """Mark the backward pass that starts at `term`, to tell it from those nested in it."""

        def mark(_: Tensor) -> None:
            self._outer_backward = torch._C._current_graph_task_id()

        if getattr(term, "requires_grad", False):
            term.register_hook(mark)

    def in_nested_backward(self) -> bool:
        return self._outer_backward is not None and not self.in_outer_backward()

    def in_outer_backward(self) -> bool:
        return torch._C._current_graph_task_id() == self._outer_backward
