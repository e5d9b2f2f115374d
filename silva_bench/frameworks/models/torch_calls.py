"""Find the transitions of a torch model by watching its Python calls: modules, methods and closures alike."""

import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import _engine_run_backward
from torch.utils._python_dispatch import _disable_current_modes

from silva_bench.frameworks.models.transitions import Call, Path, Sample, Transition, innermost, recognise

_SAMPLED_ENTRIES = 256
_LONGEST_CONTAINER = 64
"""A longer list is data or a log, not a state."""
OUR_MACHINERY = tuple(f"silva_bench.{name}" for name in ("frameworks", "solvers", "backends"))
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

Shapes = tuple[tuple[Path, torch.Size], ...]


class Site(NamedTuple):
    """A function that is the same from one evaluation to the next, although its closure is new."""

    code: CodeType
    owner: int | None
    """The id of the module whose method it is."""
    result_shapes: Shapes


def tensors_in(value: Any, path: Path = ()) -> Iterator[tuple[Path, Tensor]]:
    if isinstance(value, Tensor):
        if (
            value.is_floating_point()
            and value.layout is torch.strided
            and not value.is_nested
            and value.numel()
        ):
            yield path, value
    elif isinstance(value, tuple | list | dict) and len(value) <= _LONGEST_CONTAINER and len(path) < 5:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from tensors_in(item, (*path, key))


def _rebuilt(value: Any, changes: Mapping[Path, Tensor], path: Path = ()) -> Any:
    """New containers, since a function may write to those it is given."""
    if path in changes:
        return changes[path]
    if not isinstance(value, tuple | list | dict) or next(tensors_in(value, path), None) is None:
        return value
    if isinstance(value, dict):
        return type(value)({key: _rebuilt(item, changes, (*path, key)) for key, item in value.items()})
    items = [_rebuilt(item, changes, (*path, key)) for key, item in enumerate(value)]
    return getattr(type(value), "_make", type(value))(items)


class PythonCall:
    """One call of a Python function, which can be made again with other tensors."""

    def __init__(self, frame: FrameType) -> None:
        self.code, self._globals, variables = frame.f_code, frame.f_globals, frame.f_locals
        self._names = _parameter_names(self.code)
        self._closure = {name: variables[name] for name in self.code.co_freevars if name in variables}
        self.arguments = {name: _rebuilt(variables[name], {}) for name in self._names}
        self.first = variables[self._names[0]] if self._names else None

    def again(self, changes: Mapping[Path, Tensor]) -> Any:
        code, values = self.code, _rebuilt(self.arguments, changes)
        cells = [
            CellType(self._closure[name]) if name in self._closure else CellType()
            for name in code.co_freevars
        ]
        named = code.co_argcount + code.co_kwonlyargcount
        positional = [values[name] for name in self._names[: code.co_argcount]]
        keywords = {name: values[name] for name in self._names[code.co_argcount : named]}
        if code.co_flags & inspect.CO_VARARGS:
            positional += values[self._names[named]]
        if code.co_flags & inspect.CO_VARKEYWORDS:
            keywords |= values[self._names[-1]]
        return FunctionType(code, self._globals, closure=tuple(cells))(*positional, **keywords)


def _parameter_names(code: CodeType) -> tuple[str, ...]:
    starred = bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]


@contextmanager
def watching(
    wanted: Callable[[FrameType], bool],
    entered: Callable[[PythonCall], Any],
    returned: Callable[[PythonCall, Any, Any], None],
) -> Iterator[None]:
    """Report the wanted calls. `returned` gets the call, what `entered` made of it, and its result."""
    running: dict[FrameType, tuple[PythonCall, Any]] = {}

    def profile(frame: FrameType, event: str, result: Any) -> None:
        if event == "call":
            # Tensors inside a torch.func transform have no values of their own to read.
            if wanted(frame) and torch._C._functorch.peek_interpreter_stack() is None:
                with torch._C.DisableTorchFunction():
                    call = PythonCall(frame)
                    running[frame] = call, entered(call)
        elif event == "return" and frame in running:
            returned(*running.pop(frame), result)

    before = sys.getprofile()
    sys.setprofile(profile)
    try:
        yield
    finally:
        # cProfile is not a function that can be set again, but switches itself on.
        sys.setprofile(before if callable(before) else None)
        getattr(before, "enable", lambda: None)()


@lru_cache(maxsize=256)
def _positions(size: int) -> Tensor:
    drawn = np.random.default_rng(0).integers(size, size=_SAMPLED_ENTRIES)
    return torch.from_numpy(np.arange(size) if size <= _SAMPLED_ENTRIES else drawn)


