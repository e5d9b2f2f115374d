"""Our two backends as subjects, through their public modules.

Each part has `FUNCTIONS`, whose first argument is the backend's name, and `MODES`. Parts import a
framework only when called, so that planning a run stays quick.
"""

from functools import partial
from importlib import import_module
from typing import Any

from silva_bench.errors import ConvergenceError, InputError
from silva_bench.subjects.definition import Subject, subject

DOCUMENTED_TOLERANCE = {"float64": 1e-10, "float32": 1e-6}
PARTS = [
    "solves",
    "dae",
    "ode",
    "layers",
    "built_in",
]


def public_module(backend: str) -> Any:
    return import_module(f"silva_bench.{backend}")


def given(**options: Any) -> dict[str, Any]:
    """Those that are not None, so that the layers' own defaults are what gets verified."""
    return {name: value for name, value in options.items() if value is not None}


def config_of(backend: str, **settings: Any) -> Any:
    """None if nothing is set, for the same reason."""
    settings = given(**settings)
    return public_module(backend).SolverConfig(**settings) if settings else None


def flagging(flag_rows: bool, settings: dict[str, Any]) -> dict[str, Any]:
    """The layers' settings for the option `flag_rows`."""
    return settings | {"on_failure": "ignore"} if flag_rows else settings


def build(backend: str) -> Subject:
    parts = [import_module(f"{__name__}.{part}") for part in PARTS]
    functions: dict[str, Any] = {
        name: partial(function, backend) for part in parts for name, function in part.FUNCTIONS.items()
    }
    modes = {name: modes for part in parts for name, modes in part.MODES.items()}
    return subject(
        name=backend,
        backend=backend,
        modes=modes,
        relative=True,
        strict=True,
        default_tol=DOCUMENTED_TOLERANCE,
        errors=(ConvergenceError, InputError),
        **functions,
    )
