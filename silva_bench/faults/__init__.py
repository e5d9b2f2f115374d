"""Planted faults: small subjects, each with one realistic mistake, for `silva-bench selftest`.

A fault is a correct implementation with one part replaced. That implementation is itself a subject,
a *control*, which must pass: otherwise catching its faults would prove nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from silva_bench.subjects.definition import Subject, subject
from silva_bench.subjects.loading import is_installed

FRAMEWORK_PACKAGES = ("torch", "jax", "equinox")


@dataclass(frozen=True)
class Planted:
    subject: Subject
    mistake: str
    """Empty for a control."""


_PLANTED: dict[str, Planted] = {}


def plant(name: str, mistake: str, *, backend: str = "torch", **definition: Any) -> None:
    """Register a faulty subject, from any module of this package; `definition` goes to `subject`."""
    if name in _PLANTED or "-" not in name:
        raise ValueError(f"a fault needs a name of its own with a hyphen in it, unlike {name!r}")
    _PLANTED[name] = Planted(subject(name=name, backend=backend, **definition), mistake)


def control(name: str, **definition: Any) -> None:
    plant(name, "", **definition)


def planted() -> dict[str, Planted]:
    """The faults and controls of every installed backend."""
    for module in iter_modules(__path__):
        try:
            import_module(f"{__name__}.{module.name}")
        except ModuleNotFoundError as error:
            if error.name not in FRAMEWORK_PACKAGES:
                raise
    return {name: fault for name, fault in _PLANTED.items() if is_installed(fault.subject.backend)}


def plant_class(name: str, function: str, **definition: Any) -> Callable[[type], type]:
    """Plant the method `function` of a subclass of a control. Its docstring says what the mistake is."""

    def register(faulty: type) -> type:
        plant(name, faulty.__doc__ or "", **{function: getattr(faulty(), function)}, **definition)
        return faulty

    return register