def sample(tensor: Tensor) -> Sample:
    entries = tensor.detach().take(_positions(tensor.numel()).to(tensor.device))
    return Sample(tuple(tensor.shape), entries.cpu().double().numpy(), tensor.grad_fn is not None)


def site_of(call: PythonCall, results: Mapping[Path, Tensor], modules: Mapping[int, Any]) -> Site:
    owner = id(call.first) if id(call.first) in modules else None
    return Site(call.code, owner, tuple((path, tensor.shape) for path, tensor in results.items()))


class FoundTransition(NamedTuple):
    transition: Transition
    last_state: Sequence[Tensor]
    unrolled: bool = False
    """Whether autodiff goes back through the whole iteration."""


class TransitionSearch:
    """Records the calls inside `watch()`. `modules` are those that last from one evaluation to the next."""

    def __init__(self, modules: Mapping[int, Any], named: torch.nn.Module | None) -> None:
        self.modules, self._named = modules, named
        self.differentiates = False
        """Whether the loss runs a backward pass of its own, as for a time derivative."""
        self._calls: dict[Site, list[Call]] = defaultdict(list)
        self._last: dict[Site, dict[Path, Tensor]] = {}
        self._first_nodes: dict[Site, set[Any]] = {}
        self._returns: list[Site] = []
        self._callees: dict[Site, set[Site]] = defaultdict(set)

    def watch(self) -> Any:
        return watching(self._wanted, self._entered, self._returned)

    def _wanted(self, frame: FrameType) -> bool:
        self.differentiates |= frame.f_code is _engine_run_backward.__code__
        return _may_be_transition(frame.f_code, frame.f_globals.get("__name__"))

    def _entered(self, call: PythonCall) -> tuple[int, dict[Path, Sample]]:
        # A weight is no state, although a weight norm returns nearly the one that it is given.
        given = ((path, x) for path, x in tensors_in(call.arguments) if not isinstance(x, torch.nn.Parameter))
        with _disable_current_modes():
            return len(self._returns), {path: sample(tensor) for path, tensor in given}

    def _returned(self, call: PythonCall, entry: tuple[int, dict[Path, Sample]], result: Any) -> None:
        began, arguments = entry
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            results, shapes = dict(tensors_in(result)), {found.shape for found in arguments.values()}
            fitting = {path: tensor for path, tensor in results.items() if tensor.shape in shapes}
            if fitting:
                site = site_of(call, results, self.modules)
                numbers = tuple(value for value in call.arguments.values() if type(value) is int)
                self._calls[site].append(
                    Call(arguments, numbers, {path: sample(x) for path, x in fitting.items()})
                )
                self._last[site] = fitting
                self._first_nodes.setdefault(site, {x.grad_fn for x in fitting.values()} - {None})
                self._callees[site].update(self._returns[began:])
                self._returns.append(site)

    def transitions(self) -> dict[Site, FoundTransition]:
        named = self._named is not None
        found = {
            site: transition
            for site, calls in self._calls.items()
            if (not named or (site.owner == id(self._named) and site.code.co_name == "forward"))
            and (transition := recognise(calls, named))
        }
        return {site: self._found(site, found[site]) for site in innermost(found, self._callees)}

    def _found(self, site: Site, transition: Transition) -> FoundTransition:
        last = [self._last[site][path] for path in transition.state]
        unrolled = transition.calls > 1 and not self._first_nodes[site].isdisjoint(graph_of(*last))
        return FoundTransition(transition, [tensor.detach() for tensor in last], unrolled)


def graph_of(*tensors: Tensor) -> set[Any]:
    """The nodes of the autograd graph behind `tensors`."""
    seen: set[Any] = {None}
    pending: list[Any] = [tensor.grad_fn for tensor in tensors]
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += [parent for parent, _ in node.next_functions]
    return seen - {None}


@cache
def _may_be_transition(code: CodeType, module: str | None) -> bool:
    if code.co_flags & _RESUMABLE or not code.co_flags & inspect.CO_NEWLOCALS or not _parameter_names(code):
        return False
    if code.co_name.startswith("__torch_"):
        return False
    package = (module or "").partition(".")[0]
    if package == "torch":
        return code.co_name == "forward"
    return package not in {"numpy", "scipy", "array_api_compat", *sys.stdlib_module_names} and not (
        module or ""
    ).startswith(OUR_MACHINERY)
