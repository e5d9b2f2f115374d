"""A record of a function's tensor operations, which can be run again without the Python around them."""

from collections.abc import Callable
from functools import partial
from operator import getitem, itemgetter
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from silva_bench.backends.base import Array, Map


class _Step(NamedTuple):
    target: int
    operation: Callable[..., Any]
    operands: list[int]
    options: dict[str, Any]


def _is_plain(value: Any) -> bool:
    """Whether `value` is a tensor whose entries lie at fixed strides in a storage."""
    return (
        type(value) in (torch.Tensor, torch.nn.Parameter)
        and value.layout is torch.strided
        and not (value.is_nested or value._is_zerotensor())
    )


def _storage(value: Any) -> int:
    return value.untyped_storage().data_ptr() if _is_plain(value) else 0


def _geometry(tensor: Array) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def packed(array: Array) -> Array:
    """The record fixes where each entry of an argument lies in memory."""
    if array.is_contiguous() and not array.storage_offset():
        return array
    return array.clone(memory_format=torch.contiguous_format)


class Tape(TorchDispatchMode):
    """Records what depends on the arguments; all else is a constant, worked out once.

    Values are followed by their storage, so a chain of views costs one operation or none.
    """

    def __init__(self, *arguments: Array) -> None:
        super().__init__()
        self.replayable = True
        self._writes = False
        self._arguments = len(arguments)
        self._registers: list[Any] = [None] * len(arguments)
        self._steps: list[_Step] = []
        # Holding each tensor keeps its address from being used again.
        self._owners: dict[int, tuple[int, Array]] = {}
        self._views: dict[tuple[Any, ...], int] = {}
        for register, argument in enumerate(arguments):
            self._own(register, argument)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Otherwise the first use imports the compiler, which takes seconds.
        return False

    def _own(self, register: int, tensor: Array) -> None:
        if storage := _storage(tensor):
            self._owners[storage] = register, tensor
            self._views[storage, _geometry(tensor)] = register

    def _varies(self, value: Any) -> bool:
        if type(value) in (list, tuple):
            return any(map(self._varies, value))
        return _storage(value) in self._owners

    def _hold(self, constant: Any) -> int:
        self._registers.append(constant)
        return len(self._registers) - 1

    def _emit(self, operation: Callable[..., Any], operands: list[int], **options: Any) -> int:
        self._steps.append(_Step(self._hold(None), operation, operands, options))
        return self._steps[-1].target

    def _read(self, value: Any) -> int:
        if not self._varies(value):
            return self._hold(value)
        if type(value) in (list, tuple):
            return self._emit(lambda *entries: entries, list(map(self._read, value)))
        key = _storage(value), _geometry(value)
        register, owner = self._owners[key[0]]
        self.replayable &= value.dtype == owner.dtype and not (value.is_conj() or value.is_neg())
        if key not in self._views:
            self._views[key] = self._emit(torch.as_strided, [register, *map(self._hold, key[1])])
        return self._views[key]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if not self.replayable or torch.Tag.inplace_view in func.tags:
            return result
        several, writes = isinstance(result, tuple | list), func._schema.is_mutable
        outputs = [output for output in (result if several else [result]) if output is not None]
        if (
            torch.Tag.nondeterministic_seeded in func.tags
            or (writes and not self._varies(args[0]))
            or any(map(torch.is_tensor, kwargs.values()))
        ):
            self.replayable = False
        elif self._varies(args) and (writes or not all(map(self._varies, outputs))):
            # A number read on the host may steer Python code that the record cannot see.
            self.replayable &= all(map(_is_plain, outputs))
            self._writes |= writes
            register = self._emit(func._op, list(map(self._read, args)), **kwargs)
            for index, output in enumerate(result if several else [result]):
                if _is_plain(output) and not self._varies(output):
                    self._own(
                        self._emit(getitem, [register, self._hold(index)]) if several else register, output
                    )
        return result

    def program(self, value: Array) -> Callable[..., Map] | None:
        """`program(*leading)(last)` computes `value` anew.

        What does not depend on the last argument is done in the first call.
        """
        if not self._varies(value):
            return None
        result = self._read(value)
        if not self.replayable:
            return None
        needed, live = {result}, []
        for step in reversed(self._steps):
            if self._writes or step.target in needed:
                needed.update(step.operands)
                live.append(step)
        last = self._arguments - 1
        moving = {last}
        stages: tuple[list[Any], list[Any]] = [], []
        for target, operation, operands, options in reversed(live):
            if self._writes or not moving.isdisjoint(operands):
                moving.add(target)
            fetch = (
                itemgetter(*operands)
                if len(operands) > 1
                else itemgetter(slice(operands[0], operands[0] + 1))
            )
            if options:
                operation = partial(operation, **options)
            stages[target in moving].append((target, operation, fetch))
        constants = [held if index in needed else None for index, held in enumerate(self._registers)]

        def prepare(*leading: Array) -> Map:
            prepared = _run(stages[0], [*map(packed, leading), *constants[last:]])

            def finish(argument: Array) -> Array:
                registers = prepared.copy()
                registers[last] = packed(argument)
                return _run(stages[1], registers)[result]

            return finish

        return prepare


def _run(steps: list[Any], registers: list[Any]) -> list[Any]:
    for target, operation, fetch in steps:
        registers[target] = operation(*fetch(registers))
    return registers
