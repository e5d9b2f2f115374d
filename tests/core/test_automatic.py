"""The shortcuts of the default solvers must not change the answer."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.utils.checkpoint import checkpoint


def test_it_follows_plain_iteration_away_from_a_repelling_root(on):
    def root(x):
        return on.api.solve_equilibrium(lambda z: on.xp.tanh(2 * z + x), 0 * x).z

    z = on.run(root, 0.01)
    assert z > 0.9
    assert_allclose(z, np.tanh(2 * z + 0.01))


@pytest.mark.parametrize(("radius", "drive"), [(1.05, 0.01), (1.2, 0.01), (1.2, 0.1)])
def test_it_does_not_accelerate_into_a_saddle(on, radius, drive):
    random = np.random.default_rng(1)
    factor, x = random.normal(size=(32, 32)), drive * random.normal(size=(16, 32))
    weight = radius * factor @ factor.T / np.linalg.norm(factor, 2) ** 2
    z = on.run(lambda w, x: on.api.solve_equilibrium(lambda z: on.xp.tanh(z @ w + x), 0 * x).z, weight, x)
    assert_allclose(z, np.tanh(z @ weight + x), atol=1e-9)
    assert np.linalg.eigvals((1 - z**2)[:, :, None] * weight).real.max() < 1


def orthogonal_layer(on, activation, radius, rows, drive, dtype="float64", **options):
    """The layer as a function of its input, and an input."""
    random = np.random.default_rng(0)
    weight = on.array(radius * np.linalg.qr(random.normal(size=(128, 128)))[0], dtype)
    config = on.api.SolverConfig(**options)

    def layer(x):
        return on.api.solve_equilibrium(lambda z: activation(z @ weight + x), 0 * x, config)

    return layer, drive * random.normal(size=(rows, 128))


def test_a_slow_rotating_layer_converges_in_float32(on):
    layer, x = orthogonal_layer(on, on.xp.tanh, 0.99, 64, 0.03, "float32")
    assert on.run(layer, x, dtype="float32").converged.all()


def test_rows_at_their_rounding_do_not_wait_out_the_budget(on_torch):
    layer, x = orthogonal_layer(on_torch, torch.tanh, 0.995, 64, 0.015, "float32", max_iter=3000)
    assert on_torch.run(layer, x, dtype="float32").converged.all()


def test_extrapolation_that_cannot_help_costs_few_steps(on_torch):
    for rows in (8, 16, 32):
        counts = [
            on_torch.run(
                *orthogonal_layer(on_torch, torch.relu, 0.97, rows, 0.001, solver=solver)
            ).iterations.max()
            for solver in ("auto", "picard")
        ]
        assert counts[0] < 1.5 * counts[1]


@pytest.mark.parametrize("scale", [1e-60, 1e40])
def test_a_slow_adjoint_takes_a_cotangent_of_any_size(on_torch, scale):
    x = torch.randn(16, 32, dtype=torch.float64, requires_grad=True)
    z = on_torch.api.solve_equilibrium(lambda z: 0.95 * z.roll(1, 1) + x, 0 * x).z
    assert_allclose(torch.autograd.grad(z.sum() * scale, x)[0], 20 * scale, rtol=1e-8)


def test_an_adjoint_that_grows_before_it_decays_is_solved(on_torch):
    weight = 0.7 * np.eye(48) + 0.35 * np.eye(48, k=1)

    def loss(x):
        return on_torch.api.solve_equilibrium(lambda z: z @ on_torch.array(weight) + x, 0 * x).z.sum()

    x = on_torch.array(np.zeros((1, 48))).requires_grad_()
    assert_allclose(
        torch.autograd.grad(loss(x), x)[0][0], np.linalg.solve(np.eye(48) - weight, np.ones(48)), rtol=1e-6
    )


def test_an_adjoint_whose_product_overflows_float32_is_still_solved(on):
    def loss(x):
        huge = on.array(1e60) + 0 * x
        return on.api.solve_equilibrium(lambda z: 0.9 * (z * huge) * (1 / huge) + x, 0 * x).z.sum()

    assert_allclose(on.run(on.grad(loss), np.ones((1024, 4))), 10, rtol=1e-8)


def test_second_derivatives_pass_saved_tensor_hooks(on_torch):
    def root(a):
        return on_torch.api.solve_equilibrium(lambda z: a * z + 1, 0 * a).z

    with torch.autograd.graph.saved_tensors_hooks(torch.detach, torch.clone):
        assert_allclose(on_torch.run(on_torch.grad(on_torch.grad(root)), 0.5), 16)


def test_batched_gradients_pass_a_solve(on_torch):
    def root(x):
        return on_torch.api.solve_equilibrium(lambda z: z / 2 + x, 0 * x).z

    jacobian = torch.autograd.functional.jacobian(root, torch.ones(2), vectorize=True)
    assert_allclose(jacobian, 2 * np.eye(2), atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("slope", [1.6, -30.0])
def test_it_solves_an_expansive_map(on_torch, slope, dtype):
    z = on_torch.run(
        lambda x: on_torch.api.solve_equilibrium(lambda z: slope * z + x, 0 * x).z, [1, 2], dtype=dtype
    )
    assert_allclose(z, np.array([1, 2]) / (1 - slope), rtol=1e-5)


def test_a_transition_that_writes_to_its_argument_is_solved(on_torch):
    start = torch.zeros(2)
    assert_allclose(on_torch.api.solve_equilibrium(lambda z: z.mul_(0.5).add_(1), start).z, 2, rtol=1e-5)
    assert not start.any()


@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_a_reentrant_checkpoint_is_not_silently_detached(on_torch):
    layer = torch.nn.Linear(2, 2)
    z = on_torch.api.solve_equilibrium(
        lambda z: checkpoint(layer, z, use_reentrant=True) / 4, torch.zeros(2)
    ).z
    with pytest.raises(RuntimeError, match="use_reentrant"):
        z.sum().backward()


@pytest.mark.parametrize("rate", [0.3, 0.97])
@pytest.mark.parametrize(
    "extra",
    [torch.sin, lambda z: torch.fft.ifft(torch.fft.fft(z)).real, lambda z: z * (z.sum() < 1e9).item()],
)
def test_wide_states_agree_with_picard(on_torch, rate, extra):
    x = torch.randn(128, 32, dtype=torch.float64, requires_grad=True)

    def solve(**options):
        config = on_torch.api.SolverConfig(**options)
        z = on_torch.api.solve_equilibrium(lambda z: rate * extra(z) + x / 100, torch.zeros_like(x), config).z
        return torch.cat([z.detach(), *torch.autograd.grad(z.square().sum(), x)])

    assert_allclose(solve(), solve(solver="picard", backward_solver="picard"), rtol=1e-6, atol=1e-9)


def test_a_sample_keeps_its_branch_beside_others(on_torch):
    z0 = torch.tensor([[1.0]] * 4 + [[-0.6]])
    step = on_torch.api.SILVAImplicitDAEStep()(z0**2, z0, 1.0, lambda y, z: 0 * y + 1, lambda y, z: z**2 - y)
    assert_allclose(step.algebraic, z0.sign() * (z0**2 + 1).sqrt(), rtol=1e-5)


def test_a_small_unknown_is_solved_beside_a_huge_one(on_torch):
    mask = torch.tensor([0.0, 1.0])
    step = on_torch.api.SILVAImplicitDAEStep()(
        torch.tensor([[1e8, 1.0]]), None, 0.75, lambda y, z: -mask * y**2
    )
    assert_allclose(step.differential[0, 1], 2 / 3, rtol=1e-5)


def test_a_rollout_may_decay_past_the_smallest_float(on_torch):
    one = torch.ones(1, 1)
    path = on_torch.api.SILVAImplicitDAEStep().rollout(
        one, one, 9 * np.arange(50), lambda y, z: -z, lambda y, z: z - y
    )
    assert_allclose(path.differential[:, 0, 0], 0.1 ** np.arange(50), rtol=1e-4, atol=1e-35)


def test_mirror_handles_a_stiff_regulariser_and_an_unseen_pixel(on_torch):
    transition = on_torch.api.SILVABurgMirrorTransition(
        forward_operator=on_torch.array([[1, 0]]), regularizer_gradient=lambda x: 10 * (x - 5)
    )
    x = on_torch.api.SILVAPoissonMirrorEquilibrium(transition=transition)(on_torch.array([[66]]))
    assert_allclose(x, [[6, 5]], rtol=1e-8)
