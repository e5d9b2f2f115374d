"""A sweep stored by release 0.1.0 still stands for the same cases, and the same work."""

import shlex
from pathlib import Path

from silva_bench.cli import main
from silva_bench.measuring.comparison import compare_runs
from silva_bench.running import read_run

STORED = Path(__file__).with_name("sweep-0.1.0")


def test_its_command_gives_the_same_cases_and_they_compare(tmp_path, capsys):
    old = read_run(STORED)
    assert main([*shlex.split(old.info["command"])[1:], "--out", str(tmp_path)]) == 0
    new = read_run(tmp_path)
    assert {record.case for record in new.records} >= {record.case for record in old.records}
    comparison = compare_runs(old, new)
    assert comparison.compared == len(old.records)
    assert [each.change for each in comparison.regressions if each.kind == "verdict"] == []


def test_its_tables_and_report_are_still_made(tmp_path, capsys):
    assert main(["bench", "--tables", str(STORED)]) == 0
    assert "| torch | mirror poisson-blur |" in capsys.readouterr().out
    assert main(["report", str(STORED), "--out", str(tmp_path / "report")]) == 0
