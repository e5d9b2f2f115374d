import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from silva_bench.running import read_run


def test_a_passing_run_exits_0_with_plain_lines(run):
    done = run("--checks", "fine,noisy", "--seed", "4", "--out", "run")
    assert (done.returncode, done.stderr) == (0, "")
    assert "2/2 cases" in done.stdout
    assert "OK: 2 passed" in done.stdout
    assert "\x1b" not in done.stdout
    info = read_run("run").info
    assert info["command"] == "silva-bench verify --checks fine,noisy --seed 4 --out run"
    assert info["seeds"] == [4]
    assert {"commit", "versions", "hardware", "threads"} <= info.keys()


def test_a_terminal_gets_a_progress_bar(toy):
    ours, theirs = os.openpty()
    command = [sys.executable, toy.__file__, "verify"]
    subprocess.run(command, stdout=theirs, env=os.environ | {"TERM": "xterm"}, check=True)
    shown = os.read(ours, 2**16).decode()
    os.close(ours)
    os.close(theirs)
    assert "━" in shown


def test_a_failure_shows_its_numbers_and_a_command_that_reruns_it_alone(run):
    done = run("--checks", "fine,wrong-it's $(a b)", "--out", "first", "--junit", "first.xml")
    assert done.returncode == 1
    shown = dict(
        line.split(None, 1) for line in done.stdout.splitlines() if line.count(" ") > 2 and line.split()[1:]
    )
    assert (shown["expected"], shown["observed"], shown["bound"]) == ("2", "3", "1e-09")
    assert shown["diagnosis"].startswith("<script>[/bold]")
    assert "\x1b" not in done.stdout

    program, name, *arguments = shlex.split(shown["rerun"])
    assert (program, name) == ("silva-bench", "verify")
    assert "first" not in shown["rerun"]
    assert run(*arguments, "--out", "second").returncode == 1
    assert [record.check for record in read_run("second").records] == ["wrong-it's $(a b)"]


def test_junit_keeps_users_text_as_text(run):
    run("--checks", "fine,wrong-<b>&,abort", "--junit", "new/junit.xml")
    suite = ElementTree.parse("new/junit.xml").find("testsuite")
    assert [suite.get(count) for count in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert "wrong-<b>&" in suite.find("testcase[failure]").get("name")
    assert "<script>[/bold] 'a' \"b\" | =1 \\x1b[2J\\x00" in suite.find("testcase/failure").text


def test_a_reproducer_fails_until_the_fault_is_mended(run, toy):
    run("--checks", "fine,wrong", "--reproducers", "scripts")
    [script] = Path("scripts").iterdir()
    assert "'silva-bench': '" in script.read_text()
    environment = os.environ | {"PYTHONPATH": str(Path(toy.__file__).parent)}
    failing = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert (failing.returncode, failing.stderr) == (1, "")
    assert "observed  3" in failing.stdout
    Path("mended").touch()
    assert subprocess.run([sys.executable, script], env=environment).returncode == 0


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_no_process_and_resumes_exactly(toy, start, run, stalled, gone, stop):
    checks = ["fine-1", "wrong", "stall", "fine-2"]
    arguments = ["--checks", ",".join(checks), "--jobs", "1", "--out", "run"]
    process = start(*arguments)
    worker, child, _ = stalled()
    toy.wait_until(lambda: Path("run/results.jsonl").read_text().count("\n") == 2)
    process.send_signal(stop)
    output, errors = process.communicate(timeout=60)
    toy.wait_until(lambda: gone(worker) and gone(child))
    if stop == signal.SIGINT:
        assert (process.returncode, errors) == (130, "")
        assert "--resume" in output
    before = read_run("run").records
    assert [record.check for record in before] == checks[:2]

    assert "other settings" in run(*arguments, "--resume", "--timeout", "77").stderr
    assert run(*arguments, "--resume").returncode == 1  # the failure before the stop still counts
    after = read_run("run")
    assert ([record.check for record in after.records], after.warnings) == (checks, [])
    assert after.records[:2] == before


def test_conclusions_can_decide_alone_and_are_drawn_once(run):
    arguments = ["--checks", "fine,wrong", "--conclude", "--out", "run"]
    assert run(*arguments).returncode == 0
    assert run(*arguments, "--resume").returncode == 0
    assert [record.observed for record in read_run("run").records if record.check == "count"] == ["2"]
