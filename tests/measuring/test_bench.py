"""`silva-bench bench`, end to end."""

import pytest

from silva_bench.cli import main
from silva_bench.measuring.planning import Sweep, plan
from silva_bench.measuring.studies import EQUILIBRIUM
from silva_bench.running import read_run
from silva_bench.subjects import CONSTRUCTIONS, load_subject

SUBJECT = """
import torch
from silva_bench import Mode, subject

def fixed_point(f, params, z0, *, tol, max_iter, hoard=False, steps=40):
    if hoard:
        torch.ones(z0.shape[1], z0.shape[1], 8)
    for _ in range(steps):
        z0 = f(params, z0)
    return z0

modes = {
    "gmres": Mode(traits=["matrix-free"]),
    "hoarding-gmres": Mode({"hoard": True}, traits=["matrix-free"]),
    "hasty": {"steps": 5},
}
MINE = subject(name="a|b<i>", backend="torch", fixed_point=fixed_point, modes={"fixed_point": modes})
"""


def test_a_users_subject_is_measured_gated_and_tabulated(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(SUBJECT)
    out = str(tmp_path / "run")
    modes = [f"--mode={mode}" for mode in ("gmres", "hoarding-gmres", "hasty")]
    selection = ["--study=width", "--width=256", "--width=2048", f"--subject={tmp_path}/mine.py:MINE"]
    assert main(["bench", *selection, *modes, "--out", out]) == 1
    records = read_run(out).records
    assert {(r.mode, r.check) for r in records if r.failed} == {
        ("hoarding-gmres", "scaling"),
        ("hasty", "width"),
    }
    first = records[0]
    assert (first.width, first.details["evaluations"]) == (256, 40)
    assert first.seconds > 0 and first.first_call_seconds > 0 and first.peak_bytes > 40 * 8 * 256 * 8

    capsys.readouterr()
    assert main(["bench", "--tables", out]) == 0
    assert r"| a\|b\<i\> | equilibrium ring-0.5 | gmres | 256 | 8 |" in capsys.readouterr().out


def test_a_case_over_the_memory_cap_is_recorded_and_the_sweep_goes_on(tmp_path):
    selection = ["--subject=torch", "--study=width", "--construction=physics", "--mode=dense"]
    assert main(["bench", *selection, "--width=100000", "--width=8", "--out", str(tmp_path)]) == 0
    assert [(r.width, r.verdict) for r in read_run(tmp_path).records] == [(100_000, "capped"), (8, "pass")]


def test_the_full_sweep_covers_every_construction_policy_and_both_linear_paths():
    cases = plan({name: load_subject(name) for name in ("torch", "torchdiffeq")}, Sweep())
    assert {case.construction for case in cases} == set(CONSTRUCTIONS)
    modes = EQUILIBRIUM.modes(load_subject("torch"))
    swept = {modes[case.mode].get("backward") for case in cases if case.construction == "equilibrium"}
    assert swept == {keywords.get("backward") for keywords in modes.values()}
    reached = {(case.construction, case.mode, case.settings["width"]) for case in cases}
    assert {("physics", "matrix-free", 4096), ("physics", "dense", 4096), ("dae", "gmres", 10_000)} <= reached


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--study=widht"], "did you mean 'width'"),
        (["--mode=dens"], "did you mean 'dense'"),
        (["--construction=graph", "--study=tolerance"], "empty"),
        (["--width=0"], "--width"),
        (["--memory-cap=nan"], "--memory-cap"),
        (["--held-out"], "needs --peers"),
        (["--peers", "--quick"], "fixed"),
        (["--peers", "--problem=physics-mlp-64x129"], "did you mean 'physics-mlp-64x128'"),
        (["--tables=nowhere"], "does not exist"),
    ],
)
def test_bad_input_is_exit_2_and_names_the_cause(arguments, cause, capsys):
    assert main(["bench", *arguments]) == 2
    assert cause in capsys.readouterr().err
