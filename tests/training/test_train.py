import numpy as np
import pytest
import torch

from silva_bench.checks import load_problem
from silva_bench.cli import main
from silva_bench.frameworks import arrays_for
from silva_bench.running import read_run
from silva_bench.torch import DEQFactor, SolverConfig
from silva_bench.training.job import run
from silva_bench.training.physics import PhysicsTask
from silva_bench.training.planning import plan
from silva_bench.training.settings import POLICIES, Settings
from silva_problems import OdeProblem


def train(problem, backend="torch", *, seed=0, dtype="float64", construction=None, **settings):
    (case,) = plan(
        problem, [backend], Settings(**settings), seeds=[seed], dtypes=[dtype], construction=construction
    )
    (record,) = run(case)
    return record


def test_van_der_pol_reaches_its_target_from_the_command_line(tmp_path):
    assert (
        main(["train", "van-der-pol", "--seeds", "5", "--subject", "jax", "--out", str(tmp_path / "run")])
        == 0
    )
    records = read_run(tmp_path / "run").records
    assert sorted(record.seed for record in records) == [0, 1, 2, 3, 4]
    assert {(record.check, record.details["parameters"]) for record in records} == {("iae", 52)}
    assert np.median([record.error for record in records]) < 1e-6
    first = next(record for record in records if record.seed == 0)
    assert first.details["solution"]["predicted"][-1] == pytest.approx(
        [0.303358726250739, 0.097856187373131], abs=1e-5
    )
    assert len({len(curve) for curve in first.details["curves"].values()}) == 1

    # The same seed is the same start on torch, and so the same first steps.
    curves = train("van-der-pol", steps=8).details["curves"]
    assert curves["iae"][0] == pytest.approx(first.details["curves"]["iae"][0], rel=1e-10)
    assert curves["loss_total"][2] == pytest.approx(first.details["curves"]["loss_total"][2], rel=1e-6)


@pytest.mark.parametrize(
    "problem, steps, target", [("linear-ivp", 300, 1e-6), ("reaction-diffusion", 60, 1e-4)]
)
def test_closed_forms_are_reached(problem, steps, target):
    assert train(problem, steps=steps).details["relative_l2"] < target


def test_the_least_squares_form_is_the_physics_loss():
    with arrays_for("torch").scope(0):
        task = PhysicsTask(
            load_problem("van-der-pol", OdeProblem), Settings().completed(2), "torch", "float64", "cpu"
        )
        weights = task.draw(np.random.default_rng(0))
        (residuals, jacobian), (loss, gradient) = task.residuals(weights), task.squared(weights)
    assert residuals @ residuals == pytest.approx(loss, rel=1e-10)
    assert 2 * residuals @ jacobian == pytest.approx(gradient, rel=1e-8, abs=1e-12)


def test_every_policy_trains_and_each_has_its_own_gradient():
    losses = {}
    for policy in POLICIES:
        curve = train(
            "linear-ivp", backward=policy, optimiser="adam", steps=12, points=6, learning_rate=0.05
        ).details["curves"]["loss_total"]
        assert curve[-1] < curve[0] / 2
        losses[policy] = curve[-1]
    assert losses.pop("unrolled") == pytest.approx(losses["implicit"], rel=1e-9)
    assert len(set(losses.values())) == len(losses)


def test_the_adversarial_objective_trains_alike_on_both_backends():
    on_torch, on_jax = (
        train("linear-ivp", name, objective="adversarial", steps=300, points=8) for name in ("torch", "jax")
    )
    curve = on_torch.details["curves"]["iae"]
    assert curve[-1] < curve[0] / 10
    assert on_jax.details["curves"]["iae"][:15] == pytest.approx(curve[:15], rel=1e-6)


def test_the_jacobian_term_is_trained_down():
    record = train("linear-ivp", jacobian_weight=1.0, steps=30, points=6)
    curve = record.details["curves"]["loss_jacobian"]
    assert record.mode.endswith("bfgs") and curve[-1] < curve[0] / 100


def test_float32_trains():
    assert train("linear-ivp", dtype="float32", steps=40).error < 1e-3


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_dae_parameters_are_recovered(backend):
    recovered = train("linear-dae", backend).details["recovered"].values()
    assert len(recovered) == 2
    for parameter in recovered:
        assert parameter["start"] != pytest.approx(parameter["true"], rel=0.01)
        assert parameter["fitted"] == pytest.approx(parameter["true"], rel=1e-7)


def test_a_missed_target_or_a_lost_solve_fails():
    (case,) = plan("linear-ivp", ["torch"], Settings(steps=2), max_iae=1e-9)
    assert run(case)[0].verdict == "fail"
    assert train("van-der-pol", optimiser="adam", learning_rate=1e3, steps=2).verdict == "fail"


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("", "name a problem"),
        ("van-der-poll", "did you mean 'van-der-pol'"),
        ("van-der-pol --backward jbf", "did you mean 'jfb'"),
        ("van-der-pol --objective adversarial --optimiser bfgs", "needs --optimiser adam"),
        ("van-der-pol --width 400", "use --optimiser adam"),
        ("van-der-pol --learning-rate nan", "--learning-rate"),
        ("van-der-pol --seeds 0", "--seeds"),
        ("van-der-pol --seed 2147483647 --seeds 2", "largest seed"),
        ("van-der-pol --construction dae", "choose from physics"),
        ("linear-dae --backward jfb", "a DAE fit"),
    ],
)
def test_bad_usage_is_exit_2(arguments, message, capsys):
    assert main(["train", *arguments.split()]) == 2
    assert message in capsys.readouterr().err


def test_a_trained_initial_guess_cuts_iterations():
    torch.manual_seed(0)
    matrix = 0.9 * torch.linalg.qr(torch.randn(4, 4, dtype=torch.float64))[0]
    guess = torch.nn.Linear(4, 4).double()
    config = SolverConfig(solver="picard", tol=1e-4)
    factor = DEQFactor(lambda z, x: torch.tanh(z @ matrix + x), 4, 4, config, initial_guess=guess)
    seen, unseen = 0.05 * torch.randn(2, 32, 4, dtype=torch.float64)

    def iterations(**start):
        return factor.solve_state(unseen, **start).iterations.double().mean()

    cold, untrained = iterations(warm_start=torch.zeros_like(unseen)), iterations()
    optimiser = torch.optim.LBFGS(guess.parameters(), max_iter=30, line_search_fn="strong_wolfe")

    def closure():
        optimiser.zero_grad()
        loss = factor.initial_guess_loss(seen)
        loss.backward()
        return loss

    optimiser.step(closure)
    assert iterations() < 0.7 * min(cold, untrained)
