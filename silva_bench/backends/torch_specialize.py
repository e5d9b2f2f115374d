"""Cheaper copies of a function that a loop calls many times, replayed from a record of its operations."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from silva_bench.backends.base import Array, Map, Specialized


class _Slot(int):
    """The place of a value that depends on the arguments."""


def _narrow(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach().float() if value.dtype == torch.float64 else value
    if type(value) in (list, tuple):
        return list(map(_narrow, value))
    return torch.float32 if value is torch.float64 else value


def _tensors(result: Any) -> Any:
    return result if isinstance(result, tuple | list) else (result,)


class _Tape(TorchDispatchMode):
    """Records what depends on the arguments; all else is a constant, worked out once."""

    def __init__(self, *arguments: Array) -> None:
        super().__init__()
        self.values = list(arguments)
        self.slots = {id(argument): _Slot(index) for index, argument in enumerate(arguments)}
        self.steps: list[tuple[Any, list[Any], dict[str, Any]]] = []
        self.replayable = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Otherwise the first use imports the compiler, which takes seconds.
        return False

    def _mark(self, value: Any, found: list[_Slot]) -> Any:
        if type(value) in (list, tuple):
            return [self._mark(entry, found) for entry in value]
        if id(value) in self.slots:
            found.append(self.slots[id(value)])
            return found[-1]
        return value

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        found: list[_Slot] = []
        operands = self._mark(args, found)
        outputs = _tensors(result)
        writes_a_constant = func._schema.is_mutable and not isinstance(operands[0], _Slot)
        reads_a_value = found and not all(
            output is None or isinstance(output, torch.Tensor) for output in outputs
        )
        if writes_a_constant or reads_a_value or torch.Tag.nondeterministic_seeded in func.tags:
            self.replayable = False
        elif found:
            self.steps.append((func, operands, kwargs or {}))
            for output in outputs:
                if output is not None:
                    self.slots[id(output)] = _Slot(len(self.values))
                self.values.append(output)
        return result


def _fill(operands: list[Any], values: list[Array]) -> list[Any]:
    return [values[v] if type(v) is _Slot else _fill(v, values) if type(v) is list else v for v in operands]


def _record(
    function: Callable[..., Array], examples: tuple[Array, ...], convert: Callable[[Any], Any]
) -> tuple[Array, Callable[..., Array] | None]:
    """The function's value, and if possible its replay with `convert` applied to the constants."""
    with _Tape(*examples) as tape:
        value = function(*examples)
    if not tape.replayable or id(value) not in tape.slots:
        return value, None
    result = tape.slots[id(value)]
    steps = [
        (func._op, convert(operands), {name: convert(option) for name, option in options.items()})
        for func, operands, options in tape.steps
    ]

    def again(*arguments: Array) -> Array:
        values = list(arguments)
        for operation, operands, options in steps:
            values.extend(_tensors(operation(*_fill(operands, values), **options)))
        return values[result]

    return value, again


def replay(function: Callable[..., Array], *examples: Array) -> Callable[..., Array]:
    # The record fixes which reshapes are views, so every call must have the same strides.
    def dense(arrays: tuple[Array, ...]) -> tuple[Array, ...]:
        return tuple(array.detach().contiguous() for array in arrays)

    with torch.no_grad():
        again = _record(function, dense(examples), lambda constant: constant)[1]
    return function if again is None else lambda *arguments: again(*dense(arguments))


def specialize(function: Map, example: Array, narrow: bool) -> Specialized:
    if not narrow:
        return Specialized(lambda: function(example), function, None)
    value, again = _record(function, (example.contiguous(),), _narrow)

    def rough(x: Array) -> Array:
        nonlocal again
        if again is not None:
            try:
                return again(x.contiguous()).float()
            except RuntimeError:
                # Some operations, complex ones among them, cannot mix precisions.
                again = None
        return function(x.to(example.dtype)).float()

    return Specialized(lambda: value, function, None if again is None else rough)
