"""The DAE references and problems, against closed forms, SciPy and mpmath."""

from functools import partial

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.special import roots_legendre

from silva_problems import DaeProblem, OdeProblem, registered
from silva_problems.dae_fields import fisher_kpp
from silva_problems.dae_published import PublishedProblem
from silva_problems.daes import CIRCLE, as_dae, scalar_dae
from silva_reference import daes
from silva_reference.fixed_points import NoRootFound
from silva_reference.implicit import Solved, jacobian, newton
from silva_reference.tableaux import classical_order, tableau

FAMILIES = {"gauss": 1, "radau-iia": 1, "lobatto-iiic": 2, "lobatto-iiia": 2}
NAMES = [f"{family}-{stages}" for family, fewest in FAMILIES.items() for stages in (*range(fewest, 4), 7)]


def rollout(problem, method, times):
    start = np.array([problem.differential]), np.array([problem.algebraic])
    reference = problem.equations.reference(method)
    return reference.rollout(newton, *start, np.asarray(times), *problem.parameters.values())[:, 0]


def by_scipy(problem, times, method, **tolerances):
    """The underlying ODE, with z solved from the constraint at every evaluation."""
    params = tuple(problem.parameters.values())

    def algebraic(t, y):
        if not problem.algebraic:
            return np.zeros(0)
        return newton(partial(problem.equations.constraint, np, params, t, y), np.array(problem.algebraic))

    def slope(t, y):
        return problem.equations.dynamics(np, params, t, y, algebraic(t, y))

    solved = solve_ivp(slope, (0, times[-1]), problem.differential, method, t_eval=times, **tolerances)
    return np.array([[*y, *algebraic(t, y)] for t, y in zip(times, solved.y.T, strict=True)])


@pytest.mark.parametrize("name", NAMES)
def test_a_tableau_has_exactly_its_quadrature_order_and_its_stage_order(name):
    method, order = tableau(name), classical_order(name)
    defects = [method.b @ method.c**k - 1 / (k + 1) for k in range(order + 1)]
    assert_allclose(defects[:-1], 0, atol=1e-15)
    assert abs(defects[-1]) > 1e-10
    for k in range(len(method.b) - ("iiic" in name)):
        assert_allclose(method.a @ method.c**k, method.c ** (k + 1) / (k + 1), atol=1e-15)


def test_gauss_nodes_and_weights_are_scipys():
    nodes, weights = roots_legendre(5)
    assert_allclose([tableau("gauss-5").c, tableau("gauss-5").b], [(nodes + 1) / 2, weights / 2], rtol=1e-14)


@pytest.mark.parametrize("name", ["gauss", "gauss-0", "lobatto-iiic-1", "radau-3", "gauss-two"])
def test_an_unknown_tableau_is_refused(name):
    with pytest.raises(ValueError, match="unknown tableau"):
        tableau(name)


@pytest.mark.parametrize(
    ("name", "numerator", "denominator"),
    [
        ("gauss-2", 2, 2),
        ("gauss-3", 3, 3),
        ("radau-iia-3", 2, 3),
        ("lobatto-iiic-3", 1, 3),
        ("lobatto-iiia-3", 2, 2),
    ],
)
def test_a_linear_step_is_the_pade_approximant_of_the_exponential(name, numerator, denominator):
    p, q = mpmath.pade(mpmath.taylor(mpmath.exp, 0, 7), numerator, denominator)
    factor = float(mpmath.polyval(p[::-1], -1.5) / mpmath.polyval(q[::-1], -1.5))
    assert_allclose(
        rollout(registered(DaeProblem)["linear-dae"], name, [0, 3.0]), [[factor, factor / 2]], rtol=1e-12
    )


@pytest.mark.parametrize(
    ("dynamics", "start", "name", "step", "expected"),
    [
        ({"y": -1}, 1.0, "gauss-2", 1.0, 7 / 19),
        ({"t": 1}, 0.0, "gauss-2", 1.0, 0.5),
        ({"y^2": 1}, 1.0, "backward-euler", 0.1, 5 - 15**0.5),
    ],
)
def test_single_steps_with_closed_forms(dynamics, start, name, step, expected):
    problem = scalar_dae("", dynamics, {"z": 1, "y": -1}, start, start)
    assert_allclose(rollout(problem, name, [0, step]), [[expected, expected]], rtol=1e-14)


def test_a_step_with_no_root_raises():
    with pytest.raises(NoRootFound):
        rollout(scalar_dae("", {"y^2": 1}, {"z": 1, "y": -1}, 1.1, 1.1), "backward-euler", [0, 0.5])


