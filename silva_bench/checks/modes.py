"""What a mode's name and keywords declare, as predicates for `Check.modes`."""

from collections.abc import Callable, Mapping
from typing import Any

Keywords = Mapping[str, Any]
Predicate = Callable[[str, Keywords], bool]


def _words(mode: str, keywords: Keywords) -> str:
    return " ".join([mode, *(value for value in keywords.values() if isinstance(value, str))]).lower()


def solver_is(*names: str) -> Predicate:
    """The forward solver is named by the mode or by its keyword `solver`."""
    return lambda mode, keywords: any(name in f"{mode} {keywords.get('solver')}".lower() for name in names)


def policy_is(*policies: str) -> Predicate:
    return lambda mode, keywords: keywords.get("backward", "implicit") in policies


def both(first: Predicate, second: Predicate) -> Predicate:
    return lambda mode, keywords: first(mode, keywords) and second(mode, keywords)


exact = policy_is("implicit")


def loud_backward(mode: str, keywords: Keywords) -> bool:
    """With `on_failure="ignore"` the user has asked not to hear of a failed adjoint."""
    return exact(mode, keywords) and keywords.get("on_failure") != "ignore"


def solves(mode: str, keywords: Keywords) -> bool:
    """Unrolling takes a fixed number of steps instead."""
    return keywords.get("backward") != "unrolled"


def matrix_free(mode: str, keywords: Keywords) -> bool:
    words = _words(mode, keywords).replace("_", "-")
    dense = "dense" in words or ("newton" in words and "krylov" not in words)
    return not dense and any(word in words for word in ("gmres", "krylov", "matrix-free"))
