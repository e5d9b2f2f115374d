"""Refuse a user's function that cannot be called as the check will call it."""

import inspect
from typing import Any

from silva_bench.errors import InputError


def require_function(name: str, function: Any, *arguments: str) -> None:
    """`arguments` name what it will be given, in order."""
    if not callable(function):
        raise InputError(
            f"{name} must be a function or module, called as {name}({', '.join(arguments)}), "
            f"not {type(function).__name__}"
        )
    # A torch module takes any arguments, and hands them to `forward`.
    called = function.forward if hasattr(function, "named_parameters") else function
    try:
        inspect.signature(called, follow_wrapped=False).bind(*arguments)
    except TypeError as error:
        raise InputError(f"{name} is called as {name}({', '.join(arguments)}): {error}") from None
    except ValueError:  # a built-in function has no signature
        return