def test_first_and_second_derivatives_of_a_backward_euler_step():
    """For y' = -z, z = py: z1 = p/(1 + hp)."""
    method = CIRCLE.equations.reference("backward-euler")
    dynamics, unit_z, unit_y = -np.eye(8)[[2]], np.eye(8)[[2]], np.eye(8)[[1]]

    def model(solve, p):
        return method.step(solve, np.ones((1, 1)), np.ones((1, 1)), 0.0, 0.1, dynamics, unit_z - p * unit_y)

    solved, on_z = Solved(model, {"p": 2.0}), np.array([[0.0, 1.0]])
    assert_allclose(solved.output, [[5 / 6, 5 / 3]], rtol=1e-15)
    assert_allclose(solved.gradient(on_z)["p"], 25 / 36, rtol=1e-15)
    assert_allclose(solved.tangent({"p": 1.0}), [[-0.1 / 1.44, 25 / 36]], rtol=1e-15)
    assert_allclose(solved.hessian_product(on_z, {"p": 1.0})["p"], -0.2 / 1.2**3, rtol=1e-10)


@pytest.mark.parametrize(("name", "error"), [("gauss-2", 2.071e-9), ("radau-iia-3", 6.686e-12)])
def test_the_circle_has_the_known_errors_after_32_steps(name, error):
    end = rollout(CIRCLE, name, np.linspace(0, 1, 33))[-1]
    assert abs(end[0] - np.sin(1)) == pytest.approx(error, rel=1e-3)


@pytest.mark.parametrize("name", sorted(registered(DaeProblem).keys() - {"fisher-kpp"}))
def test_an_exact_solution_solves_its_equations(name):
    problem = registered(DaeProblem)[name]
    times = np.linspace(0, problem.end, 4)
    assert_allclose(problem.solution(times)[0], [*problem.differential, *problem.algebraic], atol=1e-14)
    assert_allclose(
        problem.solution(times), by_scipy(problem, times, "DOP853", rtol=1e-12, atol=1e-13), atol=1e-10
    )


def test_the_travelling_wave_solves_the_fisher_equation():
    def wave(x, t):
        return (1 + mpmath.exp(x / mpmath.sqrt(6) - 5 * t / 6)) ** -2

    x, t = 0.7, 0.4
    u = daes.fisher_wave(np.array([x]), np.array([t]))[0, 0]
    assert float(mpmath.diff(wave, (x, t), (0, 1)) - mpmath.diff(wave, (x, t), (2, 0))) == pytest.approx(
        u * (1 - u), rel=1e-12
    )
    fine = fisher_kpp(48)
    assert_allclose(
        by_scipy(fine, [0, 1], "DOP853", rtol=1e-8), fine.solution(np.array([0.0, 1.0])), atol=2e-4
    )


@pytest.mark.parametrize(("name", "rtol"), [("akzo-nobel", 1e-9), ("hires", 1e-9), ("rober", 1e-8)])
def test_published_values_are_scipys(name, rtol):
    problem = registered(PublishedProblem)[name]
    end = by_scipy(problem.dae, problem.times[[0, -1]], "LSODA", rtol=1e-12, atol=1e-22)[-1]
    assert_allclose(end, problem.end_values, rtol=rtol)


def test_the_power_networks_values_are_scipys_to_their_nine_decimals():
    problem = registered(PublishedProblem)["power-network"]
    dynamics, constraint = problem.dae.equations.dynamics, problem.dae.equations.constraint

    def voltage(y):
        """The constraint is k - 20 z - 0.1/z, a quadratic."""
        k = constraint(np, (), 0, y, np.ones(1)) + 20.1
        return (k + np.sqrt(k * k - 8)) / 40

    start = np.array(problem.dae.differential)
    solved = solve_ivp(
        lambda t, y: dynamics(np, (), t, y, voltage(y)), (0, 8), start, "DOP853", rtol=1e-12, atol=1e-13
    )
    end = solved.y[:, -1]
    assert_allclose(voltage(start), problem.dae.algebraic, rtol=1e-13)
    assert_allclose([*end, *voltage(end)], problem.end_values, atol=5e-10, rtol=0)


@pytest.mark.parametrize("name", ["akzo-nobel", "hires", "rober"])
def test_a_published_grid_leaves_room_for_the_solver(name):
    problem = registered(PublishedProblem)[name]
    assert_allclose(rollout(problem.dae, "radau-iia-3", problem.times)[-1], problem.end_values, rtol=3e-8)


def test_an_ode_keeps_its_clock_as_a_dae():
    ode = OdeProblem(
        name="ramp",
        dynamics=lambda xp, t, y: 2 * t + 0 * y,
        initial_state=(1.0,),
        span=(1.0, 3.0),
        solution=lambda times: times[:, None] ** 2,
    )
    problem = as_dae(ode)
    assert problem.time_dependent
    assert not as_dae(registered(OdeProblem)["van-der-pol"]).time_dependent
    assert_allclose(rollout(problem, "gauss-1", [0, problem.end]), [[9.0]])
    assert_allclose(problem.solution(np.array([problem.end])), [[9.0]])


def test_the_jacobian_is_outputs_by_inputs():
    matrix = np.arange(6.0).reshape(2, 3)
    assert_allclose(jacobian(lambda x: matrix @ x, np.ones(3)), matrix)
