"""A worker process seen from outside: started on demand, watched, and replaced when it dies."""

import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from multiprocessing.connection import Pipe

import psutil

from silva_bench.records import Case, Outcome, Record
from silva_bench.running.encoding import decode
from silva_bench.running.provenance import hardware
from silva_bench.running.serve import FINISHED, STARTED, unfinished
from silva_bench.running.xla import quick_compilation_flags

_PROGRAM = "from silva_bench.running.serve import main; main()"
_POLL_SECONDS = 0.05
_STARTUP_SECONDS = 300.0
_OUTPUT_BYTES_KEPT = 4000
_OUTPUT_BYTES_LIMIT = 2**30
# Compiled programs pile up in a process, so a large one is replaced between groups.
_RETIRE_BYTES = 2 * 2**30

_ONE_THREAD = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class Worker:
    """Runs cases one at a time. A crash or hang costs the case that it happens in."""

    def __init__(
        self, timeout: float, *, directory: str | None = None, environment: Mapping[str, str] = os.environ
    ) -> None:
        self._timeout = timeout
        self._directory = directory
        self._inherited = environment
        self._process: _Process | None = None
        self._previous: Case | None = None
        self._accelerator = ""
        self.cancelled = threading.Event()
        """Set it from another thread to abandon the case in progress."""

    def run(self, case: Case) -> Outcome:
        if self._process and self._previous and self._needs_fresh(self._process, self._previous, case):
            self.close()
        self._process = process = self._process or _Process(
            _environment(self._inherited, case), self._directory
        )
        self._previous, self._accelerator = case, ""
        records: list[Record] = []
        process.output.truncate(0)
        if stopped := self._collect(process, case, records):
            records.append(replace(stopped, details={"output": process.recent_output()}))
            self.close()
        machine = ", ".join(filter(None, [hardware(), self._accelerator]))
        return stamp(case, records or [unfinished(case, "the check gave no record")], machine)

    def close(self) -> None:
        if self._process:
            self._process.close()
            self._process = None

    @staticmethod
    def _needs_fresh(process: "_Process", previous: Case, case: Case) -> bool:
        if process.popen.poll() is not None or isolation(previous) != isolation(case):
            return True
        if case.memory_cap is not None and process.resident_bytes() > case.memory_cap / 2:
            return True  # what earlier cases left behind must not count against this one
        return (previous.group != case.group or not case.group) and process.resident_bytes() > _RETIRE_BYTES

    def _collect(self, process: "_Process", case: Case, records: list[Record]) -> Record | None:
        """Append the case's records as they come. If it does not finish, return the record that says why."""
        limit = case.time_cap or self._timeout
        deadline = time.monotonic() + _STARTUP_SECONDS
        with suppress(EOFError, ConnectionError):
            process.connection.send(case)
            while not self.cancelled.is_set():
                if process.connection.poll(_POLL_SECONDS):
                    message = process.connection.recv_bytes()
                    if message == FINISHED:
                        return None
                    if message.startswith(STARTED):
                        self._accelerator = message.removeprefix(STARTED).decode()
                        deadline = time.monotonic() + limit
                    else:
                        records.append(_received(case, message))
                elif process.popen.poll() is not None:
                    break
                if time.monotonic() > deadline:
                    if case.time_cap:
                        return unfinished(case, f"over the time cap of {limit:g} s", capped=True)
                    return unfinished(case, f"timed out after {limit:g} s; --timeout allows more")
                if process.resident_bytes() > (cap := case.memory_cap or math.inf):
                    return unfinished(case, f"over the memory cap of {cap / 2**20:,.0f} MiB", capped=True)
                if process.output_bytes() > _OUTPUT_BYTES_LIMIT:
                    return unfinished(case, f"printed more than {_OUTPUT_BYTES_LIMIT // 2**30} GiB")
        return unfinished(case, "cancelled") if self.cancelled.is_set() else _death(case, process)


def isolation(case: Case) -> tuple[bool, str, list[str]]:
    """Cases may share a process only if this is equal: a user's file may change global state."""
    return case.timed, case.device, [spec for spec in (case.subject, case.problem) if ".py:" in spec]


def stamp(case: Case, records: list[Record], machine: str) -> Outcome:
    return Outcome(
        case, [replace(r, case=case.id, settings=case.settings, hardware=machine) for r in records]
    )


def _received(case: Case, message: bytes) -> Record:
    try:
        return decode(json.loads(message))
    except ValueError as error:
        return unfinished(case, f"the check gave a malformed record: {error}")


def _death(case: Case, process: "_Process") -> Record:
    with suppress(subprocess.TimeoutExpired):
        process.popen.wait(5)
    code = process.popen.returncode
    if code == -signal.SIGKILL:
        message = "the worker was killed, most likely for lack of memory"
        return unfinished(case, message, capped=case.memory_cap is not None)
    how = signal.strsignal(-code) if code and code < 0 else f"exit status {code}"
    return unfinished(case, f"the worker died: {how}")


def _environment(inherited: Mapping[str, str], case: Case) -> dict[str, str]:
    environment = {**inherited, "PYTHONPATH": os.pathsep.join(sys.path), "PYTHONUNBUFFERED": "1"}
    # Left alone, JAX opens every GPU that it finds, and takes most of the first one's memory at once.
    environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if case.device == "cpu":
        environment["JAX_PLATFORMS"] = "cpu"
    if case.timed:
        return environment
    flags = f"{quick_compilation_flags()} {environment.get('XLA_FLAGS', '')}".strip()
    return environment | dict.fromkeys(_ONE_THREAD, "1") | {"XLA_FLAGS": flags}


class _Process:
    """A fresh interpreter (forking one that has framework threads deadlocks), in a group of its own."""

    def __init__(self, environment: dict[str, str], directory: str | None) -> None:
        self._resources = ExitStack()
        self.output = self._resources.enter_context(tempfile.TemporaryFile("a+b", buffering=0))  # noqa: SIM115
        self.connection, theirs = Pipe()
        their_lifeline, lifeline = Pipe(duplex=False)
        self._resources.enter_context(self.connection)
        self._resources.enter_context(lifeline)
        with theirs, their_lifeline:
            descriptors = (theirs.fileno(), their_lifeline.fileno())
            self.popen = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, *map(str, descriptors)],
                cwd=directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=self.output,
                stderr=self.output,
                pass_fds=descriptors,
                start_new_session=True,
            )
        self._statistics = psutil.Process(self.popen.pid)

    def resident_bytes(self) -> int:
        with suppress(psutil.NoSuchProcess):
            return self._statistics.memory_info().rss
        return 0

    def output_bytes(self) -> int:
        return os.fstat(self.output.fileno()).st_size

    def recent_output(self) -> str:
        start = max(0, self.output_bytes() - _OUTPUT_BYTES_KEPT)
        return os.pread(self.output.fileno(), _OUTPUT_BYTES_KEPT, start).decode(errors="replace")

    def close(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()
        self._resources.close()
