import pytest

from silva_bench.measuring.scaling import scaling_laws
from silva_bench.records import Record, Verdict


def points(study, axis, mode, sizes, memory, count=lambda size: 30, subject="torch", matrix_free=False):
    return [
        Record(
            subject=subject,
            backend="torch",
            construction="physics",
            problem="ring",
            check=study,
            mode=mode,
            verdict=Verdict.PASS,
            seconds=1.0,
            peak_bytes=memory and round(memory(size)),
            settings={axis: size},
            details={
                "policy": "unrolled" if mode == "unrolled" else "implicit",
                "evaluations": count(size),
                "matrix_free": matrix_free,
                "workload": {"linear_cost": True},
            },
        )
        for size in sizes
    ]


def verdicts(records):
    return {law.quantity: law.verdict for law in scaling_laws(records)}


@pytest.mark.parametrize(
    ("mode", "memory", "verdict"),
    [
        ("picard", lambda n: 1e6 + 50 * n, "pass"),
        ("picard", lambda n: 1e6 + 150 * n, "fail"),
        ("unrolled", lambda n: 1e4 * n, "pass"),
        ("unrolled", lambda n: 1e6, "fail"),
    ],
)
def test_memory_against_iterations(mode, memory, verdict):
    assert [*verdicts(points("iterations", "budget", mode, [1000, 10, 100], memory)).values()] == [verdict]


@pytest.mark.parametrize(
    ("mode", "power", "verdict"),
    [
        ("matrix-free", 1.1, "pass"),
        ("matrix-free", 1.2, "fail"),
        ("dense", 1.9, "pass"),
        ("dense", 1, "fail"),
    ],
)
def test_the_width_exponent_is_fitted_beyond_the_narrow_widths(mode, power, verdict):
    records = points("width", "width", mode, [8, 256, 1024, 4096], lambda n: 100 * max(n, 256) ** power)
    law = next(scaling_laws(records))
    assert (law.verdict, law.details["value"]) == (verdict, pytest.approx(power, abs=1e-3))


def test_counts_that_grow_with_the_width_fail():
    records = points("width", "width", "matrix-free", [256, 1024], lambda n: n, count=lambda n: n)
    assert verdicts(records) == {"memory exponent in width": "pass", "evaluations exponent in width": "fail"}


def test_another_library_is_held_to_linear_memory_only_where_it_claims_it():
    arguments = "width", "width", "gmres", [256, 1024], lambda n: n * n
    assert not verdicts(points(*arguments, subject="other"))
    assert "fail" in verdicts(points(*arguments, subject="other", matrix_free=True)).values()


def test_no_law_of_memory_passes_where_memory_could_not_be_seen():
    assert not verdicts(points("iterations", "budget", "picard", [10, 100], None))
    assert [*verdicts(points("width", "width", "auto", [256, 1024], None))] == [
        "evaluations exponent in width"
    ]
