"""A command whose cases misbehave on request, so that the runner is tested with no framework."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from silva_bench.records import Case, Verdict

MARKUP = "<script>[/bold] 'a' \"b\" | =1 \x1b[2J\x00"


def case(check, **fields):
    names = {"job": "toy:job", "subject": "toy", "backend": "none", "construction": "c", "problem": "p"}
    return Case(check=check, **names | fields)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


def job(case):
    started = time.time()
    match case.check.partition("-")[0]:
        case "noisy":
            print("{not a record")
            os.write(1, b"\xff" * 200_000)
        case "raise":
            yield case.record(Verdict.PASS, quantity="before")
            raise ZeroDivisionError("on purpose")
        case "exit":
            sys.exit(0)
        case "abort":
            print("last words")
            os.abort()
        case "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        case "hang":
            ctypes.PyDLL(None).sleep(600)  # native code that keeps the interpreter lock
        case "hog":
            ballast = b"x" * 400 * 2**20
            time.sleep(600 * bool(ballast))
        case "huge":
            bytearray(2**60)
        case "silent":
            return
        case "nap":
            time.sleep(0.2)
        case "stall" if not Path("stalled").exists():  # only the first time
            child = subprocess.Popen(["sleep", "600"])
            Path("pids").write_text(f"{os.getpid()} {child.pid} {os.getppid()}")
            Path("pids").rename("stalled")
            ctypes.PyDLL(None).sleep(600)
        case "wrong" if not Path("mended").exists():
            numbers = {"error": 0.5, "bound": 1e-9, "expected": "2", "observed": "3"}
            yield case.record(Verdict.FAIL, quantity="z", message=MARKUP, **numbers)
            return
    where = {"pid": os.getpid(), "threads": os.environ.get("OMP_NUM_THREADS"), "span": [started, time.time()]}
    yield case.record(Verdict.PASS, quantity="z", details=where | {"xla": os.environ.get("XLA_FLAGS", "")})


def main():
    from silva_bench import cli
    from silva_bench.cli import verify
    from silva_bench.cli.driver import drive
    from silva_bench.cli.options import run_command

    @run_command
    def command(options, checks: str = "fine", timed: bool = False, conclude: bool = False):
        def count(records):
            yield case("count").record(Verdict.PASS, observed=str(len(records)))

        cases = [case(check, timed=timed) for check in checks.split(",") if check]
        drive(cases, options, conclude=count if conclude else None, gate_on_conclusions=conclude)

    verify.command = command
    return cli.main()


if __name__ == "__main__":
    sys.exit(main())
