"""The problem registry. One name may have several forms, such as an ODE and its DAE."""

from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, TypeVar

from array_api_compat import device

from silva_problems.namespace import with_layers

Array = Any
Namespace = Any


@dataclass(frozen=True, kw_only=True)
class Problem:
    """Base of all forms. A subclass adds the equations and their reference."""

    name: str
    summary: str = ""
    in_gate: bool = True
    """Whether `verify` runs it unasked. If not, the checks of its form still run it by name."""
    constructions: ClassVar[tuple[str, ...]] = ()


Form = TypeVar("Form", bound=Problem)
_REGISTERED: dict[tuple[str, type], Problem] = {}


def register(problem: Form) -> Form:
    key = (problem.name, type(problem))
    if key in _REGISTERED:
        raise ValueError(f"{type(problem).__name__} {problem.name!r} is already registered")
    _REGISTERED[key] = problem
    return problem


def registered(form: type[Form]) -> dict[str, Form]:
    """The problems of one form, by name."""
    return {problem.name: problem for problem in _REGISTERED.values() if isinstance(problem, form)}


def all_problems() -> list[Problem]:
    return list(_REGISTERED.values())


@cache
def numpy_namespace() -> Namespace:
    """NumPy as equations expect it: with the layers, and the array API's names, which NumPy 1.26 lacks."""
    import array_api_compat.numpy

    return with_layers(array_api_compat.numpy)


def constant(xp: Namespace, values: Any, like: Array) -> Array:
    """`values` with the dtype and device of `like`."""
    return xp.asarray(values, dtype=like.dtype, device=device(like))
