"""The tensors that a function takes from outside, found by watching its operations."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._C._functorch import is_functorch_wrapped_tensor
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack, handle_torch_function

from silva_bench.backends.base import Array
from silva_bench.backends.torch_graphs import is_custom, next_node_number, walk
from silva_bench.backends.torch_settings import HALF


class Substitution(TorchFunctionMode):
    """Passes every tensor operand through `replace`, and every tensor result to `note`."""

    def replace(self, tensor: Array) -> Array:
        raise NotImplementedError

    def note(self, tensor: Array) -> None:
        raise NotImplementedError

    def _visit(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(self._visit, value))
        return self.replace(value) if isinstance(value, torch.Tensor) else value

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*self._visit(args), **{name: self._visit(v) for name, v in (kwargs or {}).items()})
        for value in result if isinstance(result, tuple | list) else (result,):
            if isinstance(value, torch.Tensor):
                self.note(value)
        return result


def note_results(tensors: Sequence[Array]) -> None:
    """Show each `Substitution` the results of a call that it cannot see."""
    for mode in _get_current_function_mode_stack():
        if isinstance(mode, Substitution):
            for tensor in filter(torch.is_tensor, tensors):
                with torch._C.DisableTorchFunction():
                    mode.note(tensor)


def _itself(tensor: Array) -> Array:
    return tensor


class Captures(Substitution):
    """Lists the outside tensors in order of first use, and puts `stand_in(tensor, position)` for each."""

    def __init__(self, argument: Array, stand_in: Callable[[Array, int], Array]) -> None:
        self.since = next_node_number()
        self.inside = {id(argument): argument}
        self.outside: list[Array] = []
        self.stand_ins: dict[int, Array] = {}
        self.half: torch.dtype | None = None
        """The half-precision dtype of some result, if there was one."""
        self._stand_in = stand_in

    def replace(self, tensor: Array) -> Array:
        key = id(tensor)
        if key in self.inside:
            return tensor
        if key not in self.stand_ins and torch._C._is_torch_function_mode_enabled():
            # What an enclosing substitution puts in its place is the tensor that is really used.
            tensor = handle_torch_function(_itself, (tensor,), tensor)
            key = id(tensor)
        if key not in self.stand_ins:
            node = tensor.grad_fn
            # TorchScript, custom functions and vmap make tensors that no operation here has returned.
            if is_functorch_wrapped_tensor(tensor) or (
                node and self.since <= node._sequence_nr() < next_node_number()
            ):
                self.inside[key] = tensor
                return tensor
            self.stand_ins[key] = self._stand_in(tensor, len(self.outside))
            self.outside.append(tensor)
        return self.stand_ins[key]

    def note(self, tensor: Array) -> None:
        if id(tensor) not in self.stand_ins:
            self.inside[id(tensor)] = tensor
        if tensor.dtype in HALF:
            self.half = tensor.dtype

    def escapes(self, value: Array, boundary: Sequence[Array] = (), hidden: bool = False) -> bool:
        """Whether the graph of `value` reaches the outside other than through `boundary`.

        With `hidden`, a custom function counts too: like a reentrant checkpoint, it may hold its own leaves.
        """
        if value.grad_fn is None:
            return value.requires_grad and not any(
                value is known for known in (*self.inside.values(), *boundary)
            )
        allowed, leaves = {tensor.grad_fn for tensor in boundary}, {*self.inside, *map(id, boundary)}
        return any(
            id(node.variable) not in leaves
            if hasattr(node, "variable")
            else node._sequence_nr() < self.since or (hidden and is_custom(node))
            for node in walk([value], self.since)
            if node not in allowed
        )


def cut_history(tensor: Array, position: int) -> Array:
    """A leaf for a computed tensor, since autograd walks the whole of its history at every product.

    One that has been written to may be a buffer that the function writes to again, which a leaf cannot be.
    """
    if tensor.grad_fn is None or tensor._version:
        return tensor
    with temporarily_clear_interpreter_stack():
        return tensor.detach().requires_grad_()


def matching(earlier: Sequence[Array], stand_ins: Sequence[Array]) -> Callable[[Array, int], Array]:
    """Stand-ins for the outside tensors of an earlier call.

    Once `functional_call` has put a module's own weights back, only the order of use tells which is which.
    """
    known = dict(zip(map(id, earlier), stand_ins, strict=True))

    def stand_in(tensor: Array, position: int) -> Array:
        if id(tensor) in known:
            return known[id(tensor)]
        alike = (other for other in stand_ins[position : position + 1] if other.shape == tensor.shape)
        return next(alike, tensor)

    return stand_in
