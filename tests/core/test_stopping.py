"""Success means that the answer is right: each kind of input on which a small residual once hid an error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from silva_bench.solvers.status import Status

SOLVERS = ["auto", "picard", "anderson", "broyden", "newton", "newton_krylov"]
DTYPES = ["float32", "float64"]
ACCURACY = {"float32": 1e-4, "float64": 1e-8}


def solve(on, f, start, *weights, dtype="float64", **options):
    config = on.api.SolverConfig(**{"on_failure": "ignore"} | options)
    return on.run(
        lambda z0, *w: on.api.solve_equilibrium(lambda z: f(on.xp, z, *w), z0, config),
        start,
        *weights,
        dtype=dtype,
    )


def affine(xp, z, a, b):
    return a * z + b


def test_a_small_entry_and_its_gradient_are_right_beside_a_huge_one(on):
    a, b = [[0.1, 0.9], [0.1, 0.99]], [[1e6, 0.1], [1e6, 1e-8]]

    def root(b):
        return on.api.solve_equilibrium(lambda z: on.array(a, "float32") * z + b, 0 * b).z

    z, gradient = on.run(
        lambda b: (root(b), on.grad(lambda x: (root(x) * b).sum())(b * 1)), b, dtype="float32"
    )
    assert_allclose(z, b / (1 - np.array(a)), rtol=3e-4)
    assert_allclose(gradient, b / (1 - np.array(a)), rtol=3e-4)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("solver", SOLVERS)
def test_every_solver_resolves_a_small_entry(on_torch, solver, dtype):
    result = solve(on_torch, affine, [[0, 0]], [0.1, 0.9], [1e6, 0.1], dtype=dtype, solver=solver)
    assert result.converged.all()
    assert_allclose(result.z, [[1e6 / 0.9, 1]], rtol=ACCURACY[dtype])


@pytest.mark.parametrize("solver", ["gmres", "dense", "picard"])
def test_every_adjoint_solver_resolves_a_small_entry(on_torch, solver):
    rng = np.random.default_rng(0)
    weight = np.kron(np.diag([0.3, 0.9]), np.linalg.qr(rng.normal(size=(40, 40)))[0]).astype("float32")
    cotangent = (np.repeat([1e6, 1], 40) * rng.uniform(1, 2, 80)).astype("float32")
    w, c, config = (
        on_torch.array(weight, "float32"),
        on_torch.array(cotangent, "float32"),
        on_torch.api.SolverConfig(backward_solver=solver),
    )
    gradient = on_torch.run(
        on_torch.grad(lambda x: on_torch.api.solve_equilibrium(lambda z: z @ w + x, 0 * x, config).z @ c),
        np.zeros(80),
        dtype="float32",
    )
    assert_allclose(gradient[40:], np.linalg.solve(np.eye(80) - weight, cotangent)[40:], atol=1e-3)


def softplus(xp, z):
    return xp.where(z > 20, z, xp.log1p(xp.exp(z)))


ROOTLESS = {
    "softplus": (softplus, [0.0]),
    "bell": (lambda xp, z: z + 0.1 * xp.exp(-z * z), [0.01]),
    "reciprocal": (lambda xp, z: z + 1 / z, [1.0]),
    "constant, from far": (lambda xp, z: z + 1e-4, [1.0]),
    "constant, beside a contraction": (lambda xp, z: z + xp.where(z < 0, -z / 2 - 1, 0.01), [-1.0, 1.0]),
}


@pytest.mark.parametrize("tol", [None, 1e-3])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("solver", SOLVERS[:5])
def test_a_state_that_drifts_never_converges(on_torch, solver, dtype, tol):
    accepted = [
        name
        for name, (f, start) in ROOTLESS.items()
        if solve(on_torch, f, start, dtype=dtype, solver=solver, tol=tol, max_iter=400).converged
    ]
    assert not accepted


def test_a_drift_is_named_as_the_cause(on):
    with pytest.raises(RuntimeError, match="still drifts"):
        solve(on, softplus, [0.0], on_failure="raise", solver="anderson")


@pytest.mark.parametrize("dtype", DTYPES)
def test_special_but_sound_maps_converge(on, dtype):
    """By row: a contraction of 0.999; a zero entry; a root at zero; a free entry; an exact start."""
    a = np.array([[0.999, 0.5], [0.9, 0.5], [0.9, 0.5], [1, 0.5], [0.5, 0.5]])
    b = np.array([[1, 1], [0, 1], [0, 0], [0, 1], [1, 1]])
    start = np.array([[0, 0], [1, 0], [1, 1], [3, 0], [2, 2]])
    result = solve(on, affine, start, a, b, dtype=dtype)
    assert result.converged.all() and result.iterations[-1] == 0
    expected = [[1000, 2], [0, 2], [0, 0], [3, 2], [2, 2]]
    assert_allclose(result.z, expected, rtol=20 * ACCURACY[dtype], atol=1e-11)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_walk_that_ends_at_a_wall_converges(on_torch, dtype):
    result = solve(on_torch, lambda xp, z: xp.where(z < 99, z + 1, 100), [0.0], dtype=dtype)
    assert (result.converged, result.z) == (True, 100)


@pytest.mark.parametrize("solver", SOLVERS)
def test_its_own_answer_costs_no_iteration(on_torch, solver):
    rng = np.random.default_rng(0)
    weights = rng.normal(size=(8, 8)) / 4, rng.normal(size=(3, 8))

    def layer(start):
        return solve(on_torch, lambda xp, z, w, x: xp.tanh(z @ w + x), start, *weights, solver=solver)

    first = layer(np.zeros((3, 8)))
    again = layer(first.z)
    assert again.converged.all() and not again.iterations.any() and (again.z == first.z).all()


def test_a_row_that_rounding_keeps_on_a_tiny_cycle_stays_at_its_stable_root(on_torch):
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(8, 8)))[0]
    weight, x = (
        rotation * [1.2, -1.1, -1.05, 0.5, 0.3, 0.1, -0.2, -0.9] @ rotation.T,
        rng.normal(size=(64, 8)) / 50,
    )

    def cell(xp, z, w, x):
        return xp.tanh(z @ w + x)

    limit = 0 * x
    for _ in range(3000):
        limit = cell(np, limit, weight, x)
    solved = abs(cell(np, limit, weight, x) - limit).max(1) < 1e-12
    assert solved.sum() > 20
    assert_allclose(solve(on_torch, cell, 0 * x, weight, x).z[solved], limit[solved], atol=1e-8)


def test_a_row_is_not_excused_by_its_neighbours_rounding(on):
    def cycling(xp, z, level, jump):
        return level + xp.where(z > level, -jump, jump)

    result = solve(on, cycling, [[0], [0]], [[1], [1000]], [[1e-4], [0]], dtype="float32", max_iter=300)
    assert result.converged.tolist() == [False, True]


@pytest.mark.parametrize("seed", [0, 2, 4, 6])
def test_a_row_that_is_small_by_cancellation_meets_its_own_rounding(on_torch, seed):
    rng = np.random.default_rng(seed)
    weight, x = rng.normal(size=(4, 4)) / 3, 3e-3 * rng.normal(size=(50, 4))
    result = solve(on_torch, lambda xp, z, w, x: (z @ w + 2) - 2 + x, 0 * x, weight, x, dtype="float32")
    assert result.converged.all()
    assert_allclose(result.z, x @ np.linalg.inv(np.eye(4) - weight), atol=5e-6)


@pytest.mark.parametrize("rate", [0.5, 0.98])
def test_coupled_rows_are_solved_as_one_system(on, rate):
    def first_node(x):
        spread = lambda z: rate / 2 * (on.xp.roll(z, 1, axis=0) + on.xp.roll(z, -1, axis=0)) + x  # noqa: E731
        return on.api.solve_equilibrium(spread, 0 * x).z[0].sum()

    ring = rate / 2 * (np.roll(np.eye(96), 1, 0) + np.roll(np.eye(96), -1, 0))
    x = np.random.default_rng(0).normal(size=(96, 3))
    gradient = on.run(on.grad(first_node), x, dtype="float32")
    assert_allclose(gradient[:, 0], np.linalg.inv(np.eye(96) - ring)[0], rtol=1e-3, atol=1e-20)


def test_a_diverged_row_that_the_loss_masks_out_leaves_the_gradient_alone(on):
    def loss(a):
        x, config = on.array([[0.5], [5.0]]), on.api.SolverConfig(on_failure="ignore", max_iter=200)
        result = on.api.solve_equilibrium(lambda z: a * on.xp.exp(z) + x, 0 * x, config)
        return (result.z**2 * result.converged[:, None]).sum()

    z = 0.0
    for _ in range(200):
        z = 0.1 * np.exp(z) + 0.5
    assert_allclose(on.run(on.grad(loss), 0.1), 2 * z * np.exp(z) / (1 - 0.1 * np.exp(z)), rtol=1e-8)


def test_a_row_on_a_periodic_orbit_is_rescued_early_and_differentiated(on):
    def root(x):
        return on.api.solve_equilibrium(lambda z: on.xp.tanh(x - 3 * z), 0 * x)

    result, slope = on.run(lambda x: (root(x), on.grad(lambda x: root(x).z.sum())(x)), [[0.3], [9.0]])
    assert (result.status == Status.CONVERGED).all() and result.iterations.max() < 100
    assert_allclose(slope, (1 - result.z**2) / (4 - 3 * result.z**2), rtol=1e-7)


def test_a_short_budget_is_met_by_acceleration(on_torch):
    result = solve(on_torch, affine, np.zeros(3), [0.99, 0.9, 0.5], [1, 1, 1], max_iter=15)
    assert result.converged
    assert_allclose(result.z, [100, 10, 2], rtol=1e-8)


@pytest.mark.parametrize(("dtype", "peak", "error"), [("float32", 1e4, 0.005), ("float64", 1e8, 1e-6)])
def test_mirror_gets_dim_and_empty_pixels_beside_a_bright_one(on, dtype, peak, error):
    blur = 0.6 * np.eye(24) + 0.2 * (np.roll(np.eye(24), 1, 0) + np.roll(np.eye(24), -1, 0))
    image = np.ones((1, 24))
    image[0, [3, 10, 17]] = peak, 3, 0

    def restore(operator, counts):
        transition = on.api.SILVABurgMirrorTransition(forward_operator=operator)
        return on.api.SILVAPoissonMirrorEquilibrium(transition=transition)(counts)

    assert_allclose(on.run(restore, blur, image @ blur, dtype=dtype), image, rtol=error, atol=error / 100)


def test_mirror_refuses_a_contrast_that_float32_cannot_hold(on_torch):
    blur = on_torch.array(0.5 * np.eye(8) + 0.25 * (np.eye(8, k=1) + np.eye(8, k=-1)), "float32")
    transition = on_torch.api.SILVABurgMirrorTransition(forward_operator=blur)
    counts = on_torch.array([[1, 1, 1, 1e7, 1, 1, 1, 1]], "float32") @ blur
    with pytest.raises(RuntimeError, match="precision"):
        on_torch.api.SILVAPoissonMirrorEquilibrium(transition=transition)(counts)


@pytest.mark.parametrize("as_function", [False, True])
def test_mirror_refuses_a_negative_operator(on, as_function):
    def restore(a, counts):
        operator = {"forward_operator": a}
        if as_function:
            operator = {"forward_operator": lambda x: x @ a.T, "adjoint_operator": lambda y: y @ a}
        return on.api.SILVAPoissonMirrorEquilibrium(transition=on.api.SILVABurgMirrorTransition(**operator))(
            counts
        )

    with pytest.raises((ValueError, RuntimeError), match="negative entry"):
        on.run(restore, [[1, -0.2], [-2, 3]], [[0.6, 4]])
