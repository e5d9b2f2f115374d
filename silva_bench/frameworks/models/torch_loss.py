"""Bind a torch loss. Values go into the user's own tensors and modules, so a closure sees them too."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge
from torch.utils import _pytree as pytree

from silva_bench.errors import InputError
from silva_bench.frameworks.models.base import (
    Blocks,
    BoundLoss,
    IdealModel,
    Terms,
    by_name,
    named_terms,
    require_checkable,
)
from silva_bench.frameworks.models.torch_calls import (
    PythonCall,
    TransitionSearch,
    graph_of,
    site_of,
    tensors_in,
    watching,
)
from silva_bench.frameworks.models.torch_float64 import Float64Mode, Habits, without_modes
from silva_bench.frameworks.models.torch_ideal import TorchIdeal
from silva_bench.frameworks.models.torch_loops import Loop, Place, find_loops, watch_loops
from silva_bench.frameworks.models.torch_roots import Report
from silva_bench.frameworks.models.torch_state import ModelState, Twins


@contextmanager
def bind(loss: Callable[[Any], Any], params: Any, transition: Any) -> Iterator[BoundLoss]:
    if torch.is_inference_mode_enabled():
        raise InputError("the check needs gradients, so call it outside torch.inference_mode()")
    if any(
        isinstance(leaf, Tensor) and _differentiable(leaf) is not leaf for leaf in pytree.tree_leaves(params)
    ):
        params = pytree.tree_map_only(Tensor, _differentiable, params)
    tensors, named = _trainable(params), _submodule(params, transition)
    state = ModelState(loss, params, named)
    with ExitStack() as stack:
        stack.callback(state.restore)
        # Also for plain values: a physics loss differentiates inside.
        stack.enter_context(torch.enable_grad())
        if holders := state.power_iterations():
            state.load({}, float64=False)
            with state.discovering():
                loss(params)
            state.hold_singular_vectors(holders)
        yield _TorchLoss(loss, params, tensors, state, named)


class _TorchLoss(BoundLoss):
    def __init__(
        self,
        loss: Callable[[Any], Any],
        params: Any,
        tensors: dict[str, Tensor],
        state: ModelState,
        named: torch.nn.Module | None,
    ) -> None:
        self._loss, self._params, self._tensors, self._state = loss, params, tensors, state
        self.blocks = {name: _to_numpy(tensor) for name, tensor in tensors.items()}
        self._habits, self._modules = Habits(), dict(state.modules)
        search = TransitionSearch(self._modules, named)
        self._load(self.blocks, float64=False)
        with _eager(), state.discovering(), self._habits, search.watch():
            found = loss(params)
        self.values = {name: _to_numpy(term) for name, term in named_terms(found).items()}
        self.half_precision, self.differentiates = self._habits.half_precision, search.differentiates
        found = search.transitions()
        if named is not None and not found:
            raise InputError("transition is never called with a state that has the shapes of its result")
        self._transitions = {site: each for site, each in found.items() if not each.unrolled}
        self.starts_at_root = any(each.transition.starts_at_root for each in self._transitions.values())

    def _load(self, blocks: Blocks, float64: bool) -> Twins:
        # Autocast keeps the casts of weights for as long as its outermost block lasts.
        torch.clear_autocast_cache()
        values = {id(tensor): _from_numpy(blocks[name], tensor) for name, tensor in self._tensors.items()}
        return self._state.load(values, float64)

    @contextmanager
    def promoted(self, blocks: Blocks) -> Iterator[Float64Mode]:
        mode = Float64Mode(self._load(blocks, float64=True), self._habits.draws)
        with _eager(), mode.running():
            yield mode

    def _evaluate(self, mode: Float64Mode | None) -> dict[str, Any]:
        params = self._params
        if mode and any(id(leaf) in mode.twins for leaf in pytree.tree_leaves(params)):
            params = pytree.tree_map(lambda leaf: mode.twins.get(id(leaf), (leaf, leaf))[1], params)
        return named_terms(self._loss(params))

    def term(self, name: str, mode: Float64Mode) -> Any:
        return self._evaluate(mode)[name]

    def terms(self, blocks: Blocks, float64: bool) -> Terms:
        with ExitStack() as stack:
            mode = stack.enter_context(self.promoted(blocks)) if float64 else None
            if not float64:
                self._load(blocks, float64=False)
                for device in {tensor.device.type for tensor in self._tensors.values()}:
                    stack.enter_context(torch.autocast(device, enabled=False))
            return {name: _to_numpy(term).item() for name, term in self._evaluate(mode).items()}

    def gradient(self, term: str, cotangent: float = 1.0) -> Blocks:
        # A new forward pass each time: many implicit layers allow one backward pass only.
        self._load(self.blocks, float64=False)
        return self.pull_back(self._evaluate(None)[term], None, cotangent)

    def float64_gradient(self, term: str) -> Blocks:
        with self.promoted(self.blocks) as mode:
            return self.pull_back(self.term(term, mode), mode)

    def pull_back(self, term: Any, mode: Float64Mode | None, cotangent: float = 1.0) -> Blocks:
        with torch._C.DisableTorchFunction():
            leaves = [(name, tensor) for name, tensor in self._tensors.items()]
            leaves += [(name, mode.twins[id(x)][1]) for name, x in leaves if mode and id(x) in mode.twins]
            gradient = {name: np.zeros(block.shape) for name, block in self.blocks.items()}
            if not getattr(term, "requires_grad", False):
                return gradient
            start, seed = get_gradient_edge(term), torch.full_like(term, cotangent)
            # A reentrant checkpoint refuses `autograd.grad`.
            reentrant = any(node.name() == "CheckpointFunctionBackward" for node in graph_of(term))
            ends = [get_gradient_edge(leaf) for _, leaf in leaves]
        # Given edges, not tensors, autograd keeps the mode on in the user's hooks and backward methods.
        if reentrant:
            torch.autograd.backward([start], [seed], retain_graph=True)
            found: Sequence[Tensor | None] = [None] * len(leaves)
        else:
            found = torch.autograd.grad([start], ends, [seed], retain_graph=True, allow_unused=True)
        with without_modes():
            for (name, leaf), returned in zip(leaves, found, strict=True):
                # Some layers call backward() inside their own, which leaves its share in `.grad`.
                for part in (returned, leaf.grad):
                    if part is not None:
                        gradient[name] += _to_numpy(part.to_dense())
                leaf.grad = None
        return gradient

    def ideal(self, term: str, tol: float) -> IdealModel | None:
        if self._transitions:
            return TorchIdeal(self, term, list(self._transitions.values()), self._watch_calls, tol)
        if self._loops:
            return TorchIdeal(
                self,
                term,
                [loop.found for loop in self._loops.values()],
                partial(watch_loops, self._loops),
                tol,
            )
        return None

    @cached_property
    def _loops(self) -> dict[Place, Loop]:
        with self.promoted(self.blocks) as mode:
            return find_loops(mode, lambda: self._evaluate(mode))

    def _watch_calls(self, mode: Float64Mode, report: Report) -> Any:
        codes = {site.code for site in self._transitions}

        def returned(call: PythonCall, _: Any, result: Any) -> None:
            with torch._C.DisableTorchFunction():
                results, arguments = dict(tensors_in(result)), dict(tensors_in(call.arguments))
                found = self._transitions.get(site_of(call, results, self._modules))
                if found is None or not arguments.keys() >= set(found.transition.state.values()):
                    return
            paths = found.transition.state

            def step(state: Sequence[Tensor]) -> list[Tensor]:
                result = call.again(dict(zip(paths.values(), state, strict=True)))
                with torch._C.DisableTorchFunction():
                    image = dict(tensors_in(result))
                return [image[path] for path in paths]

            report(
                found, step, [arguments[path] for path in paths.values()], [results[path] for path in paths]
            )

        return watching(lambda frame: frame.f_code in codes, lambda _: None, returned)


def _eager() -> Any:
    """Compiled code hides its calls and operations. If the compiler was never imported, there is none."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else ExitStack()


