"""`torch.func` and forward mode around a computation that only runs eagerly, as a solver's loop does.

The computation runs on plain tensors, once for each element of a `vmap`, and keeps its autograd graph. Every
derivative that a transform asks for is another such computation, on that graph.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from itertools import compress
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch._C import _functorch as functorch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.autograd import forward_ad
from torch.utils import _pytree as pytree

from silva_bench.backends.base import Array
from silva_bench.backends.torch_captures import Substitution
from silva_bench.backends.torch_graphs import is_users, next_node_number, past_hooks, walk
from silva_bench.backends.torch_products import pull_back

_running = ContextVar("running", default=False)


def is_transformed() -> bool:
    return torch._C._are_functorch_transforms_active() or (
        forward_ad._current_level >= 0 and not _running.get()
    )


def _layers(tensor: Array) -> list[Array]:
    """Each transform's wrapper, from the outermost in, and then the plain tensor."""
    wrapped = functorch.is_functorch_wrapped_tensor(tensor)
    return [tensor, *(_layers(functorch.get_unwrapped(tensor)) if wrapped else ())]


def _first_element(tensor: Array) -> Array:
    *wrappers, plain = _layers(tensor)
    for wrapper in filter(functorch.is_batchedtensor, reversed(wrappers)):
        plain = plain.select(functorch.maybe_get_bdim(wrapper), 0)
    return plain


def _leaf(tensor: Array, differentiable: bool) -> Array:
    return tensor.detach().requires_grad_(differentiable)


class _Unwrapping(Substitution):
    """Puts plain `leaves` for the `captured` tensors of the transforms, and for any others that it meets."""

    def __init__(self, captured: Sequence[Array], leaves: Sequence[Array], forward_mode: bool) -> None:
        self.captured, self.leaves = list(captured), list(leaves)
        self.used: set[int] = set()
        self.searching = True
        self._positions = {id(tensor): position for position, tensor in enumerate(captured)}
        self._forward_mode, self._since = forward_mode, next_node_number()
        self._made = WeakValueDictionary({id(leaf): leaf for leaf in leaves})

    def note(self, tensor: Array) -> None:
        self._made.update((id(layer), layer) for layer in _layers(tensor))

    def _has_tangent(self, layers: list[Array]) -> bool:
        below_autograd = torch._C._dispatch_tls_is_dispatch_key_excluded(
            torch._C.DispatchKey.AutogradFunctionality
        )
        if not self._forward_mode or below_autograd:
            return False
        # A wrapper's tangent cannot be read while its transform is set aside.
        return any(map(functorch.is_gradtrackingtensor, layers)) or (
            forward_ad.unpack_dual(layers[-1]).tangent is not None
        )

    def _is_inside(self, layers: list[Array]) -> bool:
        # A transform inside the computation numbers its levels from 1 again, so they tell nothing.
        if len(layers) > 1 and functorch.peek_interpreter_stack() is None:
            return False
        node = layers[-1].grad_fn
        return id(layers[-1]) in self._made or (node is not None and node._sequence_nr() >= self._since)

    def replace(self, tensor: Array) -> Array:
        if id(tensor) not in self._positions:
            if not self.searching or id(tensor) in self._made or self._is_inside(layers := _layers(tensor)):
                return tensor
            with temporarily_clear_interpreter_stack():
                moves = any(layer.requires_grad for layer in layers) or self._has_tangent(layers)
                if len(layers) == 1 and not moves:
                    return tensor
                self.leaves.append(_leaf(_first_element(tensor), moves and tensor.is_floating_point()))
            self.note(self.leaves[-1])
            self._positions[id(tensor)] = len(self.captured)
            self.captured.append(tensor)
        position = self._positions[id(tensor)]
        # Forward mode is switched off inside a custom function, whose graph would lead past the leaf.
        if self.searching and self.leaves[position].requires_grad and not torch._C._is_fwd_grad_enabled():
            raise NotImplementedError(
                "under torch.func or forward mode, a layer's function cannot hand a captured tensor straight "
                "to a custom autograd.Function; pass tensor.view_as(tensor)"
            )
        self.used.add(position)
        return self.leaves[position]

    @contextmanager
    def active(self, record: bool) -> Iterator[None]:
        token = _running.set(True)
        try:
            with (
                temporarily_clear_interpreter_stack(),
                forward_ad._set_fwd_grad_enabled(True),
                torch.set_grad_enabled(record),
                past_hooks(),
                self,
            ):
                yield
        finally:
            _running.reset(token)
            self.searching = False


class _Run:
    """One computation on plain `inputs`. Its graph is made only if a derivative is asked for."""

    def __init__(
        self, inputs: Sequence[Array], compute: Callable[[], list[Array]], mode: _Unwrapping
    ) -> None:
        self.inputs, self.compute, self.mode = list(inputs), compute, mode
        self.moving = [tensor for tensor in inputs if tensor.requires_grad]

    @cached_property
    def outputs(self) -> list[Array]:
        with self.mode.active(record=True):
            return self.compute()

    def values(self) -> list[Array]:
        with self.mode.active(record=False):
            return [output.detach() for output in self.compute()]

    def _pull(self, cotangents: Sequence[Array]) -> list[Array]:
        custom = list(filter(is_users, walk(self.outputs, 0)))
        return pull_back(self.outputs, self.moving, cotangents, custom)

    @cached_property
    def _transpose(self) -> tuple[list[Array], list[Array]]:
        outputs = self.outputs
        with self.mode.active(record=True):
            seeds = [_leaf(torch.zeros_like(output), True) for output in outputs]
            return self._pull(seeds), seeds

    def pulled_back(self, ticket: Array, cotangents: Sequence[Array]) -> "_Run":
        leaves = [_leaf(cotangent, True) for cotangent in cotangents]
        self.outputs  # noqa: B018, made here so that the modes do not nest
        return _Run([ticket, *self.inputs, *leaves], lambda: self._pull(leaves), self.mode)

    def pushed_forward(self, ticket: Array, tangents: Sequence[Array]) -> "_Run":
        # The pullback is linear in its seeds, so its own pullback is the Jacobian-vector product.
        leaves, (pulled, seeds) = [_leaf(tangent, True) for tangent in tangents], self._transpose
        return _Run([ticket, *self.inputs, *leaves], lambda: pull_back(pulled, seeds, leaves), self.mode)


