"""The pytest plug-in: a subject's checks as ordinary test items.

pytest loads this module in every suite, so whatever is slow to import is in `pytest_items`.
"""

from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import pytest


def verify_tests(
    subject: str, *, baseline: str | Path | None = None, **selection: Any
) -> Callable[..., None]:
    """A test with one item per case of `silva-bench verify`. Assign it to a name that starts with `test`.

    Args:
        subject: a registered name or `FILE.py:NAME`. Paths are relative to the test file.
        baseline: a TOML file of known failures, which become `xfail`.
        **selection: what to run, as the options of `verify` choose it. `problems`, `constructions`, `checks`,
            `modes` and `dtypes` are lists of names, by default all; `seed` is 0, `device` is "cpu" and
            `thorough` is False unless given.
    """

    @pytest.mark.silva_bench(subject=subject, baseline=baseline, selection=selection)
    def test(silva_item: Any, silva_worker: Any, request: pytest.FixtureRequest) -> None:
        silva_item.run(silva_worker, request.node)

    return test


class _EarnedPass:
    """Fails a session in which every item that ran of some `verify_tests` call had nothing to judge."""

    def __init__(self) -> None:
        self.judged: dict[str, bool] = {}

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, None]:
        report = (yield).get_result()
        # An attribute of the report also reaches the controller of pytest-xdist.
        if report.when == "call" and "silva_item" in getattr(item, "fixturenames", ()):
            report.silva_selection = item.nodeid.removesuffix(item.name) + item.name.partition("[")[0]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if selection := getattr(report, "silva_selection", ""):
            judged = not report.skipped or hasattr(report, "wasxfail")
            self.judged[selection] = self.judged.get(selection, False) or judged

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # A worker of pytest-xdist has seen only some of the items.
        if not (session.exitstatus or all(self.judged.values()) or hasattr(session.config, "workerinput")):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for selection in (name for name, judged in self.judged.items() if not judged):
            terminalreporter.line(
                f"FAILED {selection} - nothing was verified: every item was skipped", red=True
            )


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("silva_timeout", "seconds allowed to each case made by silva_bench.verify_tests")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "silva_bench: an item made by silva_bench.verify_tests")
    config.pluginmanager.register(_EarnedPass())


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    marker = metafunc.definition.get_closest_marker("silva_bench")
    if marker and "silva_item" in metafunc.fixturenames:
        from silva_bench.pytest_items import plan_items

        items = plan_items(metafunc.config, metafunc.definition.path.parent, **marker.kwargs)
        metafunc.parametrize("silva_item", items, ids=[item.name for item in items])


@pytest.fixture(scope="session")
def silva_worker(pytestconfig: pytest.Config) -> Iterator[Any]:
    """The process that cases run in, so that a crash or hang fails one item and not the suite."""
    from silva_bench.pytest_items import configured_timeout
    from silva_bench.running.worker import Worker

    worker = Worker(configured_timeout(pytestconfig))
    yield worker
    worker.close()
