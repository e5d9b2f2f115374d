"""Steps that torch solves together in a window must give what they give one at a time."""

from unittest import mock

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from silva_bench.constructions import window_march, window_solver
from silva_bench.torch import SILVAImplicitDAEStep


def one_at_a_time():
    return mock.patch.object(window_march, "SHORTEST_WINDOW", 10**9)


def in_windows_only():
    return mock.patch("silva_bench.constructions.dae.Integrator._differentiable", side_effect=AssertionError)


def decaying(tableau, width, dtype=torch.float64):
    """The end of a forced rollout that forgets its start, as a function of (y0, scale, times)."""
    random = np.random.default_rng(0)
    a, b = torch.tensor(random.normal(size=(2, width, width)) / (3 * width**0.5), dtype=dtype)
    inputs = random.normal(size=(3, width)), 0.8, np.linspace(0, 1, 13) ** 1.05

    def end(y0, scale, times):
        path = SILVAImplicitDAEStep(tableau).rollout(
            y0,
            y0 / 3,
            times,
            lambda t, y, z: scale * torch.tanh(a @ z + t) - 20 * y,
            lambda t, y, z: 3 * z - torch.sin(y + scale * b @ z),
            time_dependent=True,
        )
        return (path.differential[-1] + path.algebraic[-1]).square().sum()

    return end, [torch.tensor(value, dtype=dtype, requires_grad=True) for value in inputs]


def derivatives(end, inputs):
    value = end(*inputs)
    first = torch.autograd.grad(value, inputs, create_graph=True)
    return [part.detach() for part in (value, *first, *torch.autograd.grad(first[1], inputs[1:]))]


@pytest.mark.parametrize("width", [2, 12], ids=["newton", "chord"])
@pytest.mark.parametrize("tableau", ["radau-iia-3", "gauss-2"])
def test_derivatives_of_two_orders_are_those_of_single_steps(tableau, width):
    with in_windows_only():
        together = derivatives(*decaying(tableau, width))
    with one_at_a_time():
        alone = derivatives(*decaying(tableau, width))
    assert abs(alone[1]).max() < 1e-6 * abs(alone[2]), "the gradient in y0 is not small beside the others"
    for found, expected in zip(together, alone, strict=True):
        assert_allclose(found, expected, atol=1e-8 * float(abs(expected).max()), rtol=0)


@pytest.mark.parametrize("width", [2, 12])
def test_float32_is_as_accurate_as_its_rounding(width):
    with in_windows_only():
        single, double = (
            derivatives(*decaying("radau-iia-2", width, d)) for d in (torch.float32, torch.float64)
        )
    for found, expected in zip(single, double, strict=True):
        assert_allclose(found, expected, atol=1e-4 * float(abs(expected).max()), rtol=0)


def test_an_adjoint_that_refinement_misses_is_solved_step_by_step():
    expected, refine = derivatives(*decaying("gauss-2", 2)), window_solver.refine
    with mock.patch.object(
        window_solver, "refine", lambda be, product, _, *rest: refine(be, product, torch.neg, *rest)
    ):
        found = derivatives(*decaying("gauss-2", 2))
    for pair in zip(found, expected, strict=True):
        assert_allclose(*pair, rtol=1e-8, atol=1e-20)


def folded(seed, rows, step_size, tableau):
    """Growth, a bistable entry and a constraint with two folds: many steps have several roots."""
    random = np.random.default_rng(seed)
    z = random.choice([-1, 1], (rows, 1)) * random.uniform(1.5, 2.5, (rows, 1))
    small = 10 ** random.uniform(-2, 0.3, rows)
    y = np.c_[small, (z[:, 0] ** 3 / 3 - z[:, 0] + 0.2 * small) / 2]

    def dynamics(y, z):
        return torch.stack(
            [y[0] * (1 - y[0] + 0.3 * z[0]), torch.sin(2 * y[0]) - y[1] ** 3 + y[1] + z[0] / 4]
        )

    layer = SILVAImplicitDAEStep(tableau, on_failure="ignore")
    return layer.rollout(
        *map(torch.tensor, (y, z)),
        step_size * np.arange(7),
        dynamics,
        lambda y, z: z**3 / 3 - z - 2 * y[1] + 0.2 * y[0],
    )


@pytest.mark.parametrize(
    "case",
    [
        (0, 1, 0.2, "gauss-2"),
        (1, 1, 1.0, "backward-euler"),
        (2, 1, 2.0, "backward-euler"),
        (3, 30, 0.05, "radau-iia-3"),
    ],
)
def test_windows_take_the_roots_of_single_steps(case):
    together = folded(*case)
    with one_at_a_time():
        alone = folded(*case)
    assert torch.equal(together.converged, alone.converged)
    assert_allclose(
        together.differential[1:][alone.converged], alone.differential[1:][alone.converged], rtol=1e-7
    )


def test_equations_may_refuse_the_states_that_a_window_guesses():
    def dynamics(t, y, z):
        if abs(y[0] - t) > 0.5:
            raise ValueError("far from the solution")
        return 1 + 0 * y

    start, times = torch.zeros(1, 1, dtype=torch.float64), np.linspace(0, 2, 11)
    path = SILVAImplicitDAEStep().rollout(start, None, times, dynamics, time_dependent=True)
    assert_allclose(path.differential.ravel(), times)


def test_a_monitor_hears_of_each_step():
    heard, y0 = [], torch.ones(2, 1, requires_grad=True)
    layer = SILVAImplicitDAEStep(monitor=lambda report: heard.append((report.solve, report.status.shape)))
    layer.rollout(y0, None, np.linspace(0, 1, 6), lambda y, z: -(y**2)).differential.sum().backward()
    assert heard == [("stage", (2,))] * 5 + [("adjoint", (2,))] * 5


def test_a_sample_that_is_not_finite_does_not_fail_the_others():
    y0 = torch.tensor([[np.nan], [1.0]], requires_grad=True)
    path = SILVAImplicitDAEStep(on_failure="ignore").rollout(y0, None, np.arange(5), lambda y, z: -y)
    assert path.converged.tolist() == [[False, True]] * 4
