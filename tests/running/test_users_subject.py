"""The real gate on a file of the user's, from the command line and from pytest."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from silva_bench.cli import main
from silva_bench.running import read_run

SUITE = """
import silva_bench

selection = {"problems": ["manufactured-affine"], "checks": ["value", "gradient", "damping"]}
test_plain = silva_bench.verify_tests("my layer.py:SUBJECT", **selection)
test_known = silva_bench.verify_tests(
    "my layer.py:SUBJECT", baseline="known.toml", dtypes=["float64"], **selection
)
test_unsupported = silva_bench.verify_tests("my layer.py:SUBJECT", checks=["damping"])
"""
KNOWN = """
[[known]]
subject = "detached"
check = "gradient"
reason = "one-step gradient"

[[known]]
subject = "detached"
construction = "equilibrium"
problem = "manufactured-affine"
check = "value"
mode = ""
dtype = "float64"
reason = "mended long ago"
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tests").mkdir()
    shutil.copy(Path(__file__).with_name("detached_layer.py"), "tests/my layer.py")


def test_verify_with_several_seeds_and_a_rerun(capfd):
    selection = (
        "--problem manufactured-affine --check value --check gradient --dtype float64 --seed 1 --seed 2"
    )
    assert main(["verify", "--subject", "./tests/my layer.py:SUBJECT", *selection.split(), "--out", "a"]) == 1
    assert "importing the layer" not in "".join(capfd.readouterr())
    records = read_run("a").records
    failures = [record for record in records if record.failed]
    assert {(record.check, record.seed) for record in failures} == {("gradient", 1), ("gradient", 2)}

    assert main([*shlex.split(failures[-1].rerun)[1:], "--out", "b"]) == 1
    same_case = [record for record in records if record.case == failures[-1].case]
    assert [record.error for record in read_run("b").records] == [record.error for record in same_case]


def test_a_crash_is_recorded_under_the_subjects_name():
    selection = "--problem manufactured-affine --check value --dtype float32 --out run"
    assert main(["verify", "--subject", "tests/my layer.py:SUBJECT", *selection.split()]) == 1
    assert [(record.subject, record.verdict) for record in read_run("run").records] == [("detached", "error")]


def run_pytest(suite):
    Path("tests/test_layer.py").write_text(suite)
    return subprocess.run([sys.executable, "-m", "pytest", "-v"], capture_output=True, text=True).stdout


def test_checks_are_pytest_items():
    Path("tests/known.toml").write_text(KNOWN)
    output = run_pytest(SUITE)
    for line in (
        "test_plain[equilibrium/manufactured-affine/value/float64] PASSED",
        "test_plain[equilibrium/manufactured-affine/value/float32] FAILED",
        "test_plain[equilibrium/manufactured-affine/gradient/float64] FAILED",
        "test_known[equilibrium/manufactured-affine/gradient/float64] XFAIL",
        "test_known[equilibrium/manufactured-affine/value/float64] FAILED",
        "/damping/float64] SKIPPED",
        "the worker died",
        "STALE baseline entry",
        "pytest 'tests/test_layer.py::test_plain[equilibrium/manufactured-affine/gradient/float64]'",
    ):
        assert line in output


def test_a_misspelt_name_stops_collection_without_a_traceback():
    output = run_pytest(
        "import silva_bench\ntest_ours = silva_bench.verify_tests('torch', checks=['gradeint'])"
    )
    assert "did you mean 'gradient'" in output
    assert "planning.py" not in output


def test_a_bad_seed_stops_collection():
    output = run_pytest("import silva_bench\ntest_ours = silva_bench.verify_tests('torch', seed=-1)")
    assert "verify_tests: seed must be an integer" in output


@pytest.mark.parametrize(
    ("keywords", "message"),
    [("check=['value']", "did you mean 'checks'"), ("checks='value'", "checks must be a list")],
)
def test_a_bad_keyword_stops_collection(keywords, message):
    assert message in run_pytest(
        f"import silva_bench\ntest_ours = silva_bench.verify_tests('torch', {keywords})"
    )


@pytest.mark.parametrize("value", ["60", "'soon'", "'0'"])
def test_a_bad_time_out_stops_collection(value):
    Path("pyproject.toml").write_text(f"[tool.pytest]\nsilva_timeout = {value}\n")
    output = run_pytest("import silva_bench\ntest_ours = silva_bench.verify_tests('torch')")
    assert "verify_tests: silva_timeout must be a" in output


@pytest.mark.parametrize(
    ("checks", "options", "status"),
    [(["damping"], [], 1), (["damping"], ["-n", "1"], 1), (["damping", "value"], [], 0)],
)
def test_a_selection_that_judges_nothing_fails_the_session(checks, options, status):
    Path("tests/test_layer.py").write_text(
        "import silva_bench\n"
        "def test_unrelated(): pass\n"
        f"test_layer = silva_bench.verify_tests('my layer.py:SUBJECT', checks={checks}, dtypes=['float64'],\n"
        "    problems=['manufactured-affine', 'probes'])"
    )
    done = subprocess.run([sys.executable, "-m", "pytest", *options], capture_output=True, text=True)
    assert done.returncode == status, done.stdout
    assert ("test_layer.py::test_layer - nothing was verified" in done.stdout) == bool(status)
