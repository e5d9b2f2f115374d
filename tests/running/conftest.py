import importlib
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

HERE = Path(__file__).parent


@pytest.fixture
def toy(monkeypatch, tmp_path):
    """The module `toy`, importable by workers too, with an empty working directory."""
    monkeypatch.syspath_prepend(HERE)
    monkeypatch.chdir(tmp_path)
    return importlib.import_module("toy")


@pytest.fixture
def start(toy):
    """Start the toy command; whatever is left of it is killed after the test."""
    started = []

    def start(*arguments):
        command = [sys.executable, toy.__file__, "verify", *arguments]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def run(start):
    def run(*arguments):
        process = start(*arguments)
        output = process.communicate(timeout=200)
        return subprocess.CompletedProcess(arguments, process.returncode, *output)

    return run


@pytest.fixture
def stalled(toy):
    """Wait for a `stall` case; gives its worker, that worker's child and its parent."""

    def stalled():
        toy.wait_until(Path("stalled").exists)
        return [psutil.Process(int(pid)) for pid in Path("stalled").read_text().split()]

    return stalled


@pytest.fixture
def gone():
    def gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return gone
