"""Users' models, problems and solvers, from the files that the documentation spells out."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import silva_bench
from silva_bench import InputError, workload
from silva_bench.cli import main
from silva_bench.measuring import sweep
from silva_bench.measuring.figures import exponents_table
from silva_bench.measuring.models import ModelExperiment
from silva_bench.measuring.peers import job, search
from silva_bench.measuring.planning import Sweep, plan
from silva_bench.records import Record, Verdict
from silva_bench.running import read_run
from silva_bench.subjects import load_subject

DOCS = Path(__file__).parents[2] / "docs"
MORE_PROBLEMS = """
import numpy as np
from silva_problems import DaeProblem, Equations, FixedPointProblem

WIDE = FixedPointProblem(
    name="wide",
    transition=lambda xp, params, z: 0.5 * xp.cos(z) + params[0],
    draw=lambda rng, width=4, batch=2: ({"x": rng.normal(size=(batch, width))}, np.zeros((batch, width))),
)
KINKED = FixedPointProblem(name="kinked", transition=lambda xp, p, z: xp.abs(z) / 2 + p[0], draw=WIDE.draw)
FORCED = DaeProblem(
    name="forced",
    equations=Equations(lambda xp, p, t, y, z: z - p[0] * y, lambda xp, p, t, y, z: z + z**3 - xp.sin(t) - y),
    parameters={"rate": 2.0},
    differential=(1.0,),
    algebraic=(0.5,),
    time_dependent=True,
)
"""
ON_JAX = """
import jax, jax.numpy as jnp, silva_bench

def build(width):
    x, params = jnp.ones((3, width)), {"w": jnp.eye(width), "layers": 3}
    return lambda p: {"fit": jnp.tanh(x @ p["w"]).sum(), "size": (p["w"] ** 2).sum()}, params

MODEL = silva_bench.workload(name="<b>jax</b>", backend="jax", build=build)
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    for page in ("your-code.md", "your-benchmarks.md"):
        for block, name in re.findall(
            r"```python\n(# ([\w/]+\.py)\n.*?)```", (DOCS / page).read_text(), re.DOTALL
        ):
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(block)
    (tmp_path / "more.py").write_text(MORE_PROBLEMS)
    (tmp_path / "on_jax.py").write_text(ON_JAX)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sweep, "TIMING_SECONDS", 0)
    return tmp_path


def test_workloads_are_set_side_by_side_across_frameworks(project, capsys):
    command = [
        "bench",
        "--workload=deq.py:MINE",
        "--workload=on_jax.py:MODEL",
        "--width=2",
        "--width=4",
        "--out=run",
    ]
    assert main(command) == 0
    records = read_run("run").records
    assert [(r.subject, r.width) for r in records] == [
        (s, w) for s in ("conv-deq", "<b>jax</b>") for w in (2, 4)
    ]
    for record in records:
        assert record.dtype == "float32" and 0 <= record.error < 1e-2
        assert record.seconds > 0 and record.first_call_seconds > 0 and record.peak_bytes > 0
    assert "Memory exponent" in capsys.readouterr().out

    assert main(["report", "run", "--out=report"]) == 0
    page = Path("report/index.html").read_text()
    assert "Workloads side by side" in page and "<b>jax</b>" not in page
    assert main(["compare", "run", "run"]) == 0
    assert main([*command, "--resume"]) == 0
    Path("deq.py").write_text(Path("deq.py").read_text() + "# edited\n")
    assert main([*command, "--resume"]) == 2 and "other code" in capsys.readouterr().err


def test_exponents_are_fitted_to_time_and_to_memory():
    shared = {
        "subject": "m",
        "backend": "torch",
        "construction": "model",
        "problem": "workload",
        "check": "width",
    }
    records = [
        Record(
            **shared,
            verdict=Verdict.PASS,
            width=w,
            settings={"width": w},
            seconds=1e-6 * w**3,
            peak_bytes=50 * w,
        )
        for w in (8, 16, 64)
    ]
    (row,) = exponents_table(records).rows
    assert (row["Time exponent"], row["Memory exponent"]) == ("3.00", "1.00")


