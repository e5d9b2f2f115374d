"""Cheaper copies of a function that a loop calls many times, replayed from a record of its operations.

A record freezes whatever is not a tensor operation, so a copy only proposes: the real function must judge.
"""

from collections.abc import Callable
from functools import partial

import torch

from silva_bench.backends.base import Array, Map, Replay
from silva_bench.backends.torch_tape import Tape


def _record(function: Callable[..., Array], *examples: Array) -> Callable[..., Map] | None:
    with torch.no_grad():
        # Copies, because the tape would take anything else in an example's storage for the argument.
        arguments = [example.clone(memory_format=torch.contiguous_format) for example in examples]
        with Tape(*arguments) as tape:
            value = function(*arguments)
        return tape.program(value)


def replay(function: Callable[..., Array], *examples: Array) -> Replay:
    program = _record(function, *examples) or partial(partial, function)
    return lambda *arguments: program(*arguments[:-1])


def specialize(function: Map, example: Array) -> Map:
    return function
