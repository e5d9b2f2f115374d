"""The tools that measure the gate."""

import ast
import subprocess
import sys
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


HUNT = """
from collections import Counter
from functools import partial
from tools import mutants, traced_gate
from tools.mutations import mutants_of

traced_gate.plan = partial(traced_gate.plan, checks=["non-square-sensitivity"])
gate, _ = traced_gate.trace_gate()
for text in ("Factor.is_unidirectional: 1 -> 2", "Factor.free_energy: spread / 2"):
    mutant = next(each for each in mutants_of(traced_gate.FOLDERS[1] / "factor.py") if text in each.name)
    print(*mutants.judge(mutant, mutants._cases_for(mutant, gate, Counter()), 60))
"""


def test_a_mutant_takes_effect_and_gets_only_the_cases_that_reach_it():
    done = subprocess.run([sys.executable, "-c", HUNT], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.splitlines() == [
        "killed torch/factor/factor-tanh/non-square-sensitivity/float64/seed=0",
        "survived all 0 cases",
    ], done.stderr