def judged(build, **options):
    experiment = ModelExperiment(workload(name="m", backend="torch", build=build, **options), 4)
    return experiment.judge(experiment.first_call().gradient)


def half_detached(width):
    return lambda w: (w * w.detach()).sum(), torch.rand(width, dtype=torch.float64) + 1


def test_a_wrong_gradient_fails_unless_it_is_declared_approximate():
    wrong, declared = judged(half_detached), judged(half_detached, exact=False)
    assert (wrong.verdict, declared.verdict, declared.bound) == ("fail", "pass", None)
    assert wrong.error == declared.error and 0.25 < wrong.error < 1.5


def test_each_call_of_a_model_starts_from_the_same_fresh_state():
    seen = []

    def build(width):
        model, start = torch.nn.Linear(width, width), torch.zeros(width)

        def loss(model):
            seen.append(
                (model.weight.sum().item(), start.sum().item(), hasattr(model, "last"), np.random.rand())
            )
            model.last = model(start.add_(1))
            return model.last.sum()

        return loss, model

    prepare = ModelExperiment(workload(name="m", backend="torch", build=build), 3).calls()
    prepare()(), prepare()()
    assert seen[0][:3] == seen[1][:3] and seen[0][1:3] == (0, False)
    assert seen[0][3] != seen[1][3], "the caller's generators go on from where they were"


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda width: torch.nn.Linear(2, 2), "must return \\(loss, params\\)"),
        (lambda width: (torch.sin, torch.ones(2)), "not shape \\(2,\\)"),
        (lambda width: (sum, {}), "no trainable torch array"),
        (lambda width: (sum, torch.ones(2, device="meta")), "not on cpu"),
    ],
)
def test_a_build_of_the_wrong_form_is_named(build, cause):
    with pytest.raises(InputError, match=cause):
        judged(build)


@pytest.mark.parametrize(
    "wrong", [{"name": ""}, {"backend": "tf"}, {"build": 3}, {"widths": [0]}, {"widths": 8}, {"rtol": 2.0}]
)
def test_a_workload_of_the_wrong_form_is_refused(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        workload(**{"name": "m", "backend": "torch", "build": half_detached} | wrong)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--workload=deq.py:MINE", "--dtype=float64"], "--dtype does not apply"),
        (["--workload=deq.py:MINE", "--peers"], "--peers does not apply"),
        (["--workload=deq.py:MINe"], "did you mean 'MINE'"),
        (["--problem=circle", "--construction=graph"], "can run the problem circle"),
    ],
)
def test_a_wrong_selection_is_exit_2(project, capsys, arguments, cause):
    assert main(["bench", *arguments]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("problems.py:SINE", [("equilibrium", 4)]),
        ("more.py:WIDE", [("equilibrium", 6)]),
        ("problems.py:LOGISTIC", [("physics", 6), ("dae", 1)]),
        ("more.py:FORCED", [("dae", 2)]),
        ("conv-block", [("equilibrium", 6)]),
    ],
)
def test_a_problem_is_timed_in_each_of_its_forms(project, spec, expected):
    cases = plan({"torch": load_subject("torch")}, Sweep(problems=[spec], widths=[6]))
    records = [record for case in cases if case.construction != "ode" for record in sweep.measure(case)]
    assert [(record.construction, record.width) for record in records] == expected
    for record in records:
        assert record.verdict == "pass" and record.error <= record.bound < 1e-3


def test_an_ode_solver_is_timed_on_our_field_and_on_a_users(project):
    sweeps = Sweep(widths=[4]), Sweep(problems=["problems.py:LOGISTIC"]), Sweep(widths=[4], modes=["rk4"])
    cases = [case for each in sweeps for case in plan({"torchdiffeq": load_subject("torchdiffeq")}, each)]
    ours, theirs, fixed_steps = (next(sweep.measure(case)) for case in cases)
    assert ours.error <= ours.bound < 1e-5 and theirs.error <= theirs.bound < 1e-5
    assert fixed_steps.bound is None and fixed_steps.error > 10 * ours.error


