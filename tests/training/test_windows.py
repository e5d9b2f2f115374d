"""Training in windows, on equations whose solutions are known in closed form."""

from pathlib import Path

import numpy as np
import pytest

from silva_bench.cli import main
from silva_bench.frameworks import arrays_for
from silva_bench.running import read_run
from silva_bench.training.defect import Equation
from silva_bench.training.windows import Stalled, WindowTrainer
from silva_problems import OdeProblem

ODES = Path(__file__).parents[2] / "examples" / "train" / "odes.py"


def problem(dynamics, solution, span):
    start = tuple(solution(np.array(span[:1]))[0])
    return OdeProblem(name="mine", dynamics=dynamics, initial_state=start, span=span, solution=solution)


def columns(*functions):
    return lambda times: np.stack([function(times) for function in functions], axis=-1)


def rotation(size, span):
    return problem(
        lambda xp, t, y: xp.stack([y[:, 1], -y[:, 0]], axis=-1),
        columns(lambda t: size * np.sin(t), lambda t: size * np.cos(t)),
        span,
    )


PROBLEMS = {
    "ten periods": rotation(1.0, (0.0, 63.0)),
    "tiny": rotation(1e-9, (0.0, 10.0)),
    "huge and late": rotation(1e9, (100.0, 110.0)),
    "stiff with a transient": problem(
        lambda xp, t, y: 1e4 * (xp.sin(t) - y) + xp.cos(t),
        columns(lambda t: np.sin(t) + np.exp(-1e4 * t)),
        (0.0, 10.0),
    ),
    "growing": problem(lambda xp, t, y: y, columns(np.exp), (0.0, 30.0)),
    "mixed units": problem(
        lambda xp, t, y: xp.stack([1e3 * y[:, 1], -1e-3 * y[:, 0]], axis=-1),
        columns(lambda t: 1e3 * np.sin(t), np.cos),
        (0.0, 10.0),
    ),
    "from rest, with no state in it": problem(
        lambda xp, t, y: xp.sin(t), columns(lambda t: 1 - np.cos(t)), (0.0, 20.0)
    ),
    "an input that switches off": problem(
        lambda xp, t, y: xp.where(t < 1, 1 - y, -y),
        columns(lambda t: (np.exp(np.minimum(t, 1)) - 1) * np.exp(-t)),
        (0.0, 3.0),
    ),
    "constant": problem(lambda xp, t, y: y * (1 - y), columns(np.ones_like), (0.0, 5.0)),
}


def trained(ode, dtype="float64"):
    arrays, times = arrays_for("torch", dtype, "cpu"), np.linspace(*ode.span, 1001)
    with arrays.scope(0):
        trainer = WindowTrainer(Equation(ode, arrays), "torch")
        return times, trainer.trace(trainer.train(np.random.default_rng(0), lambda note: None), times)


@pytest.mark.parametrize(("dtype", "accuracy"), [("float64", 1e-8), ("float32", 3e-4)])
@pytest.mark.parametrize("name", PROBLEMS)
def test_each_component_is_accurate_at_any_scale(name, dtype, accuracy):
    times, found = trained(PROBLEMS[name], dtype)
    exact = PROBLEMS[name].solution(times)
    assert (np.abs(found.output - exact).max(axis=0) <= accuracy * np.abs(exact).max(axis=0)).all()


def test_the_rate_is_in_the_problems_own_time():
    times, found = trained(PROBLEMS["ten periods"])
    assert found.output_rate[:, 0] == pytest.approx(np.cos(times), abs=1e-6)


def test_a_blow_up_stalls_where_it_happens():
    with pytest.raises(Stalled, match=r"t = (1|0\.99999\d*), "):
        trained(problem(lambda xp, t, y: y**2, columns(lambda t: 1 / (1 - t)), (0.0, 2.0)))


@pytest.mark.parametrize("rate", [-1e3, 0.0, 5.0])
def test_the_estimate_follows_the_true_error_where_the_residual_does_not(rate):
    ode = problem(lambda xp, t, y: rate * (y - 1), columns(np.ones_like), (0.0, 1.0))
    times, arrays = np.linspace(0, 1, 1001), arrays_for("torch", "float64", "cpu")
    error, slope = (1e-6 * each[:, None] for each in (np.sin(times), np.cos(times)))
    with arrays.scope(0):
        estimate = Equation(ode, arrays).error(times, 1 + error, slope, np.ones(1))
    assert estimate == pytest.approx(error, abs=5e-8)


def test_lotka_volterra_trains_with_the_defaults(tmp_path):
    assert main(["train", f"{ODES}:LOTKA_VOLTERRA", "--subject", "jax", "--out", str(tmp_path)]) == 0
    (record,) = read_run(tmp_path).records
    (start, _), *_, (_, end) = record.details["windows"]
    assert record.error < 1e-6 and (start, end) == (0, 3)
    assert len({len(curve) for curve in record.details["curves"].values()}) == 1
    # The first integral, which the reference played no part in.
    prey, predators = np.transpose(record.details["solution"]["predicted"])
    assert prey - 3 * np.log(prey) + predators - 1.5 * np.log(predators) == pytest.approx(2, abs=1e-7)


def test_dynamics_that_a_random_network_cannot_even_evaluate(tmp_path):
    """The first network starts near zero, outside the domain."""
    (tmp_path / "mine.py").write_text(
        "import numpy as np, silva_bench\n"
        "def ode(exact):\n"
        "    return silva_bench.OdeProblem(name='mine', dynamics=lambda xp, t, y: xp.sqrt(y - 5),\n"
        "        initial_state=(6.0,), span=(0.0, 2.0), solution=lambda t: 5 + exact(t[:, None]))\n"
        "RIGHT, WRONG = ode(lambda t: (1 + t / 2) ** 2), ode(lambda t: (1 + t / 1.9) ** 2)\n"
    )
    problems = [f"--problem={tmp_path}/mine.py:{name}" for name in ("RIGHT", "WRONG")]
    assert (
        main(["train", *problems, "--subject", "torch", "--jobs", "1", "--out", str(tmp_path / "run")]) == 1
    )
    right, wrong = sorted(read_run(tmp_path / "run").records, key=lambda record: record.problem)
    assert right.verdict == "pass" and right.error < 1e-8
    assert wrong.verdict == "fail" and "off by more than 0.1%" in wrong.message
