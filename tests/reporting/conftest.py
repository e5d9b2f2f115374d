"""Runs made from made-up records, their reports, and a browser to open them in."""

import itertools
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

from silva_bench.cli import main
from silva_bench.records import Record, Verdict
from silva_bench.running.store import write_run

HARDWARE = "Test CPU, 2 cores, 8 GiB"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture
def record():
    def make(subject="torch", verdict="pass", **fields):
        usual = {"backend": "torch", "construction": "equilibrium", "problem": "tanh", "check": "gradient"}
        return Record(subject=subject, verdict=Verdict(verdict), **usual | fields)

    return make


@pytest.fixture
def timing(record):
    def make(subject, seconds, width=64, **fields):
        measured = {"check": "width", "mode": "auto", "first_call_seconds": seconds, "peak_bytes": 1000}
        settings = {"width": width, "batch": 8}
        return record(subject, seconds=seconds, width=width, settings=settings, **measured | fields)

    return make


@pytest.fixture
def store(tmp_path):
    """Write records as a run, each as a case of its own, and return the folder."""
    numbers = itertools.count()

    def make(records, hardware=HARDWARE, **info):
        folder = tmp_path / f"run{next(numbers)}"
        usual = {
            "kind": "verify",
            "command": "silva-bench verify",
            "cases": len(records),
            "hardware": hardware,
        }
        with write_run(folder, usual | info) as run:
            for number, each in enumerate(records):
                run.append([replace(each, case=f"case{number}", hardware=hardware)])
        return folder

    return make


@pytest.fixture
def report(tmp_path):
    """Run the command on some runs, and return the report's folder."""
    numbers = itertools.count()

    def make(*arguments):
        out = tmp_path / f"report{next(numbers)}"
        assert main(["report", *map(str, arguments), "--out", str(out)]) == 0
        return out

    return make


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser):
    """As wide as a phone."""
    page, complaints = browser.new_page(viewport={"width": 390, "height": 800}), []
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("console", lambda message: complaints.append(message.text))
    yield page
    page.close()
    assert not complaints
