"""Find a transition that is only the body of a loop, from the operations that the loop repeats."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import CodeType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from silva_bench.frameworks.models.torch_calls import OUR_MACHINERY, FoundTransition, sample, tensors_in
from silva_bench.frameworks.models.torch_float64 import Float64Mode, map_nested, without_modes
from silva_bench.frameworks.models.torch_roots import Report
from silva_bench.frameworks.models.transitions import Call, Sample, recognise

Place = tuple[CodeType, int, Any]
"""An instruction in the user's code, and the torch function that it runs."""

_RECORDED_VISITS = 30
"""Enough for three passes through a body, in which one place may be a module with several layers.
Keeping more would hold every iteration in memory."""


class _Operation(NamedTuple):
    func: Any
    inputs: tuple[Any, Any]
    result: Any


class Loop(NamedTuple):
    found: FoundTransition
    length: int
    """Of its body, in operations."""


def _place(func: Any) -> Place:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("torch.", *OUR_MACHINERY)):
        frame = frame.f_back
    return frame.f_code, frame.f_lasti, func


def _leading_to_last(operations: Sequence[_Operation], state: Tensor) -> list[_Operation]:
    needed, kept = {id(operations[-1].result)}, []
    for operation in reversed(operations):
        if needed & _ids(operation.result) - {id(state)}:
            needed |= _ids(operation.inputs)
            kept.append(operation)
    return kept[::-1]


def _ids(value: Any) -> set[int]:
    return {id(leaf) for leaf in torch.utils._pytree.tree_leaves(value) if isinstance(leaf, Tensor)}


def _as_function(body: Sequence[_Operation], state: Tensor) -> Callable[[Tensor], Tensor]:
    """The last result of `body`, computed again with another tensor in place of `state`."""
    operations = _leading_to_last(body, state)

    def step(point: Tensor) -> Tensor:
        values = {id(state): point}

        def current(value: Any) -> Any:
            return values.get(id(value), value)

        for func, inputs, recorded in operations:
            args, kwargs = map_nested(current, inputs)
            result = func(*args, **kwargs)
            pairs = (
                zip(recorded, result, strict=True)
                if isinstance(result, tuple | list)
                else [(recorded, result)]
            )
            values |= {id(old): new for old, new in pairs}
        return result

    return step


@contextmanager
def _observing(mode: Float64Mode, observe: Callable[[_Operation], None]) -> Iterator[None]:
    def on_operation(func: Any, args: Any, kwargs: Any, result: Any) -> None:
        mode.observe = None
        try:
            observe(_Operation(func, (args, kwargs), result))
        finally:
            mode.observe = on_operation

    mode.observe = on_operation
    try:
        yield
    finally:
        mode.observe = None


def find_loops(mode: Float64Mode, evaluate: Callable[[], Any]) -> dict[Place, Loop]:
    """The places whose result, without a graph, is a fixed function of their result before, and converges."""
    log: list[_Operation] = []
    visits: dict[Place, list[int]] = defaultdict(list)
    samples: dict[Place, list[Sample]] = defaultdict(list)
    latest: dict[Place, Tensor] = {}

    def observe(operation: _Operation) -> None:
        place = _place(operation.func)
        visits[place].append(len(log))
        if len(visits[place]) <= _RECORDED_VISITS:
            log.append(operation)
        if torch._C._functorch.peek_interpreter_stack() is None and () in dict(tensors_in(operation.result)):
            samples[place].append(sample(operation.result))
            latest[place] = operation.result

    with _observing(mode, observe):
        evaluate()
    loops: dict[Place, Loop] = {}
    taken: set[int] = set()
    # From the end of each body, since the state itself is what the rest of the model goes on to use.
    for place in reversed([place for place in latest if len(samples[place]) == len(visits[place]) >= 3]):
        first, second, third = visits[place][:3]
        if second in taken or latest[place].requires_grad or len({each.shape for each in samples[place]}) > 1:
            continue
        calls = [Call({(): a}, (), {(): b}) for a, b in zip(samples[place], samples[place][1:], strict=False)]
        body, (start, state, image) = (
            log[first + 1 : second + 1],
            (log[at].result for at in (first, second, third)),
        )
        repeats = torch.allclose(_as_function(body, start)(state.clone()), image, rtol=1e-12, atol=0)
        if repeats and not torch.equal(state, image) and (transition := recognise(calls, named=True)):
            loops[place] = Loop(FoundTransition(transition, [latest[place]]), len(body))
            taken.update(range(first, third))
    return loops


def watch_loops(loops: Mapping[Place, Loop], mode: Float64Mode, report: Report) -> Any:
    """A context in which each pass through the body of one of `loops` is reported."""
    log: list[_Operation] = []
    last_visit: dict[Place, int] = {}

    def observe(operation: _Operation) -> None:
        log.append(operation)
        if (place := _place(operation.func)) in loops:
            before, last_visit[place] = last_visit.get(place), len(log)
            if before is not None and len(log) - before == loops[place].length:
                state = log[before - 1].result
                with without_modes():
                    step = _as_function(log[before:], state)
                report(loops[place].found, lambda point: [step(*point)], [state], [operation.result])

    return _observing(mode, observe)