class _Job:
    """Makes a run and its constant results for each element of a `vmap`. A ticket is an index into `runs`."""

    def __init__(self, start: Callable[..., tuple[_Run, list[Array]]]) -> None:
        self.start = start
        self.runs: list[_Run] = []
        self.constants = 0

    @property
    def moving(self) -> list[bool]:
        return [tensor.requires_grad for tensor in self.runs[0].inputs]

    def derivative(self, rule: Callable[..., _Run], saved: Sequence[Array], seeds: Sequence[Array]) -> Any:
        def start(ticket: Array, *others: Array) -> tuple[_Run, list[Array]]:
            return rule(self.runs[int(ticket)], ticket, others[len(saved) - 1 :]), []

        return _Eager.apply(_Job(start), *saved, *seeds)[1:]


class _Eager(torch.autograd.Function):
    """Returns a ticket, the constant results, and then the differentiable ones."""

    @staticmethod
    def forward(job: _Job, *tensors: Array) -> tuple[Array, ...]:
        run, constants = job.start(*tensors)
        job.runs.append(run)
        job.constants = len(constants)
        return torch.tensor(len(job.runs) - 1, device="cpu"), *constants, *run.values()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Array, ...]) -> None:
        ctx.job, *tensors = inputs
        ctx.mark_non_differentiable(*output[: 1 + ctx.job.constants])
        ctx.save_for_backward(output[0], *tensors)
        ctx.save_for_forward(output[0], *tensors)

    @staticmethod
    def backward(ctx: Any, *cotangents: Array) -> tuple[Array, ...]:
        job = ctx.job
        found = iter(job.derivative(_Run.pulled_back, ctx.saved_tensors, cotangents[1 + job.constants :]))
        return None, *(next(found) if moves else None for moves in job.moving)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Array) -> tuple[Array, ...]:
        job = ctx.job
        # torch switches forward mode off here, which would hide this rule from an outer jvp.
        with forward_ad._set_fwd_grad_enabled(True):
            saved = [forward_ad.unpack_dual(tensor).primal for tensor in ctx.saved_tensors]
            found = job.derivative(_Run.pushed_forward, saved, list(compress(tangents, job.moving)))
        return *[None] * (1 + job.constants), *found

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], job: _Job, *tensors: Array) -> tuple[Any, Any]:
        def element(index: int) -> Iterator[Array]:
            pairs = zip(tensors, in_dims[1:], strict=True)
            return (tensor if axis is None else tensor.select(axis, index) for tensor, axis in pairs)

        results = [_Eager.apply(job, *element(index)) for index in range(info.batch_size)]
        return tuple(map(torch.stack, zip(*results, strict=True))), (0,) * len(results[0])


def run_transformed(function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
    """`function(*arguments, **keywords)`, with the derivatives and batches of every tensor that it uses."""
    forward_mode = forward_ad._current_level >= 0
    record = torch.is_grad_enabled() or forward_mode

    def call(mode: _Unwrapping) -> tuple[_Unwrapping, list[Any], Any]:
        with mode.active(record):
            with torch._C.DisableTorchFunction():
                plain, named = pytree.tree_map_only(torch.Tensor, mode.replace, (arguments, keywords))
            return mode, *pytree.tree_flatten(function(*plain, **named))

    # Only a call shows what is captured. It is made on the first element, and its results are kept.
    first, leaves, structure = call(_Unwrapping((), (), forward_mode))
    if not first.captured:
        return structure.unflatten(leaves)
    moving = [
        position for position, leaf in enumerate(leaves) if torch.is_tensor(leaf) and leaf.requires_grad
    ]
    fixed = [
        position for position, leaf in enumerate(leaves) if torch.is_tensor(leaf) and position not in moving
    ]

    def start(*tensors: Array) -> tuple[_Run, list[Array]]:
        mode, results = first, leaves
        if job.runs:
            stand_ins = [
                _leaf(new, old.requires_grad) for new, old in zip(tensors, first.leaves, strict=True)
            ]
            mode, results, _ = call(_Unwrapping(first.captured, stand_ins, forward_mode))
        if mode.used != first.used:
            raise NotImplementedError(
                "under torch.func.vmap a layer's function must use the same tensors for every element; "
                "work out what it caches before the call"
            )
        run = _Run(mode.leaves, lambda: [results[position] for position in moving], mode)
        return run, [results[position] for position in fixed]

    job = _Job(start)
    found = dict(zip(fixed + moving, _Eager.apply(job, *first.captured)[1:], strict=True))
    return structure.unflatten([found.get(position, leaf) for position, leaf in enumerate(leaves)])
