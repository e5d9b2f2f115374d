"""Whose fault an exception is, and how it reads in a record."""

import traceback
from typing import Any


class Runaway(Exception):
    """Raised from inside a problem's equations, to stop a solver that would never stop."""


# These come from a slip in the code, not from a decision to report failure.
CRASHES = (NameError, LookupError, AttributeError, TypeError, ZeroDivisionError, AssertionError, Runaway)
MESSAGE_LENGTH = 400


class SubjectError(Exception):
    """The subject gave no answer. If it raised, its exception is the `__cause__`.

    Any other exception in a check is the harness's or the reference's.
    """

    def details(self) -> dict[str, Any]:
        return trace_of(self.__cause__) if self.__cause__ else {}


class NotConverged(SubjectError):
    """The subject flagged its own result as failed."""

    def __init__(self) -> None:
        super().__init__("the subject reports that it did not converge")


class NotOffered(Exception):
    """The subject has declared that it cannot take this problem. The argument is what it would need."""


class Returned(dict[str, Any]):
    """A subject's result, so that an entry which it left out is its fault and not the check's."""

    def __missing__(self, key: str) -> Any:
        raise SubjectError(f"the subject's result has no {key!r}")


def trace_of(error: BaseException) -> dict[str, Any]:
    return {"traceback": "".join(traceback.format_exception(error))}


def describe(error: BaseException) -> str:
    """One line; JAX buries the cause of an error in compiled code under a traceback."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    causes = [line for line in lines if "Error: " in line]
    return f"{type(error).__name__}: {(causes[-1] if causes else lines[0])[:MESSAGE_LENGTH]}"


def is_one_of(error: BaseException | None, types: tuple[type[BaseException], ...]) -> bool:
    """Compiled JAX code raises its own type, and keeps only the text of the original."""
    return isinstance(error, types) or any(f"{kind.__name__}: " in str(error) for kind in types)
