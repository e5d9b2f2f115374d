"""The scoreboard: its cells, its findings and its figures."""

import pytest

from silva_bench.checks import all_checks
from silva_bench.cli import main
from silva_bench.reporting.properties import CHECKS

FAULT = "Fault: steps are too long at rest [gradient_at_rest]"


@pytest.fixture
def board(store, report):
    """The page's lines, and its folder."""

    def make(records):
        folder = report(store(records, versions={"one": "1.2"}), "--format", "scoreboard")
        return (folder / "scoreboard.md").read_text().splitlines(), folder

    return make


def test_failures_with_one_reason_are_one_finding(board, record):
    lines, _ = board(
        [
            record("one", check="value"),
            record("one", "fail", check="gradient", known=FAULT),
            record("one", "fail", check="scale", known=FAULT),
            record("one", "fail", check="scale", known="Limit: the tolerance is absolute [small_loss]"),
            record("one", "refused", check="second-derivative"),
            record("two", "fail", check="no-root"),
            record("two", "unsupported", check="offered", construction="ode"),
        ]
    )
    cells = "✅ pass | ❌ fault 1 | cannot run this | not checked | ❌ fault 1 ⚠️ limit 2 | not checked"
    assert f"| one 1.2 | torch | equilibria | {cells} |" in lines
    assert (
        "| 1 | one | ❌ fault | steps are too long at rest | 2 records of 2 checks | gradient_at_rest |"
        in lines
    )
    assert "| 3 | two | ❓ unexplained | fails equilibrium/no-root | 1 record of 1 check | none |" in lines


@pytest.mark.parametrize("verdict", ["error", "inconclusive", "refused", "unsupported", "capped"])
def test_only_a_pass_earns_a_tick(board, record, verdict):
    lines, _ = board([record("one", verdict), record("two", verdict)])
    assert not any("✅" in line for line in lines if line.startswith("|"))


def test_work_against_precision_is_drawn_for_value_and_gradient(board, record):
    points = [{"tol": tol, "seconds": 1e-3 / tol**0.2, "error": tol} for tol in (1e-3, 1e-6)]
    work = {"check": "work-precision", "details": {"points": points, "problem": "a layer"}}
    lines, folder = board(
        [
            record(name, quantity=quantity, **work)
            for name in ("one", "two")
            for quantity in ("value", "gradient")
        ]
    )
    figures = [f"figures/{path.name}" for path in (folder / "figures").iterdir()]
    assert len(figures) == 2
    assert all(any(line.endswith(f"({figure})") for line in lines) for figure in figures)


def test_one_library_makes_no_scoreboard(store, record, tmp_path, capsys):
    run, out = store([record("one"), record("torch")]), tmp_path / "page"
    assert main(["report", str(run), "--format", "scoreboard", "--out", str(out)]) == 2
    assert "at least two libraries" in capsys.readouterr().err
    assert not out.exists()


def test_every_check_that_a_property_names_exists():
    assert {name for names in CHECKS.values() for name in names.split()} <= {name for _, name in all_checks()}
