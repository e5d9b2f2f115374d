import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest

from silva_bench import InputError
from silva_bench.records import Record, Verdict
from silva_bench.running import read_run
from silva_bench.running.store import write_run

INFO = {"command": "silva-bench verify", "cases": 2, "code": "c", "versions": {}, "plan": "p"}


def record(case, **fields):
    names = dict.fromkeys(["subject", "backend", "construction", "problem", "check"], "x")
    return Record(verdict=Verdict.FAIL, case=case, **names | fields)


@pytest.fixture
def folder(tmp_path):
    with write_run(tmp_path / "run", INFO) as run:
        run.append([record("a")])
        run.append([record("b", quantity="first"), record("b", quantity="second")])
    return tmp_path / "run"


def test_non_finite_numbers_and_arrays_survive_strict_json(tmp_path):
    details = {"curve": np.array([1.0, -np.inf]), "count": np.int64(3)}
    with write_run(tmp_path, INFO) as run:
        run.append([record("a", error=np.float32("nan"), bound=math.inf, observed="NaN", details=details)])
    json.loads((tmp_path / "results.jsonl").read_text(), parse_constant=pytest.fail)
    [read] = read_run(tmp_path).records
    assert math.isnan(read.error)
    assert (read.bound, read.observed) == (math.inf, "NaN")
    assert read.details == {"curve": [1.0, -math.inf], "count": 3}


def test_a_run_cut_anywhere_opens_says_so_and_resumes_to_the_same_bytes(folder):
    results = folder / "results.jsonl"
    whole = results.read_bytes()
    first, second, _ = map(len, whole.splitlines(keepends=True))
    assert read_run(folder).warnings == []
    for size in (first + 1, first + second, len(whole) - 20, len(whole) - 1):
        results.write_bytes(whole[:size])
        run = read_run(results)
        assert [each.case for each in run.records] == ["a"]
        assert "cut off" in run.warnings[0]
        assert "1 of 2 cases" in run.warnings[1]
        with write_run(folder, INFO, resume=True) as resumed:
            resumed.append([record("b", quantity="first"), record("b", quantity="second")])
        assert results.read_bytes() == whole


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("results.jsonl", "", "empty run"),
        ("results.jsonl", "[1]\n", "line 1, is not a record"),
        ("results.jsonl", '{"subject": "x"}\n', "line 1, is not a record"),
        ("results.jsonl", '{"error": "large"}\n', "error cannot be 'large'"),
        ("run.json", "{", "not valid JSON"),
        ("run.json", '{"name": "other"}', "another program's"),
        ("run.json", '{"format": "silva-bench-run", "format_version": 2}', "newer format 2"),
        ("run.json", '{"format": "silva-bench-run", "format_version": 1}', "damaged"),
    ],
)
def test_a_bad_run_is_refused_with_the_cause(folder, file, text, cause):
    (folder / file).write_text(text)
    with pytest.raises(InputError, match=cause):
        read_run(folder)


def test_a_folder_that_is_no_run_is_refused(tmp_path):
    with pytest.raises(InputError, match="has no run.json"):
        read_run(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        read_run(tmp_path / "absent")


@pytest.mark.parametrize(
    ("change", "resume", "cause"),
    [
        ({}, False, "already holds a run"),
        ({"code": "new"}, True, "other code"),
        ({"plan": "new"}, True, "other settings"),
        ({"versions": {"torch": "9"}}, True, "other package versions"),
    ],
)
def test_an_earlier_run_is_never_changed(folder, change, resume, cause):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(InputError, match=cause), write_run(folder, INFO | change, resume=resume):
        pass
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_one_writer_at_a_time(folder):
    second = write_run(folder, INFO, resume=True)
    with write_run(folder, INFO, resume=True), pytest.raises(InputError, match="still going on"), second:
        pass


def test_a_run_stored_in_format_1_opens(tmp_path):
    """Users keep their runs, so this fixture is never regenerated."""
    stored = Path(__file__).parent / "format-1"
    run = read_run(stored)
    lines = [json.loads(line) for line in (stored / "results.jsonl").read_text().splitlines()]
    assert (run.info["format_version"], run.warnings) == (1, [])
    assert {each.verdict for each in run.records} >= {"pass", "fail"}
    for read, line in zip(run.records, lines, strict=True):
        del line["case_records"]
        assert {name: getattr(read, name) for name in line} == line

    on_windows = shutil.copytree(stored, tmp_path / "copy")
    for path in on_windows.iterdir():
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert read_run(on_windows).records == run.records


def test_a_failed_first_write_leaves_a_folder_that_a_new_run_accepts(tmp_path, monkeypatch):
    def fill_the_disk(path, text):
        path.write_bytes(text[:20].encode())
        raise OSError(28, "No space left on device")

    info = {"cases": 1, "command": "verify"}
    with monkeypatch.context() as full:
        full.setattr(type(tmp_path), "write_text", fill_the_disk)
        with pytest.raises(InputError, match="No space left"), write_run(tmp_path, info):
            pass
    with write_run(tmp_path, info):
        assert sorted(path.name for path in tmp_path.iterdir()) == ["results.jsonl", "run.json"]
