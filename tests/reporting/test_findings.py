"""What a report concludes from records whose right conclusions are known."""

from dataclasses import replace

import pytest

from silva_bench.reporting.overview import overview
from silva_bench.reporting.results import Results, read_runs
from silva_bench.reporting.sections import sections


def first_screen(*runs):
    return overview(Results(read_runs(runs)))


def fastest(*runs):
    return dict(map(tuple, first_screen(*runs).fastest.cells()))


def rows(title, *runs):
    tables = [table for section in sections(Results(read_runs(runs))) for table in section.tables]
    return [row for table in tables if table.title == title for row in table.rows]


def chart(title, *runs):
    charts = [chart for section in sections(Results(read_runs(runs))) for chart in section.charts]
    return next(chart for chart in charts if chart.title == title)


@pytest.mark.parametrize(
    ("subject", "verdict", "known", "state"),
    [
        ("mine", "pass", "", "passes"),
        ("mine", "fail", "", "fails"),
        ("mine", "error", "", "fails"),
        ("mine", "fail", "reported upstream", "passes"),
        ("mine", "refused", "", "passes"),
        ("jax", "refused", "", "fails"),
        ("jax", "inconclusive", "", "fails"),
        ("jax", "capped", "", "passes"),
    ],
)
def test_the_headline_agrees_with_the_gate(store, record, subject, verdict, known, state):
    assert first_screen(store([record(), record(subject, verdict, known=known)])).state == state


def test_a_run_that_verified_nothing_does_not_pass(store, record):
    assert first_screen(store([record("mine", "unsupported")])).state == "undecided"


def standings(*runs):
    return {row["Subject"]: row["Result"] for row in first_screen(*runs).subjects.rows}


def test_only_a_finished_verification_lets_a_subject_pass(store, record, timing):
    runs = (
        store([record("whole"), record("excused"), record("excused", "fail", known="upstream")]),
        store([record("unable", "unsupported")]),
        store([timing("whole", 1.0), timing("timed", 1.0)], kind="bench"),
        store([record("trained", check="iae")], kind="train"),
    )
    assert first_screen(*runs).headline == (
        "Passes: whole. Known failures: excused. Only timed: timed. Only trained: trained. "
        "Undecided: unable. 1 known failure and no new one in 7 records."
    )
    assert first_screen(*runs[2:]).state == "undecided"
    stopped = store([record("stopped"), record("wrong", "fail")], cases=3)
    assert standings(runs[0], stopped) == {
        "wrong": "fails",
        "stopped": "incomplete",
        "whole": "passes",
        "excused": "known failures",
    }


@pytest.mark.parametrize(
    ("failures", "diagnosis"),
    [
        ([("z", "is zero")] * 2, "z: is zero"),
        ([("in W", "is zero"), ("in x", "is zero")], "is zero"),
        ([("z", "scaled by 2"), ("z", "scaled by -1.5e-3")], "z: scaled by …"),
        (
            [("gradient", "gradient in W: is zero"), ("gradient", "gradient in x: is zero")],
            "gradient: is zero",
        ),
        (
            [("z", "not finite"), ("z", "is zero"), ("z", "is zero")],
            "2 diagnoses: is zero (2); not finite (1)",
        ),
    ],
)
def test_a_checks_diagnosis_is_true_of_all_its_failures(store, record, failures, diagnosis):
    records = [record("a", "fail", quantity=quantity, message=message) for quantity, message in failures]
    assert [each.diagnosis for each in first_screen(store(records)).problems] == [diagnosis]


def test_every_failing_subject_comes_before_anyones_second_problem(store, record):
    noisy = [record("a", "fail", check=f"check{number}") for number in range(9)]
    problems = first_screen(store([*noisy, record("b", "fail", message="scaled by 2")])).problems
    assert [(each.subject, each.diagnosis) for each in problems[:2]] == [("a", "fail"), ("b", "scaled by 2")]


def test_planted_faults_do_not_count_as_failures(store, record):
    run = store([record("planted", "fail", known="planted")], kind="selftest")
    caught = '{"subject": "selftest", "backend": "torch", "construction": "dae", "problem": "planted", '
    with (run / "results.jsonl").open("a") as file:
        file.write(
            caught + '"check": "fault-caught", "verdict": "pass", "details": {"caught_by": ["dae/order"]}}\n'
        )
    assert first_screen(run).subjects.cells() == [["selftest", "passes", "1 pass"]]
    assert rows("What caught each fault", run)[0]["Caught by"] == "order"


def test_widths_with_one_winner_are_joined(store, timing):
    records = [timing("torch", 2.0, width) for width in (8, 64, 512)]
    records += [
        timing("jax", seconds, width) for seconds, width in ((1.0, 8), (1.0, 64), (3.0, 512), (9.0, 4096))
    ]
    assert fastest(store(records)) == {
        "equilibrium tanh, batch 8": "jax auto at 8–64; torch auto at 512; jax auto† at 4,096"
    }


def test_a_wrong_or_approximate_result_is_never_fastest(store, timing):
    run = store(
        [
            timing("torch", 1.0),
            timing("wrong", 0.1, verdict="fail"),
            timing("excused", 0.1, verdict="fail", known="reported upstream"),
            timing("flaky", 0.1),
            timing("flaky", 0.1, verdict="fail", seed=1),
            timing("torch", 0.1, mode="jfb", details={"policy": "jfb"}),
        ]
    )
    assert list(fastest(run).values()) == ["torch auto at 64"]
    (row,) = rows("Fastest at each width", run)
    assert row["Failed, so not ranked"] == "excused auto, flaky auto, wrong auto" and "Next" not in row
    drawn = {curve.subject: curve for curve in chart("Time against width", run).curves}
    assert (drawn["wrong"].points, drawn["wrong"].wrong) == ([], [(64, 100.0)])


