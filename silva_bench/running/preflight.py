"""Finding out, before any work starts, whether the subjects, devices and cluster are there."""

from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from importlib import import_module
from importlib.util import find_spec
from io import StringIO

from silva_bench.errors import InputError
from silva_bench.records import BACKENDS, Case, Record, Verdict
from silva_bench.running.executor import run_cases

_NEEDS = {"torch": ("torch",), "jax": ("jax", "equinox")}


def is_installed(backend: str) -> bool:
    return all(find_spec(module) for module in _NEEDS[backend])


def install_hint(backend: str) -> str:
    return f"pip install {'torch' if backend == 'torch' else 'jax equinox optax'}"


def installed_backends() -> tuple[str, ...]:
    installed = tuple(filter(is_installed, BACKENDS))
    if not installed:
        hints = " or ".join(f"`{install_hint(backend)}`" for backend in BACKENDS)
        raise InputError(f"neither torch nor JAX is installed; run {hints}")
    return installed


def require_loadable(subjects: Sequence[str], timeout: float) -> None:
    """Load each subject. Other people's code goes to a worker first, where a crash or hang is survived."""
    from silva_bench.subjects import load_subject

    for backend in BACKENDS:
        if backend in subjects and not is_installed(backend):
            raise InputError(f"the {backend} backend is not installed; run `{install_hint(backend)}`")
    job = f"{__name__}:try_loading"
    trials = [
        Case(job=job, subject=subject, backend="", construction="", problem="", check="import")
        for subject in subjects
        if subject not in BACKENDS
    ]
    for outcome in list(run_cases(trials, timeout=timeout)):
        record = outcome.records[0]
        if record.verdict == Verdict.REFUSED:
            raise InputError(record.message)
        if record.failed:
            raise InputError(f"cannot load the subject {record.subject}: {record.message}")
    with redirect_stdout(StringIO()):
        for trial in trials:
            load_subject(trial.subject)


def try_loading(case: Case) -> Iterator[Record]:
    from silva_bench.subjects import load_subject

    try:
        load_subject(case.subject)
    except InputError as error:
        yield case.record(Verdict.REFUSED, message=str(error))
    else:
        yield case.record(Verdict.PASS)


def require_runnable(cases: Sequence[Case], scheduler: str | None) -> None:
    """Refuse a cluster that does not answer, or a device that is not there."""
    if scheduler:
        if not find_spec("distributed"):
            raise InputError("--scheduler needs Dask; run `pip install 'dask[distributed]'`")
        from silva_bench.running.cluster import connect

        connect(scheduler).close()
    places = {(case.backend, case.device) for case in cases if case.device != "cpu"}
    job = f"{__name__}:try_device"
    trials = [
        Case(
            job=job,
            subject=backend,
            backend=backend,
            device=device,
            construction="",
            problem="",
            check="device",
        )
        for backend, device in sorted(places)
    ]
    for outcome in list(run_cases(trials, scheduler=scheduler)):
        if (record := outcome.records[0]).failed:
            raise InputError(f"{record.backend} cannot use the device {record.device}: {record.message}")


def try_device(case: Case) -> Iterator[Record]:
    framework = import_module(case.backend)
    if case.backend == "torch":
        framework.zeros(1, device=case.device)
    else:
        kind, _, index = case.device.partition(":")
        framework.devices(kind)[int(index or 0)]
    yield case.record(Verdict.PASS)
