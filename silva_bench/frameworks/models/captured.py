"""What a function can reach without being given it, and the random generators that it may draw from."""

import random
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

# Functions of the frameworks themselves hold no model of the user's, and lead to a great many objects.
_LIBRARIES = {"torch", "jax", "jaxlib", "numpy", "scipy", "logging", "_pytest", *sys.stdlib_module_names}
_ATOMS = (str, bytes, int, float, type(None), type, ModuleType)


def reachable(*roots: Any) -> list[Any]:
    """The objects behind `roots`: in closures, named globals, defaults, containers and attributes."""
    found: dict[int, Any] = {}
    pending = list(roots)
    while pending:
        item = pending.pop()
        if not issubclass(type(item), _ATOMS) and id(item) not in found:
            found[id(item)] = item
            pending += _held_by(item)
    return list(found.values())


def _held_by(item: Any) -> Iterator[Any]:
    kind = type(item)
    if kind is FunctionType:
        yield from _used_by(item)
    elif kind is MethodType:
        yield from (item.__self__, item.__func__)
    elif kind is partial:
        yield from (item.func, item.args, item.keywords)
    elif issubclass(kind, dict):
        yield from dict.values(item)
    elif issubclass(kind, list | tuple):
        yield from item
    elif kind.__dictoffset__ and kind.__module__.partition(".")[0] not in sys.stdlib_module_names - {"types"}:
        yield from (object.__getattribute__(item, "__dict__"), getattr(kind, "forward", None))


def _used_by(function: FunctionType) -> Iterator[Any]:
    yield from (function.__defaults__, function.__kwdefaults__)
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # a variable that is not assigned yet
            continue
    if function.__globals__.get("__name__", "").partition(".")[0] not in _LIBRARIES:
        names = set(_names(function.__code__))
        for value in (function.__globals__[name] for name in names & function.__globals__.keys()):
            yield value
            if type(value) is ModuleType and value.__name__.partition(".")[0] not in _LIBRARIES:
                yield from (vars(value)[name] for name in names & vars(value).keys())


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def random_rewinder(objects: Iterable[Any]) -> Callable[[], None]:
    """Returns a function that puts the global generators, and those among `objects`, back as they are now."""
    steps: list[Callable[[], Any]] = [
        partial(random.setstate, random.getstate()),
        partial(np.random.set_state, np.random.get_state()),
    ]
    if torch := sys.modules.get("torch"):
        steps.append(partial(torch.set_rng_state, torch.get_rng_state()))
        if accelerator := torch.accelerator.current_accelerator(check_available=True):
            module = torch.get_device_module(accelerator)
            devices = range(torch.accelerator.device_count())
            steps += [partial(module.set_rng_state, module.get_rng_state(index), index) for index in devices]
    for item in objects:
        if type(item) is np.random.Generator:
            steps.append(partial(setattr, item.bit_generator, "state", item.bit_generator.state))
        elif type(item) is random.Random:
            steps.append(partial(item.setstate, item.getstate()))
        elif type(item) is np.random.RandomState or (torch and type(item) is torch.Generator):
            steps.append(partial(item.set_state, item.get_state()))

    def rewind() -> None:
        for step in steps:
            step()

    return rewind
