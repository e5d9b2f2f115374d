"""A pass is earned, and a failure is laid at the right door."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest
import torch

from silva_bench.checks import CheckContext, all_checks, plan, run_case, selftest
from silva_bench.checks.equilibrium.instance import FixedPoint
from silva_bench.cli import main
from silva_bench.faults import planted

ON_FAILURE = """
def layer(f, params, z0, *, tol, max_iter):
    z, converged, _ = solve(f, params, z0, tol=tol, max_iter=max_iter)
    if {when}:
        {action}
    return z
S = subject(name="s", backend="torch", fixed_point=layer, {more})
"""
FAILED = "not converged.all()"


def verdicts(records):
    return {str(record.verdict) for record in records}


@pytest.mark.parametrize(
    ("when", "action", "more", "verdict"),
    [
        (FAILED, "raise RuntimeError('diverged')", "", "pass"),
        (FAILED, "warnings.warn('did not converge')", "", "pass"),
        (FAILED, "return z, False", "", "pass"),
        (FAILED, "raise ConvergenceError", "errors=[ConvergenceError]", "pass"),
        (FAILED, "raise RuntimeError('diverged')", "errors=[ConvergenceError]", "fail"),
        (FAILED, "warnings.warn('deprecated')", "", "fail"),
        (FAILED, "{}['steps']", "", "fail"),
        (FAILED, "raise NotImplementedError", "", "refused"),
        ("True", "raise RuntimeError('diverged')", "", "fail"),
        ("True", "warnings.warn('did not converge')", "", "fail"),
        ("True", "return z, False", "", "fail"),
    ],
)
def test_what_counts_as_a_reported_failure(write, run, when, action, more, verdict):
    spec = write(ON_FAILURE.format(when=when, action=action, more=more))
    assert verdicts(run(spec, "no-root")) == {verdict}


def test_no_check_passes_a_subject_that_always_raises(write, run):
    spec = write(
        "def fail(*arguments, damping=1, restart=1, **options): raise RuntimeError('did not converge')\n"
        "MODES = {'only': {'tableau': 'gauss-2'}}\n"
        "from silva_bench.subjects.signatures import CONVENTIONS\n"
        "S = subject(name='s', backend='torch', modes={'dae_step': MODES, 'dae_rollout': MODES},\n"
        "    **dict.fromkeys(CONVENTIONS, fail))"
    )
    assert [(record.construction, record.check) for record in run(spec) if record.verdict == "pass"] == []


def test_a_slip_in_a_check_is_an_error_and_not_a_reported_failure(monkeypatch, run):
    monkeypatch.setattr(FixedPoint, "solve", lambda self, **settings: int("slip"))
    (record,) = run("plain-anderson", "no-root")
    assert record.verdict == "error"
    assert "not the subject" in record.message and "slip" in record.details["traceback"]


def test_a_subjects_exception_keeps_its_traceback(write, run):
    spec = write(ON_FAILURE.format(when="True", action="raise OSError('my own line')", more=""))
    for record in run(spec, "value", "property", "odd-shapes", "second-derivative"):
        assert "in layer\n    raise OSError('my own line')" in record.details["traceback"]


NUMPY_ONLY = {
    "value": "S = FixedPointProblem(name='p', transition=lambda xp, p, z: np.sin(z) / 2 + p[0],\n"
    "    draw=lambda rng: ({'x': np.ones((2, 3))}, np.zeros((2, 3))))",
    "rollout": "S = DaeProblem(name='p', differential=(1.0,), algebraic=(1.0,),\n"
    "    equations=Equations(lambda xp, p, t, y, z: -z, lambda xp, p, t, y, z: z - np.sin(y)))",
    "ode-rollout": "from silva_problems import OdeProblem\n"
    "S = OdeProblem(name='p', dynamics=lambda xp, t, y: -np.array(y.tolist()), initial_state=(1.0,),\n"
    "    span=(0.0, 1.0), solution=lambda t: np.exp(-t)[:, None])",
}


@pytest.mark.parametrize("subject", ["torch", "jax"])
@pytest.mark.parametrize("check", NUMPY_ONLY)
def test_equations_that_work_only_in_numpy_are_not_the_subjects_failure(write, run, subject, check):
    selection = {"problems": [write(NUMPY_ONLY[check])], "modes": ["auto", "radau-iia-3"]}
    records = run(subject, check, dtypes=["float64"], **selection)
    assert verdicts(records) == {"error"}
    assert all(f"equations raise under {subject}" in record.message for record in records)


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_sound_equations_are_not_blamed_for_a_subject_that_raises(write, run, backend):
    spec = write(
        "def fail(*arguments, time_dependent=False, **options): raise OSError\n"
        "MODES = {'dae_rollout': {'': {'tableau': 'gauss-1'}}}\n"
        f"S = subject(name='s', backend='{backend}', modes=MODES,\n"
        "    fixed_point=fail, physics_loss=fail, dae_rollout=fail, graph_equilibrium=fail)"
    )
    assert verdicts(run(spec, "value", "terms", "rollout", "ode-rollout", "equilibrium")) == {"fail"}


def test_an_entry_missing_from_a_result_is_the_subjects_fault(write, run):
    spec = write("S = subject(name='s', backend='torch', physics_loss=lambda *a, **k: {'total': a[3].sum()})")
    (record,) = run(spec, "affine")
    assert (record.verdict, record.message) == ("fail", "the subject's result has no 'prediction'")


def test_a_slip_in_a_problem_is_not_the_subjects(write, run):
    problem = write(
        "S = FixedPointProblem(name='p', transition=lambda xp, params, z: xp.nonsense(z),\n"
        "    draw=lambda rng: ({'a': np.ones(2)}, np.zeros((1, 2))))"
    )
    assert verdicts(run("plain-anderson", problems=[problem])) == {"error"}


RELAXATION = """
S = DaeProblem(
    name="relaxation",
    equations=Equations(
        lambda xp, p, t, y, z: xp.stack([y[1], p[0] * z[0]]),
        lambda xp, p, t, y, z: z - ((1 - y[:1] ** 2) * y[1:] - y[:1]),
    ),
    parameters={{"mu": 5.0}}, differential=(2.0, 0.0), algebraic=(-2.0,), end=12.0, times={times},
)
"""


@pytest.mark.parametrize("subject", ["torch", "plain-dae-rollout"])
def test_a_stiff_dae_is_undecided_in_four_steps_and_passes_on_its_own_grid(write, run, subject):
    selection = {"modes": ["radau-iia-3"], "dtypes": ["float64"]}
    (record,) = run(subject, "rollout", problems=[write(RELAXATION.format(times=None))], **selection)
    assert record.verdict == "inconclusive" and record.blocks
    assert "`times`" in record.message
    fine = write(RELAXATION.format(times=(0.0, 0.02, 0.05, 0.1, 0.2, 0.35)))
    assert verdicts(run(subject, "rollout", problems=[fine], **selection)) == {"pass"}


def test_a_run_in_which_nothing_passed_is_red(write, tmp_path, capsys):
    spec = write(ON_FAILURE.format(when="True", action="raise NotImplementedError", more=""))
    files = ["--out", str(tmp_path / "run"), "--junit", str(tmp_path / "run.xml")]
    assert main(["verify", "--subject", spec, "--check", "second-derivative", *files]) == 1
    assert "Nothing passed" in capsys.readouterr().out
    assert ElementTree.parse(tmp_path / "run.xml").find("testsuite").get("failures") == "1"


def test_fail_fast_stops_at_the_first_failure_and_can_be_resumed(tmp_path, capsys):
    command = ["verify", "--subject", "undeclared-jfb", "--check", "gradient", "--out", str(tmp_path / "run")]

    def cases_stored():
        return len({json.loads(line)["case"] for line in (tmp_path / "run/results.jsonl").open()})

    assert main([*command, "--jobs", "1", "--fail-fast"]) == 1
    assert cases_stored() == 1 and "5 cases not run" in capsys.readouterr().out
    assert main([*command, "--jobs", "1", "--resume"]) == 1
    assert cases_stored() == 6
    assert main([*command[:3], "--fail-fast", "--update-baseline", "--baseline", str(tmp_path / "b")]) == 2


def test_an_accidental_exception_catches_no_fault_but_fails_a_control():
    faults = selftest.select([], ["plain-gmres", "operator-untransposed"], ["linear-solve"])
    records = [
        case.record("fail", case=case.id, details={"raised": "RuntimeError"})
        for case in selftest.plan_selftest(faults, checks=["value"])
    ]
    assert verdicts(selftest.conclude(faults, records)) == {"fail"}


def test_planted_faults_make_their_tensors_on_their_inputs_device():
    """Under a default device of "meta", one that names no device cannot meet the inputs."""
    names = [name for name, fault in planted().items() if fault.subject.backend == "torch"]
    quick = ["value", "jfb", "shine-secant", "affine", "stages", "solve", "sensitivity", "equilibrium"]
    cases = {
        case.subject: case for case in plan(names, checks=quick, dtypes=["float64"]) if case.check in quick
    }
    with torch.device("meta"):
        records = [record for case in cases.values() for record in run_case(case)]
    assert len(cases) > 80
    assert [(record.subject, record.message) for record in records if "meta" in record.message.lower()] == []


def test_the_torch_twin_stays_on_the_cpu():
    (case,) = plan(["jax"], checks=["backends-agree"], constructions=["dae"], modes=["gauss-2"])
    context = CheckContext(replace(case, device="cuda"), all_checks()["dae", "backends-agree"])
    with context.twin() as twin:
        assert twin.arrays.native(1.0).device.type == "cpu"
