from dataclasses import replace

import numpy as np
import pytest

from silva_bench.cli import main
from silva_bench.records import Record, Verdict
from silva_bench.running.store import write_run


def measured(seed=0, slowdown=1.0, machine=1.0, evaluations=40, **changes):
    """A time of 10 ms on a machine whose noise often adds a third, and now and then doubles it."""
    noise = 1 + np.random.default_rng(seed).exponential(0.3, 20)
    details = {
        "samples": [*(0.01 * slowdown * machine * noise)],
        "yardstick_seconds": 1e-3 * machine,
        "evaluations": evaluations,
    }
    record = Record(
        subject="torch",
        backend="torch",
        construction="physics",
        problem="ring",
        check="width",
        verdict=Verdict.PASS,
        quantity="value and gradient",
        error=1e-10,
        peak_bytes=10_000_000,
        details=details,
        case="one",
        hardware="desk",
    )
    return replace(record, **changes)


@pytest.fixture
def compare(tmp_path_factory, capsys):
    def store(record):
        folder = tmp_path_factory.mktemp("run")
        with write_run(folder, {"cases": 1, "command": "bench", "hardware": record.hardware}) as run:
            run.append([record])
        return str(folder)

    def run(old, new):
        status = main(["compare", store(old), store(new)])
        return status, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize("seed", range(1, 11))
def test_a_slowdown_of_a_half_is_flagged_and_a_rerun_is_not(compare, seed):
    assert compare(measured(), measured(seed))[0] == 0
    status, output = compare(measured(), measured(seed, slowdown=1.5))
    assert status == 1 and "WORSE time" in output


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("verdict", {"verdict": Verdict.FAIL}),
        ("verdict", {"verdict": Verdict.ERROR, "quantity": "", "details": {}}),
        ("verdict", {"verdict": Verdict.CAPPED}),
        ("error", {"error": 1e-8}),
        ("error", {"error": float("nan")}),
        ("evaluations", {"evaluations": 45}),
        ("memory", {"peak_bytes": 12_000_000}),
    ],
)
def test_each_kind_of_regression_is_flagged_and_the_way_back_is_not(compare, kind, changes):
    status, output = compare(measured(), measured(**changes))
    assert status == 1 and output.count("WORSE") == 1 and f"WORSE {kind}" in output
    assert compare(measured(**changes), measured())[0] == 0


def test_a_slower_machine_is_not_slower_code(compare):
    assert compare(measured(), measured(1, machine=1.6))[0] == 0
    assert compare(measured(), measured(1, machine=1.6, slowdown=1.5))[0] == 1


def test_on_other_hardware_it_says_so_and_leaves_times_out(compare):
    status, output = compare(measured(), measured(slowdown=3, hardware="laptop"))
    assert status == 0 and "desk -> laptop" in output and "not compared" in output
    assert compare(measured(), measured(hardware="laptop", evaluations=80))[0] == 1


def test_runs_with_nothing_in_common_are_bad_input(compare):
    status, output = compare(measured(), measured(problem="other"))
    assert status == 2 and "no case in common" in output