def test_a_winner_that_fails_elsewhere_says_so(store, timing, record):
    run = store([timing("torch", 1.0), timing("mine", 0.1), record("mine", "fail")])
    assert list(fastest(run).values()) == ["mine auto (but 1 failure elsewhere) at 64"]


@pytest.mark.parametrize("other", [{"hardware": "Another CPU"}, {"threads": {"OMP_NUM_THREADS": "1"}}])
def test_different_machines_are_ranked_apart(store, timing, other):
    runs = store([timing("torch", 1.0)]), store([timing("jax", 0.1)], **other)
    assert sorted(fastest(*runs).values()) == ["jax auto at 64", "torch auto at 64"]
    assert "different hardware" in first_screen(*runs).warnings[0]
    assert not rows("Cost of each case", *runs)


def test_one_subject_under_two_versions_is_two_contenders(store, timing):
    old, new = (
        store([timing("torch", seconds)], versions={"torch": v}) for seconds, v in ((2, "1"), (1, "2"))
    )
    (row,) = rows("Fastest at each width", old, new)
    assert (row["Fastest"], row["Next"], row["Next / fastest"]) == (
        "torch (env 2) auto",
        "torch (env 1) auto",
        "2",
    )
    assert {"Name": "torch", "Value": "1", "Env": "1"} in rows("Hardware and versions", old, new)


def test_backends_from_separate_environments_are_compared(store, timing):
    on_torch = [timing("torch", 0.5, 8, first_call_seconds=1.0, peak_bytes=3000), timing("torch", 0.5, 64)]
    on_jax = [timing("jax", 0.25, 8, first_call_seconds=3.0), timing("jax", 1.0, 64)]
    runs = store(on_torch, versions={"torch": "2"}), store(on_jax, versions={"jax": "1"})
    narrow, wide = rows("Cost of each case", *runs)
    # After 9 calls torch has spent 1 + 8 * 0.5 seconds, and JAX 3 + 8 * 0.25.
    assert (narrow["Time ratio"], narrow["Memory ratio"], narrow["Calls until compiling pays"]) == (
        "2",
        "3",
        "9",
    )
    assert wide["Calls until compiling pays"] == "never"


def test_nan_is_the_largest_disagreement(store, record):
    errors = (1e-3, float("nan"), 1e-12)
    run = store([record("jax", check="backends-agree", error=error) for error in errors])
    assert rows("Largest disagreement on identical inputs", run)[0]["Relative difference"] == "nan"


def test_exponents_and_the_crossover_of_known_laws(store, timing):
    widths = (16, 256, 1024)
    dense = [timing("jax", 1e-9 * width**3, width, mode="dense") for width in widths]
    run = store(dense + [timing("jax", 1e-5 * width, width, mode="matrix-free") for width in widths])
    drawn = chart("Time against width", run)
    assert [curve.note for curve in drawn.curves] == ["slope 3.00", "slope 1.00"]
    assert drawn.x_marks[0][0] == pytest.approx(100)


def test_a_wrong_result_of_ours_claims_no_speed_up(store, timing):
    peer = {"library": "other", "setting": "", "seconds": 1.0, "accurate": True, "error": 0.0}
    details = {"speedup": 10.0, "peer": peer | {"first_call_seconds": 1.0, "peak_bytes": 1}, "tried": [peer]}
    cells = [
        timing("jax", 0.1, check="peers", problem=v, verdict=v, details=details) for v in ("pass", "fail")
    ]
    run = store([replace(cell, settings={}) for cell in cells])
    assert [row["Cell"] for row in rows("Against the fastest peer", run)] == ["pass"]
    assert chart("Speed-up over the fastest peer", run).rows == ["pass"]


def test_one_problem_at_two_widths_is_two_cells(store, timing):
    peer = {"library": "other", "setting": "", "seconds": 1.0, "accurate": True, "error": 0.0}
    details = {"speedup": 10.0, "peer": peer | {"first_call_seconds": 1.0, "peak_bytes": 2000}}
    run = store([timing("mine", 0.1, width, check="peers", details=details) for width in (8, 64)])
    assert chart("Speed-up over the fastest peer", run).rows == ["tanh-8x8", "tanh-64x8"]
    costs = rows("Peak memory and first call", run)
    assert [(row["Cell"], row["Peer's memory (MB)"]) for row in costs] == [
        ("equilibrium-tanh-8x8", "0.002"),
        ("equilibrium-tanh-64x8", "0.002"),
    ]


def test_a_crashed_training_counts_as_the_worst_seed(store, record):
    seeds = [
        record(check="iae", error=1e-3),
        record(check="iae", error=1e-5),
        record("torch", "error", check="iae"),
    ]
    (row,) = rows("Errors after training", store(seeds))
    assert (row["Seeds passed"], row["Median IAE"], row["Worst IAE"]) == ("2 of 3", "1.0e-03", "inf")


def test_sections_without_data_are_left_out(store, record):
    assert [each.title for each in sections(Results(read_runs([store([record()])])))] == [
        "How this was measured"
    ]
