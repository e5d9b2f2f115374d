"""What a run was made with: code, packages and hardware."""

import hashlib
import os
import platform
import shutil
import site
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import psutil

_OUR_PACKAGES = ("silva_bench", "silva_problems", "silva_reference")
_DISTRIBUTIONS = (
    *("silva-bench", "numpy", "scipy", "mpmath", "array-api-compat", "memray"),
    *("torch", "jax", "jaxlib", "equinox", "optax"),
    *("silva-networks", "torchdeq", "torchdae", "optimistix", "lineax", "jaxopt"),
    *("diffrax", "torchdiffeq", "torchode", "torchopt", "xitorch"),
)


def versions() -> dict[str, str]:
    """Python, and each installed package that can change a result."""
    found = {"python": platform.python_version()}
    for name in _DISTRIBUTIONS:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def code_digest(user_files: Sequence[Path] = ()) -> str:
    """A hash of our source, `user_files` and what they imported. It sees uncommitted edits too."""
    specs = [find_spec(package) for package in _OUR_PACKAGES]
    roots = [Path(spec.origin).parent for spec in specs if spec and spec.origin]
    digest = hashlib.sha256()
    ours = [path for root in roots for path in sorted(root.rglob("*.py"))]
    for path in [*ours, *user_files, *sorted(_modules_outside(roots) if user_files else ())]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _modules_outside(roots: list[Path]) -> set[Path]:
    """The source files of the imported modules that belong neither to Python nor to an installed package."""
    installed = (sys.prefix, sys.base_prefix, site.getusersitepackages(), *map(str, roots))
    # Not getattr, which makes lazy modules load.
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    paths = (Path(file) for file in files if isinstance(file, str) and not file.startswith(installed))
    return {path for path in paths if path.is_file()}


def commit() -> str | None:
    """The commit of the project in the working directory, if it is under git."""
    if not shutil.which("git"):
        return None
    # Not `git describe --dirty`, which rewrites the index, and leaves its lock behind if that write fails.
    head, changes = (
        subprocess.run(["git", "--no-optional-locks", *words], capture_output=True, text=True).stdout.strip()
        for words in (["rev-parse", "--verify", "HEAD"], ["status", "--porcelain", "--untracked-files=no"])
    )
    return f"{head}-dirty" if head and changes else head or None


def cores() -> int:
    """The cores that this process may use, which under Slurm or taskset is not all of them."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def thread_settings() -> dict[str, str]:
    names = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "XLA_FLAGS")
    return {name: os.environ[name] for name in names if name in os.environ}


@cache
def hardware() -> str:
    """One line that is equal for equal machines."""
    gibibytes = round(psutil.virtual_memory().total / 2**30)
    return f"{_processor()}, {cores()} cores, {gibibytes} GiB"


def _processor() -> str:
    if sys.platform == "darwin":
        return subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(models, platform.machine())
