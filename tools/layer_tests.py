"""The layers' own tests on torch as trials: one that a mutant fails shows a changed result."""

import contextlib
import io
from collections.abc import Callable, Generator, Sequence

import pytest

from tools.trials import ROOT, WITNESS_SECONDS, Trial, stored, traced

FOLDER = ROOT / "tests" / "core"
# Without xdist and the other plug-ins, a session starts several times as fast.
OPTIONS = ["--rootdir", str(ROOT), "--disable-plugin-autoload", "-p", "no:cacheprovider", "--assert=plain"]


def _run(plugin: object, *arguments: str) -> None:
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = pytest.main([*OPTIONS, "--tb=no", *arguments], plugins=[plugin])
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED):
        raise RuntimeError(output.getvalue())


def _on_torch(item: pytest.Function) -> bool:
    if "on" in item.fixturenames:
        return item.callspec.params["on"] == "torch"
    return "on_torch" in item.fixturenames and "on_jax" not in item.fixturenames


class _Tracing:
    def __init__(self, known: dict[str, Trial]) -> None:
        self.known, self.names = known, list[str]()

    def pytest_collection_modifyitems(self, items: list[pytest.Function]) -> None:
        self.names = [item.nodeid for item in items if _on_torch(item)]
        items[:] = [item for item in items if _on_torch(item) and item.nodeid not in self.known]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Function) -> Generator[None]:
        trial = Trial(item.nodeid, (item.originalname, item.path.name), item.nodeid, lines={})
        self.known[item.nodeid] = trial
        with traced(trial, WITNESS_SECONDS):
            yield
            trial.passed = True


def traced_tests() -> list[Trial]:
    with stored("tests") as known:
        _run(tracing := _Tracing(known), str(FOLDER))
    return [known[name] for name in tracing.names if name in known]


class _FirstFailure:
    def __init__(self, trials: Sequence[Trial], begin: Callable[[Trial], None]) -> None:
        self.trials, self.begin, self.failed = {trial.name: trial for trial in trials}, begin, ""

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        by_name = {item.nodeid: item for item in items}
        items[:] = [by_name[name] for name in self.trials]

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.begin(self.trials[nodeid])

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self.failed = report.nodeid


def first_failure(trials: Sequence[Trial], begin: Callable[[Trial], None]) -> str:
    """The name of the first of these tests that fails, if any does. `begin` is called before each."""
    watcher = _FirstFailure(trials, begin)
    _run(watcher, "-x", *{str(ROOT / name.partition("::")[0]) for name in watcher.trials})
    return watcher.failed