def _differentiable(tensor: Tensor) -> Tensor:
    if not (tensor.is_floating_point() or tensor.is_complex()) or (tensor.is_leaf and tensor.requires_grad):
        return tensor
    return tensor.detach().clone().requires_grad_()


def _named_leaves(params: Any) -> Iterator[tuple[str, Any]]:
    for path, leaf in pytree.tree_leaves_with_path(params):
        yield ".".join(str(key).strip("[]'.") for key in path), leaf


def _trainable(params: Any) -> dict[str, Tensor]:
    named: dict[int, tuple[str, Tensor]] = {}
    for prefix, leaf in _named_leaves(params):
        found: Any = [(prefix or "params", leaf)] if isinstance(leaf, Tensor) else []
        if isinstance(leaf, torch.nn.Module):
            found = leaf.named_parameters(prefix)
        for name, tensor in found:
            if torch.nn.parameter.is_lazy(tensor):
                raise InputError(f"parameter {name!r} has no shape yet; run the model once first")
            if tensor.requires_grad and tensor.numel():
                require_checkable(f"parameter {name!r}", tensor.real if tensor.is_complex() else tensor)
                named.setdefault(id(tensor), (name, tensor))
    return by_name("parameters", named.values())


def _submodule(params: Any, transition: Any) -> torch.nn.Module | None:
    if transition is None or isinstance(transition, torch.nn.Module):
        return transition
    if not isinstance(transition, str):
        raise InputError(f"transition must be a module or its dotted name, not {type(transition).__name__}")
    for prefix, leaf in _named_leaves(params):
        if isinstance(leaf, torch.nn.Module):
            for name, module in leaf.named_modules(prefix=prefix, remove_duplicate=False):
                if name == transition:
                    return module
    raise InputError(f"transition {transition!r} is not the name of a module in params")


def _to_numpy(value: Any) -> np.ndarray:
    """A complex tensor as pairs of reals, in which its `.grad` is the ordinary gradient."""
    if not isinstance(value, Tensor):
        return np.asarray(value)
    value = torch.view_as_real(value.resolve_conj()) if value.is_complex() else value
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True).copy()


def _from_numpy(array: np.ndarray, like: Tensor) -> Tensor:
    tensor = torch.as_tensor(array, device=like.device)
    return torch.view_as_complex(tensor) if like.is_complex() else tensor
