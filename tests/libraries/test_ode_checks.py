"""The ODE references against closed forms, and the checks on solvers that were not written for them."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from silva_bench import Mode
from silva_bench.checks import plan, run_case
from silva_bench.errors import InputError
from silva_bench.subjects import is_installed
from silva_problems.ode_families import forced, kaps_params
from silva_reference.sensitivities import Flow

TIMES = np.array([0.5, 0.8, 1.7])
MIDPOINT = """
import jax, jax.numpy as jnp, silva_bench

def ode_solve(dynamics, params, y0, times, *, tol, max_iter):
    def step(y, interval):
        t, h = interval
        y = y + h * dynamics(params, t + h / 2, y + h / 2 * dynamics(params, t, y))
        return y, y
    return jnp.concatenate([y0[None], jax.lax.scan(step, y0, (times[:-1], jnp.diff(times)))[1]])

def declared(order):
    modes = {"ode_solve": {"": silva_bench.Mode(order=order)}}
    return silva_bench.subject(name="midpoint", backend="jax", ode_solve=ode_solve, modes=modes)

SECOND, THIRD, ADAPTIVE = declared(2), declared(3), declared(None)
"""


def verdicts(subject, *checks, **selection):
    cases = plan([subject], checks=checks, dtypes=["float64"], **selection)
    return {str(record.verdict) for case in cases for record in run_case(case)}


def test_sensitivities_equal_the_closed_form():
    # y' = aty has y = y0 exp(a (t^2 - t0^2) / 2).
    a, y0 = -0.7, 1.3
    flow = Flow(lambda params, t, y: params[0] * t * y, [np.array(a)], np.array([y0]), TIMES)
    exponent = (TIMES**2 - TIMES[0] ** 2) / 2
    y = y0 * np.exp(a * exponent)
    in_times = np.diag(a * TIMES * y)
    in_times[0] -= a * TIMES[0] * y
    for found, expected in zip(
        [flow.states, *flow.jacobians], [y, exponent * y, y / y0, in_times], strict=True
    ):
        np.testing.assert_allclose(found.reshape(expected.shape), expected, rtol=1e-10, atol=1e-13)


def test_the_reference_holds_on_a_stiff_problem():
    times, params = TIMES - TIMES[0], list(kaps_params(1e6).values())
    flow = Flow(lambda *arguments: forced(np, *arguments), params, np.ones(2), times)
    exact = np.exp(-np.outer(times, [2, 1]))
    np.testing.assert_allclose(flow.states, exact, rtol=1e-9)
    # Every start (s^2, s) keeps to y1 = y2^2, and scales the solution by (s^2, s).
    along = flow.tangent([*map(np.zeros_like, params), np.array([2.0, 1.0])])
    np.testing.assert_allclose(along, exact * [2, 1], rtol=1e-8)


@pytest.mark.skipif(not is_installed("torchdiffeq"), reason="needs torchdiffeq")
def test_the_documented_solver_joins_in_ten_lines(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "ode-checks.md").read_text()
    snippet = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    assert sum(bool(line.strip()) for line in snippet.splitlines()) <= 10
    (tmp_path / "my_ode.py").write_text(snippet)
    records = [record for case in plan([f"{tmp_path}/my_ode.py:SUBJECT"]) for record in run_case(case)]
    assert {record.check for record in records if record.failed} == {"fast-decay", "second-derivative"}
    assert {"problems", "tolerance", "at-rest", "nan"} <= {r.check for r in records if r.verdict == "pass"}


@pytest.mark.parametrize(
    "name, check, passes",
    [("SECOND", "order", True), ("THIRD", "order", False), ("ADAPTIVE", "tolerance", False)],
)
def test_a_solver_is_held_to_what_it_declares(tmp_path, name, check, passes):
    (tmp_path / "midpoint.py").write_text(MIDPOINT)
    assert (verdicts(f"{tmp_path}/midpoint.py:{name}", check) == {"pass"}) == passes


def test_a_users_problem_with_a_late_start(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import numpy as np, silva_bench\n"
        "GROWTH = silva_bench.OdeProblem(name='growth', dynamics=lambda xp, t, y: y / t,\n"
        "    initial_state=(2.0, 4.0), span=(2.0, 3.0), solution=lambda times: np.outer(times, [1, 2]))\n"
    )
    assert verdicts("plain-cash-karp", "problems", problems=[f"{tmp_path}/mine.py:GROWTH"]) == {"pass"}


def test_a_solver_that_never_stops_fails_instead_of_timing_out(tmp_path, monkeypatch):
    monkeypatch.setattr("silva_bench.checks.ode.status.EVALUATIONS", 100)
    (tmp_path / "endless.py").write_text(
        "import silva_bench\n"
        "def solve(dynamics, params, y0, times, *, tol, max_iter):\n"
        "    while True: dynamics(params, times[0], y0)\n"
        "SUBJECT = silva_bench.subject(name='endless', backend='torch', ode_solve=solve)\n"
    )
    (case,) = plan([f"{tmp_path}/endless.py:SUBJECT"], checks=["blow-up"])
    (record,) = run_case(case)
    assert record.verdict == "fail"
    assert "has not stopped after 100 evaluations" in record.message


@pytest.mark.parametrize("seed", range(1, 4))
def test_the_controls_raise_no_false_alarm_on_other_seeds(seed):
    cases = plan(["plain-rk4", "plain-cash-karp"], checks=["order", "tolerance", "scheme-derivative"])
    assert {str(r.verdict) for case in cases for r in run_case(replace(case, seed=seed))} == {"pass"}


@pytest.mark.parametrize("order", [0, 2.5, "4", True])
def test_an_order_is_a_whole_number(order):
    with pytest.raises(InputError, match="whole number"):
        Mode(order=order)
