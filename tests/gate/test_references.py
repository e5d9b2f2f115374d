"""The references against hand-derived values, SciPy and finite differences."""

from functools import partial

import numpy as np
import pytest

from silva_problems import FixedPointProblem, OdeProblem, registered
from silva_problems.fixed_points import manufacture, matrix_with_norm, mixed_map, saturating
from silva_problems.trajectories import network_params, network_readout, network_transition
from silva_reference import complex_step, odes
from silva_reference.fixed_points import Equilibrium, NoRootFound, find_root, quadratic_hessian_product
from silva_reference.physics import TERMS, PhysicsLoss


def affine(params, z):
    return z @ params[0].T + params[1]


def test_adjoints_of_a_non_symmetric_map():
    root = Equilibrium(affine, [np.array([[0.5, 0.25], [0, 0.25]]), np.ones((1, 2))], np.zeros((1, 2)))
    first = np.array([[1.0, 0.0]])
    assert root.pull_back(root.adjoint(first))[1] == pytest.approx(np.array([[2, 2 / 3]]), rel=1e-14)
    assert root.untransposed_adjoint(first) == pytest.approx(np.array([[2, 0]]))
    assert root.truncated_adjoint(first, 1) == pytest.approx(first)
    assert root.truncated_adjoint(first, 2) == pytest.approx(np.array([[1.5, 0.25]]))
    assert root.truncated_adjoint(first, 200, tau=0.5) == pytest.approx(root.adjoint(first), rel=1e-13)
    assert root.adjoint_residual(root.adjoint(first), first) == pytest.approx(0, abs=1e-15)


def test_second_derivative_of_a_quadratic_root():
    # z = z^2 / 4 + t at t = 3/4 has z = 1, z' = 2 and z'' = 4; here t = sinh x, so t' = 5/4 and t'' = 3/4.
    params = [np.zeros((1, 1)), np.full((1, 1), 0.25), np.arcsinh(np.full((1, 1), 0.75))]
    along = [np.zeros((1, 1)), np.zeros((1, 1)), np.ones((1, 1))]
    in_x = quadratic_hessian_product(params, np.ones((1, 1)), along)[2]
    assert in_x.item() == pytest.approx((2**2 + 4) * 1.25**2 + 2 * 0.75, rel=1e-14)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_reference_finds_the_manufactured_root(scale):
    rng = np.random.default_rng(0)
    params, z0 = saturating(rng, 0.99, scale=scale)
    root = scale * rng.normal(size=z0.shape)
    found = find_root(partial(mixed_map, np), tuple(manufacture(params, root).values()), z0)
    assert found == pytest.approx(root, rel=1e-11)


@pytest.mark.parametrize("f", [lambda params, z: z + 1, lambda params, z: z + z * z + 1])
def test_reference_admits_finding_no_root(f):
    with pytest.raises(NoRootFound):
        find_root(f, [], np.full((1, 1), 0.3))


@pytest.mark.parametrize("kind", ["general", "non-normal", "slow"])
def test_matrices_have_the_chosen_norm_and_no_symmetry(kind):
    matrix = matrix_with_norm(np.random.default_rng(0), 6, 0.9, kind)
    assert np.linalg.norm(matrix, 2) == pytest.approx(0.9)
    assert np.linalg.norm(matrix - matrix.T) > 0.1


@pytest.mark.parametrize(
    "problem",
    [each for each in registered(FixedPointProblem).values() if each.in_gate],
    ids=lambda problem: problem.name,
)
def test_registered_maps_contract_at_their_roots(problem):
    params, z0 = problem.draw(np.random.default_rng(0))
    jacobian = Equilibrium(partial(problem.transition, np), tuple(params.values()), z0).jacobian
    assert np.linalg.norm(jacobian, 2, axis=(1, 2)).max() < 0.75


@pytest.mark.parametrize("problem", registered(OdeProblem).values(), ids=lambda problem: problem.name)
def test_ode_solutions_match_scipy(problem):
    times = np.linspace(*problem.span, 7)
    integrated = odes.integrate(partial(problem.dynamics, np), problem.initial_state, times)
    assert problem.solution(times) == pytest.approx(integrated, abs=1e-11)


def test_van_der_pol_end_state():
    end = registered(OdeProblem)["van-der-pol"].solution(np.array([2.0]))[0]
    assert end == pytest.approx([0.303358726250739, 0.097856187373131], abs=1e-12)


def test_physics_reference_matches_finite_differences():
    rng = np.random.default_rng(0)
    params = tuple(network_params(rng, 3, 2).values())
    times, step = rng.uniform(0, 2, (4, 1)), 1e-5
    loss = partial(
        PhysicsLoss,
        dynamics=lambda t, y: t - y**2,
        times=times,
        initial_time=np.zeros((1, 1)),
        initial_state=np.ones((1, 2)),
        probes=rng.normal(size=(2, 4, 3)),
        physics_weight=0.7,
        jacobian_weight=0.3,
    )

    def predict(times):
        root = find_root(lambda params, z: network_transition(np, params, z, times), params, np.zeros((4, 3)))
        return network_readout(np, params, root)

    reference = loss(params=params)
    outputs = reference.evaluate(params)
    assert outputs["prediction"] == pytest.approx(predict(times), abs=1e-14)
    assert outputs["time_derivative"] == pytest.approx(
        (predict(times + step) - predict(times - step)) / (2 * step), abs=1e-9
    )

    def terms(reference, params):
        return np.array([reference.evaluate(params)[term] for term in TERMS])

    for index, block in enumerate(params):
        along = rng.normal(size=block.shape)
        moved = [(*params[:index], block + sign * step * along, *params[index + 1 :]) for sign in (1, -1)]
        ahead, behind = (terms(loss(params=each), each) for each in moved)
        exact = complex_step.directional(partial(terms, reference), params, index, along)
        assert exact == pytest.approx((ahead - behind) / (2 * step), rel=1e-6, abs=1e-8)