def test_a_subject_is_not_blamed_for_a_problem_that_is_not_analytic(project):
    (case,) = plan({"torch": load_subject("torch")}, Sweep(problems=["more.py:KINKED"], widths=[4]))
    with pytest.raises(InputError, match="not analytic"):
        next(sweep.measure(case))


def test_the_command_times_a_users_solver_on_their_problem(project):
    assert main(["bench", "--problem=problems.py:SINE", "--subject=layer.py:SUBJECT", "--out=run"]) == 0
    (record,) = read_run("run").records
    assert (record.subject, record.problem, record.verdict) == ("my-layer", "sine", "pass")


@pytest.mark.parametrize("problem", ["equilibrium-tanh-0.3-32x1", "problems.py:SINE"])
def test_a_users_solver_races_the_tuned_libraries(project, monkeypatch, problem):
    monkeypatch.setattr(search, "ATTEMPT_SECONDS", 0)
    monkeypatch.setattr(job, "RACE_SECONDS", 0)
    spec = f"{project}/layer.py:SUBJECT"
    (case,) = job.plan_peers({spec: load_subject(spec)}, Sweep(problems=[problem]))
    (record,) = job.race(case)
    peer = record.details["peer"]
    assert record.verdict == "pass" and peer["accurate"]
    assert peer["setting"] in load_subject(peer["library"]).modes_of("fixed_point")


def test_an_asv_suite_reads_the_commit_that_is_measured_not_the_working_tree(project, monkeypatch):
    (project / "env" / "project").mkdir(parents=True)
    (project / "env/project/deq.py").write_text(Path("deq.py").read_text().replace("[4, 8, 16]", "[3]"))
    monkeypatch.setenv("ASV_ENV_DIR", str(project / "env"))
    benchmark = silva_bench.asv_suite("deq.py:MINE")()
    assert benchmark.params == [[3]]
    benchmark.setup(3)
    assert benchmark.track_peak_bytes(3) > 0 and benchmark.track_error(3) <= 1e-2
    benchmark.teardown(3)


def test_an_asv_suite_tracks_a_subjects_evaluations_and_refuses_a_wrong_gradient(project):
    benchmark = silva_bench.asv_suite("layer.py:SUBJECT", problems=["problems.py:SINE"])()
    assert benchmark.params == [["equilibrium-sine-4x3"]]
    benchmark.setup("equilibrium-sine-4x3")
    assert benchmark.track_evaluations() > 10
    benchmark.teardown()
    wrong = silva_bench.asv_suite(workload(name="m", backend="torch", build=half_detached), widths=[2])()
    wrong.setup(2)
    with pytest.raises(AssertionError, match="fail"):
        wrong.track_error(2)


def test_pytest_benchmark_runs_the_documented_file(project):
    command = [sys.executable, "-m", "pytest", "-q", f"{project}/test_speed.py::test_speed[4]"]
    # pytest-benchmark times nothing if it takes itself for one of xdist's workers.
    alone = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_XDIST")}
    done = subprocess.run(command, cwd=project / "benchmarks", capture_output=True, text=True, env=alone)
    assert done.returncode == 0 and "1 passed" in done.stdout and "Rounds" in done.stdout, done.stdout


def test_a_jax_loss_that_branches_on_values_is_told_to_drop_jit():
    import jax.numpy as jnp

    def build(width):
        return lambda w: (w**2).sum() if w[0] > 0 else w.sum(), jnp.ones(width)

    compiled, eager = (workload(name="m", backend="jax", build=build, jit=jit) for jit in (True, False))
    with pytest.raises(InputError, match="jit=False"):
        ModelExperiment(compiled, 2).first_call(cold=False)
    assert ModelExperiment(eager, 2).first_call(cold=False).gradient[0].tolist() == [2, 2]
