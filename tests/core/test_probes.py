"""Four small problems whose derivatives are known exactly."""

import pytest
from numpy.testing import assert_allclose

W = [[0.5, 0.25], [0.0, 0.25]]


@pytest.mark.parametrize("solver", ["auto", "picard", "anderson", "broyden", "newton", "newton_krylov"])
def test_scalar_affine_map_has_its_root_and_gradients(on, solver):
    def root(p):
        config = on.api.SolverConfig(solver=solver, alpha=0.5)
        return on.api.solve_equilibrium(lambda z: p[0] * z + p[1], 3 * p[1], config).z

    value, gradient = on.run(lambda p: (root(p), on.grad(root)(p)), [0.5, 1.0])
    assert_allclose([value, *gradient], [2, 4, 2], rtol=1e-8)


def test_scalar_affine_map_has_its_second_and_third_derivatives(on):
    def root(a):
        return on.api.solve_equilibrium(lambda z: a * z + 1, on.array(0.0)).z

    second = on.grad(on.grad(root))
    assert_allclose(on.run(lambda a: (second(a), on.grad(second)(a)), 0.5), [16, 96], rtol=1e-8)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [2, 2 / 3]),
        ({"backward_solver": "gmres"}, [2, 2 / 3]),
        ({"backward_solver": "dense"}, [2, 2 / 3]),
        ({"backward_solver": "picard"}, [2, 2 / 3]),
        ({"backward_mode": "jfb"}, [1, 0]),
        ({"backward_mode": "neumann", "neumann_terms": 2}, [1.5, 0.25]),
        ({"backward_mode": "phantom", "phantom_steps": 2}, [0.875, 0.0625]),
        ({"backward_mode": "shine", "shine_refine_steps": 2}, [2, 2 / 3]),
        ({"backward_mode": "unrolled", "max_iter": 50}, [2, 2 / 3]),
    ],
)
def test_each_policy_transposes_a_non_symmetric_jacobian(on, options, expected):
    def first(x):
        config = on.api.SolverConfig(**options)
        return on.api.solve_equilibrium(lambda z: on.array(W) @ z + x, on.array([0, 0]), config).z[0]

    assert_allclose(on.run(on.grad(first), [1.0, 2.0]), expected, rtol=1e-8)


@pytest.mark.parametrize("mode", ["dense", "matrix_free"])
def test_time_derivative_depends_on_parameters_through_the_equilibrium(on, mode):
    def rate(p):
        model = on.api.SILVAPhysicsInformedEquilibrium(
            1, 1, transition=lambda z, t: p[0] * z**2 + t, readout=lambda z: z, derivative_mode=mode
        )
        times = p[1:]
        return model.implicit_time_derivative(times, model(times, return_result=True).state)[0, 0]

    value, gradient = on.run(lambda p: (rate(p), on.grad(rate)(p)), [0.25, 0.75])
    assert_allclose([value, *gradient], [2, 12, 4], rtol=1e-8)


@pytest.mark.parametrize("linear_solver", ["dense", "gmres"])
def test_backward_euler_step_ignores_an_inconsistent_start(on, linear_solver):
    def step(p):
        layer = on.api.SILVAImplicitDAEStep(linear_solver=linear_solver)
        return layer(on.array([[1]]), on.array([[7]]), 0.1, lambda y, z: -z, lambda y, z: z - p * y)

    slope = on.grad(lambda p: step(p).algebraic[0, 0])
    result, first, second = on.run(lambda p: (step(p), slope(p), on.grad(slope)(p)), 2.0)
    observed = [result.differential[0, 0], result.algebraic[0, 0], first, second]
    assert_allclose(observed, [5 / 6, 5 / 3, 25 / 36, -25 / 216], rtol=1e-8)
