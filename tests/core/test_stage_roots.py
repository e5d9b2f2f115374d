"""A step gives the root that continues from a step of zero, to the tolerance in each entry, or fails."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.optimize import brentq

from silva_bench.backends import torch_ops
from silva_bench.errors import ConvergenceError, InputError
from silva_bench.solvers import continuation
from silva_bench.solvers.refinement import solve_directly
from silva_bench.torch import SILVAImplicitDAEStep

DTYPES = pytest.mark.parametrize("dtype", ["float64", "float32"])
RTOL = {"float64": 1e-8, "float32": 2e-5}


def logistic_step(y, h):
    return (h - 1 + np.sqrt((1 - h) ** 2 + 4 * h * y)) / (2 * h)


def test_an_increment_below_the_tolerance_is_taken(on):
    layer = on.api.SILVAImplicitDAEStep()
    step = on.run(lambda y: layer(y, None, 1e-3, lambda y, z: (280 - y) / 100), [[300.0]], dtype="float32")
    assert_allclose(300 - step.differential, 2e-4, atol=2e-5)


@pytest.mark.parametrize(("solver", "dtype"), [("auto", "float32"), ("gmres", "float64")])
def test_growth_too_fast_for_the_step_ends_on_the_root_that_continues(on, solver, dtype):
    # Two growing entries leave the determinant's sign alone, and an absent one rests where it is unstable.
    y = np.array([[0.01, 0.02, 0.0], [1e-5, 0.9, 0.9], [0.9, 0.8, 0.7], [0.0, 0.0, 0.0]])
    layer = on.api.SILVAImplicitDAEStep(linear_solver=solver)
    step = on.run(lambda y: layer(y, None, 2.0, lambda y, z: y * (1 - y)), y, dtype=dtype)
    assert_allclose(step.differential, logistic_step(y, 2.0) * (y > 0), rtol=RTOL[dtype])


@pytest.mark.parametrize("solver", ["auto", "gmres"])
def test_growth_through_the_constraint_ends_on_the_root_that_continues(on_torch, solver):
    layer, y = on_torch.api.SILVAImplicitDAEStep(linear_solver=solver), on_torch.array([[0.01], [0.03]])
    step = layer(y, y * (1 - y), 10.0, lambda y, z: z, lambda y, z: z - y * (1 - y))
    assert_allclose(step.differential, logistic_step(y.numpy(), 10.0), rtol=1e-8)


def test_a_small_growing_mode_is_found_among_mixed_coordinates(on_torch):
    turn = on_torch.array([[0.6, 0.8], [-0.8, 0.6]])

    def dynamics(y, z):
        growing, decaying = turn @ y
        return turn.T @ torch.stack([growing * (1 - growing), -decaying])

    y = on_torch.array([[1e-4, 3.0]] * 4) @ turn
    step = on_torch.api.SILVAImplicitDAEStep()(y, None, 3.0, dynamics)
    assert_allclose(step.differential @ turn.T, [[logistic_step(1e-4, 3.0), 0.75]] * 4, rtol=1e-8)


@pytest.mark.parametrize("stiffness", [1, 100])
@pytest.mark.parametrize("sign", [None, 1, -1], ids=["ode", "constraint", "negated constraint"])
def test_gmres_finds_a_small_growing_mode_among_many(on_torch, monkeypatch, stiffness, sign):
    # The whole step alone, since closing in on the pole takes seconds.
    monkeypatch.setattr(continuation, "MAX_ATTEMPTS", 0)
    modes = on_torch.array(np.linalg.qr(np.random.default_rng(0).normal(size=(150, 150)))[0])
    y, layer = (
        on_torch.array([[1e-2] + [1.0] * 149]) @ modes,
        on_torch.api.SILVAImplicitDAEStep(on_failure="ignore"),
    )

    def converges(growth):
        matrix = modes.T * on_torch.array([growth, *-np.geomspace(1, stiffness, 149)]) @ modes
        if sign is None:
            return layer(y, None, 1.0, lambda y, z: matrix @ y).converged
        return layer(y, y @ matrix, 1.0, lambda y, z: z, lambda y, z: sign * (z - matrix @ y)).converged

    assert converges(0.5)
    assert not converges(3.0)


def test_a_step_past_the_pole_of_linear_growth_is_refused(on_torch):
    with pytest.raises(ConvergenceError, match="smaller step"):
        on_torch.api.SILVAImplicitDAEStep()(on_torch.array([[1.0]]), None, 1.0, lambda y, z: 3 * y)


def cubic(y, z):
    return y - (z**3 / 3 - z)


def test_a_rollout_ends_at_an_impasse_and_its_neighbour_goes_on(on):
    layer, z = on.api.SILVAImplicitDAEStep(on_failure="ignore"), np.array([[2.0], [4.0]])
    times = np.linspace(0, 1.2, 11)
    path = on.run(lambda y, z: layer.rollout(y, z, times, lambda y, z: -z, cubic), z**3 / 3 - z, z)
    assert path.converged[:, 1].all()
    assert path.converged[:, 0].tolist() == [True] * 7 + [False] * 3


@pytest.mark.parametrize("tableau", ["backward-euler", "radau-iia-3", "gauss-2"])
@pytest.mark.parametrize(
    ("rows", "fall", "dtype"), [(1, 1.6, "float32"), (4, 2.9, "float32"), (1, 12.0, "float64")]
)
def test_one_step_never_jumps_an_impasse(on_torch, tableau, rows, fall, dtype):
    z = on_torch.array([[2.0, 2.0]] * rows, dtype)
    layer = on_torch.api.SILVAImplicitDAEStep(tableau, on_failure="ignore")
    assert not layer(z**3 / 3 - z, z, fall, lambda y, z: 0 * y - 1, cubic).converged.any()


@pytest.mark.parametrize("solver", ["dense", "gmres"])
def test_a_step_does_not_end_just_past_a_fold(on_torch, solver):
    # The stage equations have a regular root at z = 0.9, where the constraint's slope has changed sign.
    z = on_torch.array([[1.2]])
    step_size = (1.2**3 / 3 - 1.2 - 0.9**3 / 3 + 0.9) / 0.09
    layer = on_torch.api.SILVAImplicitDAEStep(linear_solver=solver, on_failure="ignore")
    assert not layer(z**3 / 3 - z, z, step_size, lambda y, z: 0.81 - z, cubic).converged


def test_a_stage_does_not_jump_two_folds_while_other_entries_move(on_torch):
    def dynamics(y, z):
        return torch.stack([y[0] * (1 - y[0] + 0.3 * z[0]), torch.sin(2 * y[0]) - y[1] ** 3 + y[1] - z[0]])

    y, z = on_torch.array([[0.0495, -1.2351]]), on_torch.array([[-2.4556]])
    layer = on_torch.api.SILVAImplicitDAEStep("radau-iia-2", on_failure="ignore")
    assert not layer(y, z, 1.5, dynamics, lambda y, z: cubic(2 * y[1] - 0.2 * y[0], z)).converged


@DTYPES
def test_a_rollout_does_not_stick_at_a_fold(on, dtype):
    layer, circle = on.api.SILVAImplicitDAEStep(on_failure="ignore"), lambda y, z: y**2 + z**2 - 1
    times = np.linspace(0, 2.5, 26)
    path = on.run(lambda y: layer.rollout(y, y + 1, times, lambda y, z: z, circle), [[0.0]], dtype=dtype)
    assert path.converged[:12].all()
    assert not path.converged[-1]


@DTYPES
@pytest.mark.parametrize("name", ["softplus", "tanh", "square", "jump"])
def test_a_constraint_with_no_root_fails_beside_a_large_entry(on_torch, name, dtype):
    rootless = {
        "softplus": lambda z: z - torch.nn.functional.softplus(z),
        "tanh": lambda z: z.tanh() - 1,
        "square": lambda z: z**2 + 1e-3,
        "jump": lambda z: z - 1 - 1e-3 * torch.where(z > 1, -1, 1),
    }[name]
    y, z = on_torch.array([[1e6]], dtype), on_torch.array([[1e6, 0.5]], dtype)
    with pytest.raises(ConvergenceError):
        on_torch.api.SILVAImplicitDAEStep()(
            y, z, 0.1, lambda y, z: -y, lambda y, z: torch.cat([z[:1] - y, rootless(z[1:])])
        )


@pytest.mark.parametrize(("solver", "rows"), [("dense", 1), ("gmres", 1), ("auto", 4)])
def test_a_small_entry_is_right_beside_a_large_one(on_torch, solver, rows):
    y, rates = torch.tensor([[1e6, 1.0]] * rows), torch.tensor([1e-6, 1.0])
    step = on_torch.api.SILVAImplicitDAEStep(linear_solver=solver)(y, None, 0.5, lambda y, z: -rates * y**2)
    assert_allclose(step.differential, y * (3**0.5 - 1), rtol=1e-5)


@DTYPES
def test_a_constant_that_cancels_does_not_fail_a_small_state(on_torch, dtype):
    y = on_torch.array(np.geomspace(1e-9, 1e-2, 3)[:, None], dtype)
    step = on_torch.api.SILVAImplicitDAEStep()(y, y, 0.1, lambda y, z: -y, lambda y, z: z.exp() - 1 - y)
    assert_allclose(step.algebraic, np.log1p(y.numpy() / 1.1), rtol=1e-8, atol=4 * np.finfo(dtype).eps)


def test_a_diode_is_switched_on_and_off_and_a_tank_fills_from_empty(on):
    def diode(t, y, z):
        return (5.0 * ((t > 0.25) & (t < 0.5)) - z) / 1e3 - 1e-12 * on.xp.expm1(z / 0.026)

    layer, times = on.api.SILVAImplicitDAEStep(), np.linspace(0, 0.75, 4)
    path = on.run(
        lambda y: layer.rollout(y, y, times, lambda t, y, z: 1 - on.xp.sqrt(y), diode, time_dependent=True),
        [[0.0]],
    )
    forward = brentq(lambda v: (5 - v) / 1e3 - 1e-12 * np.expm1(v / 0.026), 0, 1, xtol=1e-14)
    assert_allclose(path.algebraic.ravel(), [0, 0, forward, 0], atol=1e-10)
    assert_allclose(path.differential[1], ((np.sqrt(1.0625) - 0.25) / 2) ** 2, rtol=1e-9)


@DTYPES
def test_many_stiff_contacts_close_in_one_step(on_torch, dtype):
    y = np.linspace(0.05, 1.5, 20)[None]
    step = on_torch.api.SILVAImplicitDAEStep()(
        on_torch.array(y, dtype), None, 1.0, lambda y, z: 1e4 * torch.relu(-y) - 1
    )
    assert_allclose(step.differential, np.where(y > 1, y - 1, (y - 1) / (1 + 1e4)), rtol=RTOL[dtype])


def test_a_poor_algebraic_guess_does_not_change_the_step(on_torch):
    y = on_torch.array([[1.0]])
    step = on_torch.api.SILVAImplicitDAEStep()(y, 100 * y, 0.1, lambda y, z: z * y, lambda y, z: z + 1)
    assert_allclose(step.differential, 1 / 1.1)


@pytest.mark.parametrize("tableau", ["backward-euler", "lobatto-iiic-3"])
def test_an_input_that_switches_on_the_grid_stays_in_its_own_steps(on, tableau):
    def dynamics(t, y, z):
        return 0 * y + (t >= 0.3) + (t > 0.6)

    layer, times = on.api.SILVAImplicitDAEStep(tableau), np.linspace(0, 1, 11)
    path = on.run(lambda y: layer.rollout(y, None, times, dynamics, time_dependent=True), [[0.0]])
    assert_allclose(path.differential[-1], 1.1, rtol=1e-12)


def test_times_are_subtracted_in_their_own_precision(on):
    layer, offsets = on.api.SILVAImplicitDAEStep("radau-iia-3"), np.linspace(0, 1, 9)
    times = on.array(1.7e9 + offsets)
    path = on.run(lambda y: layer.rollout(y, None, times, lambda y, z: -y), [[1.0]], dtype="float32")
    assert_allclose(path.differential.ravel(), np.exp(-offsets), rtol=1e-5)
    with pytest.raises(InputError, match="count time from the start"):
        layer.rollout(on.array([[1.0]], "float32"), None, times, lambda t, y, z: t - y, time_dependent=True)


def test_a_time_inside_a_list_keeps_its_gradient(on):
    def end(time):
        path = on.api.SILVAImplicitDAEStep().rollout(on.array([[1.0]]), None, [0, 0.5, time], lambda y, z: -y)
        return path.differential[-1, 0, 0]

    assert_allclose(on.run(on.grad(end), 1.0), -1 / 1.5**3)


def test_lost_rows_that_the_loss_leaves_out_do_not_reach_shared_gradients(on):
    layer, y = on.api.SILVAImplicitDAEStep(on_failure="ignore"), on.array([[np.nan], [1.0], [1e200], [9.0]])

    def loss(rate):
        return layer.rollout(y, None, [0, 0.1, 0.2], lambda y, z: rate * y**2).differential[1, 1, 0]

    root = np.sqrt(0.6)
    assert_allclose(on.run(on.grad(loss), 1.0), 0.1 * ((1 - root) / 0.2) ** 2 / root)


def test_an_empty_batch_gives_empty_results(on):
    y = on.array(np.zeros((0, 2)))
    path = on.api.SILVAImplicitDAEStep().rollout(y, y[:, :1], [0, 1, 2], lambda y, z: -y, lambda y, z: z)
    assert (path.differential.shape, path.algebraic.shape, path.converged.shape) == (
        (3, 0, 2),
        (3, 0, 1),
        (2, 0),
    )


def test_torch_dynamics_may_branch_and_take_gradients(on_torch):
    stiffness = on_torch.array(2.0).requires_grad_()

    def dynamics(t, y, z):
        with torch.enable_grad():
            y = y if y.requires_grad else y.clone().requires_grad_()
            force = -torch.autograd.grad(stiffness * y.square().sum() / 2, y, create_graph=True)[0]
        return force if t < 1 else 2 * force

    layer = on_torch.api.SILVAImplicitDAEStep()
    end = layer.rollout(
        on_torch.array([[1.0]] * 2), None, [0, 1, 2], dynamics, time_dependent=True
    ).differential[-1]
    assert_allclose(end.detach(), 1 / 15)
    assert_allclose(torch.autograd.grad(end[0, 0], stiffness)[0], -(1 / 3 + 2 / 5) / 15)


def test_robertsons_gradient_is_found_in_float32():
    def gradient(dtype):
        k, y = torch.tensor([0.04, 3e7, 1e4], dtype=dtype, requires_grad=True), torch.eye(1, 2, dtype=dtype)

        def dynamics(y, z):
            exchange = k[2] * y[1] * z[0] - k[0] * y[0]
            return torch.stack([exchange, -exchange - k[1] * y[1] ** 2])

        times = np.r_[0, np.geomspace(1e-4, 1e4, 24)]
        path = SILVAImplicitDAEStep("radau-iia-3").rollout(
            y, 0 * y[:, :1], times, dynamics, lambda y, z: y.sum() + z - 1
        )
        return torch.autograd.grad(path.differential[-1, 0, 1], k)[0]

    assert_allclose(gradient(torch.float32), gradient(torch.float64), rtol=1e-4)


def test_a_singular_adjoint_is_refused():
    random = np.random.default_rng(0)
    matrices = torch.tensor(random.normal(size=(50, 4, 3)) @ random.normal(size=(50, 3, 4))).float()

    def solve():
        return solve_directly(torch_ops, lambda v: (matrices @ v[..., None])[..., 0], torch.ones(50, 4), 1e-6)

    assert torch_ops.detached(solve)[1].status.all()


def test_a_step_whose_every_sample_fails_still_has_a_gradient(on_torch):
    def loss(rate):
        layer = on_torch.api.SILVAImplicitDAEStep(on_failure="ignore")
        step = layer(on_torch.array([[1.0]]), None, 1.0, lambda y, z: rate * y**2)
        assert not step.converged.any()
        return step.differential.sum()

    assert on_torch.run(on_torch.grad(loss), 5.0) == 0
