"""How answers are judged, and what the checks say about correct and faulty solvers."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from silva_bench.checks import CheckContext, all_checks, plan, run_case, selftest
from silva_bench.checks.bounds import bound
from silva_bench.cli import main
from silva_bench.frameworks import arrays_for
from silva_bench.records import Verdict

NEWTON = Path(__file__).with_name("plain_newton.py")


def records_of(subject, *checks, **selection):
    return [record for case in plan([subject], checks=checks, **selection) for record in run_case(case)]


def failures(records):
    return [record for record in records if record.verdict == Verdict.FAIL]


@pytest.fixture
def context():
    (case,) = plan(["plain-anderson"], checks=["damping"])
    return CheckContext(case, all_checks()["equilibrium", "damping"])


def test_the_documented_bounds():
    assert bound("float64", 1e-11, condition=2, order=1) == pytest.approx(4e-10, rel=1e-3)
    assert bound("float64", 1e-11, condition=2, order=2) == pytest.approx(8e-10, rel=1e-3)


@pytest.mark.parametrize(
    ("observed", "message"),
    [
        ([1, np.nan], "not finite"),
        ([0, 0], "is zero"),
        ([0.5, 1], "scaled by 0.5"),
        ([[1], [2]], "shape (2, 1), not (2,)"),
        ([2, 1], "swapped"),
        ([1, 2.001], "differs from the reference"),
    ],
)
def test_wrong_answers_are_diagnosed(context, observed, message):
    record = context.compare("x", observed, [1, 2], 1e-6, suspects=lambda: {"swapped": np.array([2, 1])})
    assert (record.verdict, record.message) == ("fail", message)


def test_a_tiny_wrong_answer_is_not_taken_for_a_suspect_of_zero(context):
    record = context.compare("x", [1e-10, 0], [0, 1e-10], 1e-6, suspects=lambda: {"detached": np.zeros(2)})
    assert record.message == "differs from the reference"


def test_a_record_shows_the_entries_that_differ_most(context):
    expected = np.arange(12.0).reshape(3, 4)
    record = context.compare("x", np.where(expected == 9, np.nan, expected + (expected == 6)), expected, 1e-6)
    assert record.expected.startswith("[2, 1] 9, [1, 2] 6") and record.observed.startswith(
        "[2, 1] nan, [1, 2] 7"
    )


def test_a_large_row_cannot_hide_a_small_one(context):
    assert context.compare("z", [[1e9], [2]], [[1e9], [1]], 1e-6, by_row=True).verdict == "fail"


def test_a_vacuous_bound_is_inconclusive(context):
    assert context.compare("x", 1, 1, 0.5).verdict == "inconclusive"


def test_nan_is_never_within_a_limit(context):
    assert context.at_most("x", np.nan, 1, "too large").verdict == "fail"


@pytest.mark.parametrize(("strict", "verdict"), [(False, "refused"), (True, "fail")])
def test_a_refusal_fails_a_strict_subject_only(tmp_path, strict, verdict):
    (tmp_path / "layer.py").write_text(
        "import silva_bench\n"
        "def solve(f, params, z0, *, tol, max_iter): raise NotImplementedError('no')\n"
        f"S = silva_bench.subject(name='s', backend='torch', strict={strict}, fixed_point=solve)"
    )
    spec = f"{tmp_path / 'layer.py'}:S"
    assert [record.verdict for record in records_of(spec, "second-derivative")] == [verdict]
    assert {record.verdict for record in records_of(spec, "value")} == {"fail"}


@pytest.mark.parametrize("name", ["TORCH", "JAX"])
def test_a_plain_newton_solver_raises_no_alarm(name):
    records = records_of(f"{NEWTON}:{name}")
    assert not failures(records)
    assert sum(record.verdict == Verdict.PASS for record in records) > 100


@pytest.mark.parametrize(
    ("fault", "check", "diagnosis"),
    [
        ("missing-transpose", "gradient", "transpose missing"),
        ("undeclared-jfb", "gradient", "equals the JFB gradient"),
        ("damping-in-gradient", "damping", "scaled by 0.4"),
        ("detached-equilibrium", "gradient", "z* is detached"),
        ("ridge-in-gradient", "gradient", "differs from the reference"),
    ],
)
def test_faulty_gradients_are_named(fault, check, diagnosis):
    assert any(
        diagnosis in record.message for record in failures(records_of(fault, check, dtypes=["float64"]))
    )


def test_a_property_failure_is_shrunk_and_replays():
    first, again = (records_of("missing-transpose", "property", dtypes=["float64"]) for _ in range(2))
    assert failures(first) and first == again
    # A transpose cannot matter at width 1 or with a zero Jacobian.
    assert "smallest example: shape=(1, 2), contraction=0.5, matrix=general" in first[0].message


def test_bias_grows_with_contraction():
    details = [record.details for record in records_of("plain-policies", "neumann")]
    biases = [each["bias"] for each in sorted(details, key=lambda each: each["contraction"])]
    assert biases == sorted(biases) and biases[0] < 1e-3 and biases[-1] > 0.5


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_our_physics_gradients_are_held_to_1e_8(backend):
    records = records_of(
        backend,
        "gradient",
        constructions=["physics"],
        problems=["van-der-pol"],
        modes=["auto"],
        dtypes=["float64"],
    )
    assert len(records) == 4 * 7
    assert all(record.error <= record.bound < 1e-8 for record in records)


def test_selftest_concludes_from_the_records():
    faults = selftest.select(
        [], ["plain-gmres", "operator-untransposed", "restart-loses-progress"], ["linear-solve"]
    )
    cases = selftest.plan_selftest(faults, checks=["value"])
    records = [replace(record, case=case.id) for case in cases for record in run_case(case)]

    def verdicts(records):
        return {
            record.problem: record.verdict for record in selftest.conclude(faults, records, ["linear-solve"])
        }

    found = verdicts(records)
    assert [found[name] for name in ("plain-gmres", "operator-untransposed", "value")] == ["pass"] * 3
    assert [found[name] for name in ("restart-loses-progress", "restart")] == ["fail"] * 2
    for verdict in (Verdict.FAIL, Verdict.ERROR):
        assert verdicts([replace(record, verdict=verdict) for record in records])["plain-gmres"] == "fail"


def test_selftest_command(tmp_path, capsys):
    assert (
        main(["selftest", "--construction", "linear-solve", "--jobs", "1", "--out", str(tmp_path / "run")])
        == 0
    )
    assert "preconditioner-untransposed" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("subject", "verdict"),
    [("plain-anderson", "refused"), ("gradient-without-graph", "fail"), ("silva-networks", "fail")],
)
def test_a_second_derivative_is_refused_only_if_it_cannot_go_wrong_silently(subject, verdict):
    records = records_of(subject, "second-derivative", constructions=["equilibrium"])
    assert {record.verdict for record in records} == {verdict}


@pytest.mark.parametrize(
    ("subject", "verdict"), [("torch", "pass"), ("plain-graph", "pass"), ("graph-dense-adjacency", "fail")]
)
def test_a_graphs_memory_is_held_linear_in_its_edges(subject, verdict):
    assert [record.verdict for record in records_of(subject, "memory-edges")] == [verdict]


def test_memory_that_the_meter_cannot_see_is_not_passed(monkeypatch):
    monkeypatch.setattr(type(arrays_for("torch")), "peak_bytes", lambda self, call: None)
    assert [record.verdict for record in records_of("graph-dense-adjacency", "memory-edges")] == [
        "unsupported"
    ]
