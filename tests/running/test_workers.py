from itertools import pairwise

import psutil
import pytest

from silva_bench.running import run_cases
from silva_bench.running.worker import _environment, isolation


def by_check(cases, **options):
    return {outcome.case.check: outcome.records for outcome in run_cases(cases, **options)}


@pytest.mark.parametrize(
    ("check", "cause"),
    [
        ("raise", "ZeroDivisionError: on purpose"),
        ("exit", "SystemExit"),
        ("abort", "the worker died: Abort"),
        ("killed", "the worker was killed"),
        ("huge", "MemoryError"),
        ("hang", "timed out after 2 s"),
        ("silent", "no record"),
    ],
)
def test_a_bad_case_costs_only_itself(toy, check, cause):
    found = by_check([toy.case(name, group="one") for name in ("fine-1", check, "fine-2")], timeout=2)
    assert found[check][-1].verdict == "error"
    assert cause in found[check][-1].message
    assert [found[name][0].verdict for name in ("fine-1", "fine-2")] == ["pass", "pass"]


def test_what_came_before_a_crash_is_kept(toy):
    found = by_check([toy.case("raise"), toy.case("abort")])
    assert [record.verdict for record in found["raise"]] == ["pass", "error"]
    assert "last words" in found["abort"][0].details["output"]


def test_printing_reaches_neither_the_records_nor_the_terminal(toy, capfd):
    assert [record.verdict for record in by_check([toy.case("noisy")])["noisy"]] == ["pass"]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("check", "cap"),
    [
        ("hang", {"time_cap": 0.3}),
        ("hog", {"memory_cap": 200 * 2**20}),
        ("killed", {"memory_cap": 2**30}),
        ("huge", {"memory_cap": 2**30}),
    ],
)
def test_a_case_over_its_cap_is_capped_and_the_sweep_goes_on(toy, check, cap):
    found = by_check(
        [toy.case(check, timed=True, settings={"width": 8}, **cap), toy.case("fine", timed=True)]
    )
    [capped] = found[check]
    assert (capped.verdict, capped.width, capped.blocks) == ("capped", 8, False)
    assert found["fine"][0].verdict == "pass"


def test_a_group_stays_on_one_worker(toy):
    cases = [toy.case(f"nap-{group}{index}", group=group) for index in range(3) for group in "ab"]
    found = by_check(cases, jobs=2)
    pids = [{found[f"nap-{group}{index}"][0].details["pid"] for index in range(3)} for group in "ab"]
    assert [len(each) for each in pids] == [1, 1]
    assert pids[0] != pids[1]


def test_users_files_share_no_process(toy):
    found = by_check([toy.case(f"fine-{name}", subject=f"{name}.py:S") for name in "ab"], jobs=1)
    assert found["fine-a"][0].details["pid"] != found["fine-b"][0].details["pid"]


def test_timed_cases_run_alone_with_the_callers_settings(toy, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    cases = [toy.case("nap-1", timed=True), toy.case("nap-2", timed=True), toy.case("nap-untimed")]
    found = {check: records[0] for check, records in by_check(cases, jobs=3).items()}
    spans = sorted(record.details["span"] for record in found.values())
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(spans))
    assert (found["nap-1"].details["threads"], found["nap-1"].details["xla"]) == ("7", "")
    assert found["nap-untimed"].details["threads"] == "1"
    assert all("cores" in record.hardware for record in found.values())


def test_a_record_names_the_gpu_that_it_ran_on(toy, tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text(
        "class cuda:\n    get_device_name = lambda device: f'Mock at {device}'"
    )
    monkeypatch.syspath_prepend(tmp_path)
    found = by_check(
        [toy.case("gpu", backend="torch", device="cuda:1"), toy.case("cpu", backend="torch")], jobs=1
    )
    assert found["gpu"][0].hardware == found["cpu"][0].hardware + ", Mock at cuda:1"


def test_leaving_early_stops_the_workers(toy):
    before = set(psutil.Process().children())
    outcomes = run_cases([toy.case("fine"), toy.case("hang")], jobs=2)
    assert next(outcomes).case.check == "fine"
    outcomes.close()
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize("timed", [False, True])
def test_jax_opens_a_gpu_only_when_asked_and_never_takes_it_whole(toy, timed):
    cases = [toy.case("fine", device=device, timed=timed) for device in ("cpu", "cuda")]
    on_cpu, on_gpu = (_environment({}, case) for case in cases)
    assert on_cpu["JAX_PLATFORMS"] == "cpu" and "JAX_PLATFORMS" not in on_gpu
    assert on_gpu["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
    assert isolation(cases[0]) != isolation(cases[1])
