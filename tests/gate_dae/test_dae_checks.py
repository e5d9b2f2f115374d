"""What the checks conclude: fitted orders, diagnoses, and what a subject need not offer."""

from dataclasses import replace

import numpy as np
import pytest

from silva_bench.checks import CheckContext, all_checks, plan, run_case
from silva_bench.checks.dae.studies import judge_order
from silva_bench.records import Verdict

pytest.importorskip("torch")
SIZES = np.array([0.4, 0.2, 0.1, 0.05])


def run(subject, check, **selection):
    return [record for case in plan([subject], checks=[check], **selection) for record in run_case(case)]


def failures(records):
    return {record.quantity: record.message for record in records if record.verdict == Verdict.FAIL}


@pytest.mark.parametrize(
    ("errors", "verdict", "message"),
    [
        (SIZES**4, Verdict.PASS, ""),
        (np.maximum(1e-9 * SIZES**4, 5e-13), Verdict.PASS, ""),
        (SIZES**3, Verdict.FAIL, "order 3.00, not 4"),
        (SIZES**5, Verdict.FAIL, "order 5.00, not 4"),
        (SIZES**-4, Verdict.FAIL, "grows"),
        (np.maximum(SIZES**4, 1e-4), Verdict.FAIL, "stops falling near 0.0001"),
        (SIZES * np.nan, Verdict.FAIL, "not finite"),
        (SIZES * 1e-16, Verdict.INCONCLUSIVE, "at the floor"),
    ],
)
def test_the_fitted_order_is_signed_and_notices_floors(errors, verdict, message):
    context = CheckContext(plan(["plain-dae-rollout"], checks=["order"])[0], all_checks()["dae", "order"])
    record = judge_order(context, "order", SIZES, errors, [1e-12] * 4, 4, {})
    assert record.verdict == verdict
    assert message in record.message


def test_a_study_reports_its_settings_errors_and_work():
    even, uneven = run("torch", "order", modes=["gauss-2"])
    assert (even.verdict, uneven.verdict) == (Verdict.PASS, Verdict.PASS)
    details = even.details
    assert details["settings"] == {
        "tableau": "gauss-2",
        "damping": 1.0,
        "linear_solver": "dense",
        "tol": 1e-13,
    }
    assert details["fitted_order"] == pytest.approx(4, abs=0.2)
    for name in ("step_sizes", "errors", "newton_iterations", "stage_residuals", "endpoint_constraints"):
        assert len(details[name]) == len(details["steps"])
    assert max(details["endpoint_constraints"]) < 1e-12 < min(details["errors"])


@pytest.mark.parametrize(
    ("fault", "check", "diagnosis"),
    [
        ("dae-algebraic-detached", "step", "the algebraic state carries no gradient"),
        ("dae-ridge-in-gradient", "ridge", "the ridge leaks into the gradient"),
        ("graph-adjoint-untransposed", "equilibrium", "transpose missing"),
        ("dae-no-gradient-at-rest", "special-points", "is zero"),
        ("dae-endpoint-failure-dropped", "no-root", "no failure was reported"),
        ("factor-warm-start-ignored", "warm-start", "the warm start is not used"),
        ("adversarial-not-detached", "losses", "the discriminator's loss reaches the model"),
    ],
)
def test_a_wrong_answer_is_diagnosed(fault, check, diagnosis):
    assert any(diagnosis in message for message in failures(run(fault, check)).values())


MODEST_SUBJECT = """
import numpy as np
from silva_bench import subject
from silva_bench.subjects.dae_signatures import PURE_ODE, TIME_GRADIENT, rollout_of
from silva_bench.faults.runge_kutta import Stepper
from silva_problems import DaeProblem, Equations

def step(dynamics, constraint, params, y, z, time, step_size, *, tableau, tol, max_iter):
    result = Stepper().dae_step(
        dynamics, constraint, params, y, z, 99 + 0 * time.detach(), step_size.detach(),
        tableau=tableau, tol=tol, max_iter=max_iter,
    )
    return {name: result[name] for name in ("differential", "algebraic", "converged")}

MODES = {"only": {"tableau": "lobatto-iiic-2"}}
SUBJECT = subject(
    name="modest", backend="torch", dae_step=step, dae_rollout=rollout_of(step),
    modes={"dae_step": MODES, "dae_rollout": MODES}, lacks=[PURE_ODE, TIME_GRADIENT],
)
DIODE = DaeProblem(
    name="diode",
    equations=Equations(lambda xp, p, t, y, z: -z, lambda xp, p, t, y, z: z + xp.exp(p[0] * z) - 1 - y),
    parameters={"slope": 0.5}, differential=(1.0,), algebraic=(0.6,),
)
"""


@pytest.fixture(scope="module")
def user_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("user") / "modest.py"
    path.write_text(MODEST_SUBJECT)
    return path


def test_a_subject_is_not_failed_for_what_it_does_not_offer(user_file):
    records = [
        record for case in plan([f"{user_file}:SUBJECT"], constructions=["dae"]) for record in run_case(case)
    ]
    refused = {record.check for record in records if record.verdict == Verdict.REFUSED}
    assert refused <= {"habits", "rollout-habits", "torch-func", "rollout-torch-func"}
    assert {record.verdict for record in records} - {Verdict.REFUSED} == {Verdict.PASS, Verdict.UNSUPPORTED}
    unsupported = {
        (record.check, record.problem) for record in records if record.verdict == Verdict.UNSUPPORTED
    }
    assert {("time", "probes"), ("rollout", "kaps"), ("rollout", "fisher-kpp")} <= unsupported


def test_a_users_dae_is_checked_with_its_gradients(user_file):
    (case,) = plan(["plain-dae-rollout"], problems=[f"{user_file}:DIODE"], dtypes=["float64"])
    records = run_case(case)
    assert "gradient in slope" in {record.quantity for record in records}
    assert {record.verdict for record in records} == {Verdict.PASS}
    assert "state" in failures(run_case(replace(case, subject="dae-even-steps-assumed")))


def test_rober_reaches_seven_digits():
    (record,) = run("torch", "published-long", problems=["rober"], thorough=True)
    assert record.verdict == Verdict.PASS
    assert record.details["correct_digits"] >= 7
