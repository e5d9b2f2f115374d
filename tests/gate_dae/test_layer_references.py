"""The factor, graph, mirror and adversarial references, against closed forms, SciPy and mpmath."""

from functools import partial

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from silva_problems import registered
from silva_problems.layers import (
    FACTOR_PARAMETERS,
    GraphProblem,
    MirrorProblem,
    factor_cell,
    linear_factor,
    random_factor,
)
from silva_reference import adversarial, graph, mirror
from silva_reference.factor import Factor, entropy
from silva_reference.implicit import Solved, jacobian, newton


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def factor_of(drawn):
    return Factor(*(drawn[name] for name in FACTOR_PARAMETERS))


def residual_of(drawn, x, z):
    return z - factor_cell(np, tuple(drawn[name] for name in FACTOR_PARAMETERS), z, x)


def test_the_linear_factor_in_both_directions(rng):
    drawn = linear_factor(rng)
    assert_allclose(factor_of(drawn).state(newton, drawn["x"][0]), [25 / 22, -25 / 11])
    assert_allclose(factor_of(drawn).input(newton, drawn["z"][0]), [-0.545, 0.55])


def test_the_factors_jacobians_are_those_of_the_problems_cell(rng):
    drawn = random_factor(rng, 3, 2)
    x, z = drawn["x"][0], drawn["z"][0]
    residual, in_x, in_z = factor_of(drawn).linearise(x, z)
    assert_allclose(residual, residual_of(drawn, x, z))
    assert_allclose(in_x, jacobian(lambda x: residual_of(drawn, x, z), x))
    assert_allclose(in_z, jacobian(lambda z: residual_of(drawn, x, z), z))


@pytest.mark.parametrize(("widths", "weight"), [((2, 4), 0.0), ((4, 2), 0.3)])
def test_a_non_square_input_is_scipys_least_squares(rng, widths, weight):
    drawn = random_factor(rng, *widths)
    z = drawn["z"][0]
    tight = dict.fromkeys(("xtol", "ftol", "gtol"), 1e-15)
    fit = optimize.least_squares(
        lambda x: np.r_[residual_of(drawn, x, z), weight**0.5 * x], np.zeros(widths[0]), jac="cs", **tight
    )
    assert_allclose(factor_of(drawn).input(newton, z, weight), fit.x, atol=1e-7)


def test_the_least_norm_input_is_the_limit_of_small_penalties(rng):
    drawn = random_factor(rng, 4, 2)
    solve_for_input = partial(factor_of(drawn).input, newton, drawn["z"][0])
    assert_allclose(solve_for_input(), solve_for_input(1e-5), atol=1e-4)
    assert_allclose(residual_of(drawn, solve_for_input(), drawn["z"][0]), 0, atol=1e-15)


def test_beliefs_on_a_linear_cell_are_those_of_samples_and_of_bayes_rule(rng):
    drawn = linear_factor(rng)
    factor = factor_of(drawn)
    on_input = drawn["x"][0], np.array([[0.5, 0.2], [0.2, 0.3]])
    on_state = drawn["z"][0], np.array([[0.4, -0.1], [-0.1, 0.6]])
    beliefs = factor.beliefs(on_input, on_state)
    # These four points have exactly the belief's mean and covariance.
    xs, zs = (
        mean + 2**0.5 * np.r_[np.eye(2), -np.eye(2)] @ np.linalg.cholesky(spread).T
        for mean, spread in (on_input, on_state)
    )
    images = np.array([factor.state(newton, x) for x in xs])
    for name, points in (("to_state", images), ("to_input", np.array([factor.input(newton, z) for z in zs]))):
        assert_allclose(beliefs[name][0], points.mean(axis=0))
        assert_allclose(beliefs[name][1], np.cov(points.T, bias=True))

    normal = stats.multivariate_normal
    likelihood = normal(*on_state).logpdf(images)
    precision, information = beliefs["message"]
    assert np.ptp(likelihood - xs @ information + np.sum(xs @ precision * xs, axis=1) / 2) < 1e-12
    assert (
        np.ptp(likelihood + normal(*on_input).logpdf(xs) - normal(*beliefs["posterior"]).logpdf(xs)) < 1e-12
    )

    energy = np.mean([np.sum(residual_of(drawn, x, z) ** 2) / 2 for x in xs for z in zs])
    assert entropy(on_input[1]) == pytest.approx(normal(*on_input).entropy())
    expected = energy - normal(*on_input).entropy() - normal(*on_state).entropy()
    assert factor.free_energy(on_input, on_state) == pytest.approx(expected)


def test_the_field_on_a_path(rng):
    problem = registered(GraphProblem)["graph"]
    field = graph.equilibrium(
        newton, problem.draw(rng), np.array(problem.edges).T, problem.scales, lambda a: a
    )
    assert_allclose(field[:, 0], np.array([145, 20, 5]) / 143)


def test_edges_are_averaged_at_their_receiver():
    matrix = graph.mean_difference(np.array([[0, 1, 1], [2, 2, 1]]), np.array([1.0, 3.0, 5.0]), 3)
    assert_allclose(matrix, [[0, 0, 0], [0, 0, 0], [0.5, 1.5, -2]])


def test_the_mirror_root_and_its_derivative_in_the_counts():
    model = partial(mirror.equilibrium, near=np.array([[1.2, 2.2, 2.8]]), step_size=0.05)
    solved = Solved(model, {"operator": np.eye(3), "observation": [[2.0, 6.0, 12.0]], "weight": 1.0})
    assert_allclose(solved.output, [[1, 2, 3]])
    assert_allclose(solved.gradient(np.ones((1, 3)))["observation"], [[1 / 3, 1 / 5, 1 / 7]])


@pytest.mark.parametrize("name", registered(MirrorProblem))
def test_a_manufactured_mirror_answer_minimises_the_poisson_objective(rng, name):
    operator, observation, weight, answer = registered(MirrorProblem)[name].draw(rng).values()

    def objective(x):
        return np.sum(operator @ x - observation[0] * np.log(operator @ x)) + weight * x @ x / 2

    found = optimize.minimize(objective, np.ones(3), jac="cs", bounds=[(0.01, None)] * 3, tol=1e-14)
    assert_allclose(found.x, answer[0], rtol=1e-6)


def test_adversarial_losses_are_mpmaths_at_any_size_of_logit():
    def surprise(logits):
        return float(
            mpmath.fsum(mpmath.log1p(mpmath.exp(-mpmath.mpf(each))) for each in logits) / len(logits)
        )

    for real, fake in (([0.3, -1.2], [2.0, -0.5]), ([1e4, -1e4], [-1e4, 1e4])):
        real, fake = np.array(real), np.array(fake)
        assert adversarial.generator_loss(fake) == pytest.approx(surprise(fake), rel=1e-14)
        assert adversarial.discriminator_loss(real, fake) == pytest.approx(
            surprise(real) + surprise(-fake), rel=1e-14
        )
