"""The tools that measure the gate."""

import ast
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]

SOURCE = """
LIMIT = 3

def step(x: "Array", scale: float = 0.5):
    require_count("x", x, least=1)
    if x < 0:
        raise InputError(f"{x + 1}")
    return -x.mT + scale
"""


def test_mutants_change_one_token_and_leave_input_checks_alone(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from tools.mutations import mutants_of

    (path := tmp_path / "module.py").write_text(SOURCE)
    original = ast.unparse(ast.parse(SOURCE)).splitlines()
    changes = {
        (line.strip(), mutant.lines and mutant.lines[0])
        for mutant in mutants_of(path)
        for line in ast.unparse(mutant.tree()).splitlines()
        if line not in original
    }
    assert changes == {
        ("LIMIT = 4", None),
        ("def step(x: 'Array', scale: float=1.0):", None),
        ("return -x.mT - scale", 8),
        ("return x.mT + scale", 8),
        ("return -x + scale", 8),
    }


def test_a_constant_acts_where_it_is_read_and_a_default_where_its_function_runs(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from tools.mutations import Reach, mutants_of

    (path := tmp_path / "module.py").write_text(
        "BASE = 3\nTWIN = BASE\ndef reads():\n    return TWIN\ndef other(scale=0.5):\n    return scale\n"
    )
    assert [Reach([path])(mutant) for mutant in mutants_of(path)] == [{(path, 4)}, {(path, 6)}]


def test_survivors_count_against_the_gate_until_they_are_labelled_harmless(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from tools.hunting import Finding
    from tools.mutations import Mutant
    from tools.scoring import Labels, Score

    outcomes = ["killed"] * 18 + ["hung", "changed", "unchanged", "untried"]
    findings = {
        Mutant(ROOT / "a.py", index, 1, None, (), outcome): Finding(outcome, "")
        for index, outcome in enumerate(outcomes)
    }
    assert not Score(findings, Labels({"unchanged": "why"}, {"changed": "why"})).is_enough
    labelled = Score(findings, Labels({"unchanged": "why", "untried": "why"}, {}))
    assert labelled.is_enough and list(tomllib.loads(labelled.unlabelled())) == ["changed"]
    assert "**19 of 20 (95.0%)**" in labelled.summary("") and "19 of 21" in labelled.summary("")


HUNT = """
import pathlib, sys
from tools import hunting, trials
from tools.corpus import draws
from tools.mutations import Reach, mutants_of

trials.STORE = pathlib.Path(sys.argv[1])
tasks = [task for task in draws.tasks(0) if task.program == "beliefs"]
draws.tasks = lambda seed: tasks
paths = [trials.FOLDERS[1] / "factor.py"]
gate = trials.gate_trials(checks=["non-square-sensitivity"])
assert trials.gate_trials(checks=["non-square-sensitivity"])[0].seconds == gate[0].seconds, "traced again"
hunter = hunting.Hunter(gate, [trials.corpus_trials(0)], Reach(paths))
for text in ("is_unidirectional: 1 -> 2", "free_energy: spread / 2", "free_energy: True", "guess - target"):
    print(hunter(next(each for each in mutants_of(paths[0]) if text in each.name)).outcome)
"""


def test_each_kind_of_mutant_is_told_from_the_others(tmp_path):
    done = subprocess.run([sys.executable, "-c", HUNT, tmp_path], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.split() == ["killed", "changed", "unchanged", "untried"], done.stderr
