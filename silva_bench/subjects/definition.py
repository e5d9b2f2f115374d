"""A subject: plain functions, one or more per construction, and the modes to try them in."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from silva_bench.errors import InputError, require_choice
from silva_bench.records import BACKENDS, DTYPES
from silva_bench.subjects.dae_signatures import TAKE_A_TABLEAU
from silva_bench.subjects.methods import read_method
from silva_bench.subjects.modes import TRAITS, Mode, read_names
from silva_bench.subjects.signatures import CONVENTIONS, FEATURES

Modes = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Subject:
    """Code to verify or time, as `subject` describes it."""

    name: str
    backend: str
    functions: Mapping[str, Callable[..., Any]]
    modes: Mapping[str, Mapping[str, Mode]]
    lacks: frozenset[str]
    relative: bool
    jit: bool
    strict: bool
    errors: tuple[type[Exception], ...] = ()
    default_tol: Mapping[str, float] | None = None

    @property
    def constructions(self) -> list[str]:
        return list(dict.fromkeys(CONVENTIONS[function].construction for function in self.functions))

    @property
    def compiles(self) -> bool:
        return self.jit and self.backend == "jax"

    def modes_of(self, function: str) -> Mapping[str, Mode]:
        return self.modes.get(function) or {"": Mode()}

    def offers(self, function: str, option: str) -> bool:
        return option in inspect.signature(self.functions[function]).parameters


def subject(
    *,
    name: str,
    backend: str,
    modes: Mapping[str, Modes] | None = None,
    traits: Iterable[str] = (),
    lacks: Iterable[str] = (),
    relative: bool = False,
    jit: bool = True,
    strict: bool = False,
    errors: Iterable[type[Exception]] = (),
    default_tol: Mapping[str, float] | None = None,
    **functions: Callable[..., Any],
) -> Subject:
    """Describe code to verify, for `silva-bench verify --subject FILE.py:NAME`.

    Args:
        name: what records and baselines call it.
        backend: "torch" or "jax".
        modes: per function, the named ways to call it, the usual one first. Each is a dict of keywords,
            or a `Mode` if it has something to declare:
            `{"fixed_point": {"plain": {}, "fast": Mode({"memory": 5}, traits=["accelerated"])}}`.
        traits: those that hold in every mode; `Mode` lists them.
        lacks: features that it does not offer, from `signatures.FEATURES`; their checks are `unsupported`.
        relative: the promise that `tol` is relative to each row's 2-norm, at any scale. Without it the
            bounds also allow for absolute and max-norm tolerances.
        jit: whether JAX functions are called under `jax.jit`.
        strict: whether a refusal counts as a failure.
        errors: the exception types by which it reports a failed solve or bad input. If it names any, every
            other type counts as a crash.
        default_tol: by dtype, the tolerance that it meets when given neither `tol` nor `max_iter`, such as
            `{"float64": 1e-10, "float32": 1e-6}`. Its own defaults are then verified too.
        **functions: what it offers, such as `fixed_point=solve`. `silva_bench.subjects.signatures` lists
            the functions and how each is called.

    Raises:
        InputError: if a declaration is unknown, or a function cannot be called as its name requires.
    """
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"a subject's name must be a non-empty string, not {name!r}")
    require_choice("backend", backend, BACKENDS)
    if not functions:
        raise InputError(f"subject {name!r} offers nothing; give one of {', '.join(CONVENTIONS)}")
    for key, function in functions.items():
        require_choice("subject function", key, CONVENTIONS)
        if not callable(function):
            raise InputError(f"{key} of subject {name!r} must be a function, not {type(function).__name__}")
    if not isinstance(modes, Mapping | None):
        raise InputError("modes must be a dict, such as {'fixed_point': {'fast': {'solver': 'anderson'}}}")
    for key in modes or {}:
        require_choice("function in modes", key, functions)
    traits = read_names("traits", traits, TRAITS)
    _require_applicable(traits, functions)
    declared = {key: _read_modes(key, functions[key], (modes or {}).get(key), traits) for key in functions}
    for key, function in functions.items():
        _check_signature(key, function, declared[key])
    if default_tol is not None and not _is_tolerance_by_dtype(default_tol):
        raise InputError(
            f"default_tol must map {' and '.join(DTYPES)} to numbers from 0 to 1, not {default_tol!r}"
        )
    return Subject(
        name=name,
        backend=backend,
        functions=functions,
        modes=declared,
        lacks=read_names("lacks", lacks, FEATURES),
        relative=relative,
        jit=jit,
        strict=strict,
        errors=_read_errors(errors),
        default_tol=default_tol,
    )


def _is_tolerance_by_dtype(tolerances: Any) -> bool:
    by_dtype = isinstance(tolerances, Mapping) and set(tolerances) == set(DTYPES)
    return by_dtype and all(isinstance(tol, float) and 0 < tol < 1 for tol in tolerances.values())


def _read_errors(errors: Any) -> tuple[type[Exception], ...]:
    listed = tuple(errors) if isinstance(errors, Iterable) else (None,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in listed):
        raise InputError(f"errors must be a list of exception types, not {errors!r}")
    return listed


def _check_signature(key: str, function: Callable[..., Any], modes: Modes) -> None:
    _, positional, keywords = CONVENTIONS[key]
    for options in modes.values():
        try:
            inspect.signature(function).bind(*range(positional), **{**dict.fromkeys(keywords), **options})
        except TypeError as error:
            raise InputError(
                f"{key} is called with {positional} arguments, its mode's options and {', '.join(keywords)}, "
                f"but its signature does not fit: {error}"
            ) from None


def _read_modes(
    key: str, function: Callable[..., Any], modes: Modes | None, traits: Iterable[str]
) -> dict[str, Mode]:
    modes = modes or {"": {}}
    if not isinstance(modes, Mapping) or not all(isinstance(value, Mapping) for value in modes.values()):
        raise InputError(f"modes[{key!r}] must map each mode's name to a dict of keywords")
    shared, declared = [trait for trait in traits if key in TRAITS[trait]], {}
    for name, keywords in modes.items():
        if not isinstance(name, str):
            raise InputError(f"a mode's name must be a string, not {name!r}")
        try:
            inspect.signature(function).bind_partial(**keywords)
            mode = keywords if isinstance(keywords, Mode) else Mode(keywords)
            declared[name] = mode.with_traits(shared)
            _require_applicable(mode.traits, [key])
            if key in TAKE_A_TABLEAU:
                read_method(mode.tableau)
        except (TypeError, InputError) as error:
            raise InputError(f"mode {name!r} does not fit {key}: {error}") from None
    return declared


def _require_applicable(traits: Iterable[str], functions: Iterable[str]) -> None:
    for trait in traits:
        if set(TRAITS[trait]).isdisjoint(functions):
            raise InputError(f"the trait {trait!r} applies only to {', '.join(TRAITS[trait])}")
