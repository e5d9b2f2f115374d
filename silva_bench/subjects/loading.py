"""From a name or `FILE.py:NAME` to a subject."""

import importlib
import importlib.util
import sys
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from silva_bench.errors import InputError, require_choice
from silva_bench.records import BACKENDS
from silva_bench.subjects.definition import Subject

ENTRY_POINTS = "silva_bench.subjects"
PEERS = {
    "silva-networks": "torch",
    "torchdeq": "torch",
    "torchdae": "torch",
    "torchdiffeq": "torch",
    "torchode": "torch",
    "torchopt": "torch",
    "xitorch": "torch",
    "diffrax": "jax",
    "lineax": "jax",
    "optimistix": "jax",
    "jaxopt": "jax",
    "jax-scipy": "jax",
    "jax-odeint": "jax",
    "jax-custom-root": "jax",
}


def package_of(name: str) -> str:
    """What to install for a backend or peer: JAX's own solvers come with it."""
    return "jax" if name.startswith("jax-") else name


def is_installed(name: str) -> bool:
    """Whether a backend or peer can be imported, without importing it."""
    name = package_of(name)
    modules = {"jax": ["jax", "equinox"]}.get(name, [name.replace("-", "_")])
    found = all(importlib.util.find_spec(module) for module in modules)
    return found and (name not in PEERS or is_installed(PEERS[name]))


def install_hint(name: str) -> str:
    name = package_of(name)
    if name in BACKENDS:
        return f"pip install 'silva-bench[{name}]'"
    # silva-networks pins NumPy below 2 but runs on 2.x.
    flags = "--no-deps certifi " if name == "silva-networks" else ""
    return f"{install_hint(PEERS[name])} && pip install {flags}{name}"


def subject_names() -> list[str]:
    """Our backends, the peers and those registered by entry point; planted faults are not listed."""
    return [*BACKENDS, *PEERS, *sorted(entry_points(group=ENTRY_POINTS).names)]


@cache
def load_subject(spec: str) -> Subject:
    found = _find(spec)
    if not isinstance(found, Subject):
        raise InputError(f"{spec} is of type {type(found).__name__}; make it with silva_bench.subject(...)")
    _require_installed(found.backend)
    return found


def _find(spec: str) -> Any:
    from silva_bench import faults
    from silva_bench.subjects import ours

    if spec in BACKENDS:
        return ours.build(spec)
    if spec in PEERS:
        _require_installed(spec)
        return importlib.import_module(f"silva_bench.subjects.peers.{spec.replace('-', '_')}").SUBJECT
    if names_a_file(spec):
        return load_object(spec)
    for entry in entry_points(group=ENTRY_POINTS, name=spec):
        return entry.load()
    # Loading the faults imports the frameworks, which a slip such as "torhc" should not wait for.
    planted = faults.planted() if "-" in spec else {}
    require_choice("subject", spec, [*subject_names(), *(name for name in planted if name[:3] == spec[:3])])
    return planted[spec].subject


def _require_installed(name: str) -> None:
    if not is_installed(name):
        raise InputError(f"{name} is not installed; run: {install_hint(name)}")


def names_a_file(spec: str) -> bool:
    return ":" in spec or spec.endswith(".py")


def load_object(spec: str) -> Any:
    """The object called NAME in FILE.py."""
    file, colon, name = spec.rpartition(":")
    if not colon or not file.endswith(".py") or not name:
        raise InputError(f"{spec!r} is not of the form FILE.py:NAME")
    if not Path(file).is_file():
        raise InputError(f"no such file: {file}")
    names = vars(_import_file(Path(file).resolve()))
    require_choice(f"name in {file}:", name, [key for key in names if not key.startswith("__")])
    return names[name]


@cache
def _import_file(path: Path) -> Any:
    # As for a script, the file's neighbours can be imported.
    sys.path.append(str(path.parent))
    spec = importlib.util.spec_from_file_location(f"silva_bench_file_{abs(hash(path))}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise InputError(f"importing {path} raised {type(error).__name__}: {error}") from error
    return module
