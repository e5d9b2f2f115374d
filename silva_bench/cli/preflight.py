"""Finding out, before any work starts, whether the subjects, devices and cluster are there."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from importlib.util import find_spec
from io import StringIO
from typing import Any

from silva_bench.errors import InputError
from silva_bench.records import BACKENDS, Case, Record, Verdict
from silva_bench.running import run_cases
from silva_bench.subjects import install_hint, is_installed, load_subject
from silva_bench.subjects.loading import load_object, names_a_file

# Loading a subject imports its framework, which a short --timeout was not meant to cover.
IMPORT_SECONDS = 30.0


def installed_backends() -> tuple[str, ...]:
    """The default subjects. Says which backend is absent."""
    absent = [backend for backend in BACKENDS if not is_installed(backend)]
    if len(absent) == len(BACKENDS):
        raise InputError(f"neither torch nor JAX is installed; run: {' or '.join(map(install_hint, absent))}")
    for backend in absent:
        print(
            f"Skipping {backend}, which is not installed; to add it: {install_hint(backend)}", file=sys.stderr
        )
    return tuple(backend for backend in BACKENDS if backend not in absent)


def require_loadable(
    subjects: Sequence[str], problems: Sequence[str], timeout: float, kind: str = "problem"
) -> None:
    """Load what the user named. Other people's code goes to a worker first, in case it crashes or hangs."""
    attempts = [_attempt("try_loading", spec, check="subject") for spec in subjects if spec not in BACKENDS]
    attempts += [_attempt("try_loading", spec, check=kind) for spec in problems if names_a_file(spec)]
    for outcome in list(run_cases(attempts, timeout=max(timeout, IMPORT_SECONDS))):
        record = outcome.records[0]
        if record.verdict == Verdict.REFUSED:
            raise InputError(record.message)
        if record.failed:
            raise InputError(f"cannot load the {record.check} {record.subject}: {record.message}")
    with redirect_stdout(StringIO()):
        for attempt in attempts:
            _load(attempt)
    spec_of: dict[str, str] = {}
    for spec in subjects:
        name = load_subject(spec).name
        if spec_of.setdefault(name, spec) != spec:
            raise InputError(f"{spec_of[name]} and {spec} are both named {name!r}; rename one")


def require_runnable(cases: Sequence[Case], scheduler: str | None) -> None:
    """Refuse a cluster that does not answer, or a device that is not there."""
    if scheduler:
        if not find_spec("distributed"):
            raise InputError("--scheduler needs Dask; run: pip install 'silva-bench[dask]'")
        from silva_bench.running.cluster import connect

        connect(scheduler).close()
    places = sorted({(case.backend, case.device) for case in cases if case.device != "cpu"})
    attempts = [_attempt("try_device", backend, backend=backend, device=device) for backend, device in places]
    for outcome in list(run_cases(attempts, scheduler=scheduler)):
        if (record := outcome.records[0]).failed:
            raise InputError(f"{record.backend} cannot use the device {record.device}: {record.message}")


def try_loading(case: Case) -> Iterator[Record]:
    try:
        _load(case)
    except InputError as error:
        yield case.record(Verdict.REFUSED, message=str(error))
    else:
        yield case.record(Verdict.PASS)


def try_device(case: Case) -> Iterator[Record]:
    """A worker opens the device before it calls any job, so getting here is the proof."""
    yield case.record(Verdict.PASS)


def _load(attempt: Case) -> object:
    return load_subject(attempt.subject) if attempt.check == "subject" else load_object(attempt.subject)


def _attempt(function: str, spec: str, **fields: Any) -> Case:
    blank: dict[str, Any] = dict.fromkeys(["backend", "construction", "problem", "check"], "")
    return Case(job=f"{__name__}:{function}", subject=spec, **blank | fields)
