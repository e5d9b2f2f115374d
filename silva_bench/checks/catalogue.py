"""The registry of checks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pkgutil import walk_packages
from typing import Any, Literal

from silva_bench.records import BACKENDS, Record
from silva_bench.subjects.definition import Subject
from silva_bench.subjects.modes import Mode
from silva_bench.subjects.signatures import CONSTRUCTIONS, CONVENTIONS
from silva_problems import Problem

Body = Callable[[Any], Iterable[Record]]


@dataclass(frozen=True, kw_only=True)
class Check:
    name: str
    function: str
    """The subject's function under test."""
    body: Body
    """Takes a `CheckContext` and yields records. Its docstring is the check's line in the documentation."""
    form: type[Problem] | None = None
    """Run on the problems of this form, users' included, unless `problems` names some."""
    problems: tuple[str, ...] = ()
    """With no `form` these only label the case, and the check brings its own equations."""
    modes: Callable[[Mode], bool] = lambda mode: True
    dtypes: tuple[str, ...] = ("float64",)
    backends: tuple[str, ...] = BACKENDS
    subjects: Callable[[Subject], bool] = lambda subject: True
    options: tuple[str, ...] = ()
    """Keywords that the function must name; otherwise the check is `unsupported`."""
    features: tuple[str, ...] = ()
    """A subject that lacks one of these is `unsupported` too."""
    optional: bool = False
    """Whether an exception is `refused` rather than `fail`."""
    cross: Literal["all", "modes", "cover", "first"] = "first"
    """What a compiling subject runs by default: every problem x mode x dtype; that, but further dtypes
    in the first mode only; enough to cover each problem, mode and dtype once; or the first mode only.
    Other subjects and thorough runs get "all"."""
    slow: bool = False
    """Whether `cross` also holds for subjects that do not compile."""
    costly: bool = False
    """Whether a compiling subject runs it only in thorough runs, as it shares no compilation."""
    shared: bool = False
    """Whether our own JAX backend runs it only in thorough runs, or when it is named: it costs a slow
    compilation, and tries code that the torch backend shares."""
    thorough: Literal["same", "longer", "only"] = "same"
    """A "longer" check reads `CheckContext.thorough`; an "only" check runs in thorough runs alone."""

    @property
    def construction(self) -> str:
        return CONVENTIONS[self.function].construction

    @property
    def summary(self) -> str:
        return " ".join((self.body.__doc__ or "").split("\n\n")[0].split())


_CHECKS: dict[tuple[str, str], Check] = {}


def check(name: str, function: str, **fields: Any) -> Callable[[Body], Body]:
    """Register the decorated function; `fields` are those of `Check`."""

    def register(body: Body) -> Body:
        entry = Check(name=name, function=function, body=body, **fields)
        if (entry.construction, name) in _CHECKS:
            raise ValueError(f"{entry.construction} has two checks named {name!r}")
        _CHECKS[entry.construction, name] = entry
        return body

    return register


@cache
def _import_checks() -> None:
    """Every module here. Planning is quick only if none imports a framework or SciPy at the top."""
    for module in walk_packages(import_module(__package__).__path__, f"{__package__}."):
        import_module(module.name)


def all_checks() -> dict[tuple[str, str], Check]:
    """By (construction, name), in an order that does not depend on what was imported first."""
    _import_checks()
    return dict(
        sorted(_CHECKS.items(), key=lambda item: (CONSTRUCTIONS.index(item[0][0]), item[1].body.__module__))
    )
