import numpy as np
import pytest
from numpy.testing import assert_allclose

from silva_bench.constructions.tableaux import named_tableau
from silva_bench.errors import ConvergenceError, ConvergenceWarning
from silva_bench.solvers.status import Status

SOLVERS = ["auto", "picard", "anderson", "broyden", "newton", "newton_krylov"]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("dtype", "scale"), [("float32", 1e25), ("float64", 1e200)])
def test_rows_converge_apart_at_scales_whose_squares_overflow(on_torch, solver, dtype, scale):
    def solve(s):
        config = on_torch.api.SolverConfig(solver=solver)
        return on_torch.api.solve_equilibrium(lambda z: s * on_torch.xp.cos(z / s), 0 * s, config).z / s

    assert_allclose(on_torch.run(solve, [[1 / scale], [1], [scale]], dtype=dtype), 0.7390851332, rtol=1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("f", [lambda z: z + 1, lambda z: z + 0.1, lambda z: z + z * z + 1])
def test_a_map_with_no_fixed_point_fails(on_torch, solver, f):
    with pytest.raises(ConvergenceError, match="forward solve failed"):
        on_torch.api.solve_equilibrium(f, on_torch.array(0.0), on_torch.api.SolverConfig(solver=solver))


def test_a_root_at_zero_is_reached(on):
    z = on.run(lambda z0: on.api.solve_equilibrium(lambda z: 0.9 * on.xp.sin(z), z0).z, [1.0, -2.0])
    assert abs(z).max() < 1e-20


def test_a_nan_row_is_flagged_at_once_and_spares_its_neighbour(on):
    def solve(x):
        config = on.api.SolverConfig(on_failure="ignore")
        return on.api.solve_equilibrium(lambda z: z / 2 + x, on.xp.zeros_like(x), config)

    result = on.run(solve, [[1.0], [np.nan]])
    assert result.status.tolist() == [Status.CONVERGED, Status.NON_FINITE]
    assert result.iterations[1] == 0
    assert_allclose(result.z[0], 2)


def test_a_failed_adjoint_is_loud(on):
    def root(a):
        config = on.api.SolverConfig(backward_solver="picard", backward_max_iter=2)
        return on.api.solve_equilibrium(lambda z: a * z + 1, on.array(0.0), config).z

    with pytest.raises(RuntimeError, match=r"adjoint solve failed.*residual 0\.98.*backward_max_iter"):
        on.run(on.grad(root), 0.99)


def test_warn_returns_the_status(on_torch):
    config = on_torch.api.SolverConfig(solver="picard", max_iter=2, on_failure="warn")
    with pytest.warns(ConvergenceWarning, match="budget"):
        result = on_torch.api.solve_equilibrium(lambda z: z / 2 + 1, on_torch.array(0.0), config)
    assert (result.z, result.residual, result.iterations, result.converged) == (1.5, 0.25, 2, False)


@pytest.mark.parametrize(("restart", "converges"), [(4, False), (8, True)])
def test_gmres_needs_a_full_cycle_for_a_cyclic_shift(on, restart, converges):
    def solve(b):
        return on.api.gmres(lambda v: on.xp.roll(v, 1), b, restart=restart, on_failure="ignore")

    result = on.run(solve, np.eye(8)[0])
    assert result.converged == converges
    assert_allclose(result.residual, np.linalg.norm(np.roll(result.x, 1) - np.eye(8)[0]))


def test_an_exact_preconditioner_is_transposed_for_the_gradient(on):
    matrix = np.triu(np.arange(1.0, 17).reshape(4, 4))

    def first(b):
        inverse = on.array(np.linalg.inv(matrix))
        return on.api.gmres(
            lambda v: on.array(matrix) @ v, b, max_iter=1, preconditioner=lambda v: inverse @ v
        ).x[0]

    assert_allclose(on.run(on.grad(first), np.ones(4)), np.linalg.inv(matrix)[0], atol=1e-12)


@pytest.mark.parametrize(("family", "defect"), [("gauss", 0), ("radau-iia", 1), ("lobatto-iiic", 2)])
@pytest.mark.parametrize("stages", [2, 3, 5, 40])
def test_tableaux_meet_their_order_conditions(family, defect, stages):
    tableau = named_tableau(f"{family}-{stages}")
    a, b, c = map(np.array, (tableau.a, tableau.b, tableau.c))
    for k in range(1, 2 * stages - defect + 1):
        assert_allclose(b @ c ** (k - 1), 1 / k, atol=1e-12)
    for k in range(1, stages + 1 - (defect == 2)):
        assert_allclose(a @ c ** (k - 1), c**k / k, atol=1e-12)


@pytest.mark.parametrize("linear_solver", ["dense", "gmres"])
def test_a_constraint_with_an_inner_constant_survives_decay_to_zero(on_torch, linear_solver):
    layer = on_torch.api.SILVAImplicitDAEStep("radau-iia-2", linear_solver=linear_solver)
    start = on_torch.array([[1.0]]), on_torch.array([[np.log(2)]])
    path = layer.rollout(*start, np.arange(31.0), lambda y, z: -y, lambda y, z: z.exp() - 1 - y)
    assert_allclose(path.algebraic[-1], (4 / 11) ** 30, atol=1e-13)


def test_an_explicit_tableau_is_accepted(on):
    layer = on.api.SILVAImplicitDAEStep(a=[[0, 0], [0.5, 0]], b=[0, 1])
    assert_allclose(on.run(lambda y: layer(y, None, 0.5, lambda y, z: -y).differential, [[1.0]]), 0.625)


@pytest.mark.parametrize("scale", [1e-8, 1.0, 1e8])
def test_mirror_recovers_counts_at_any_scale_and_zeros(on_torch, scale):
    counts = scale * on_torch.array([[2, 6, 0]])
    assert_allclose(on_torch.api.SILVAPoissonMirrorEquilibrium()(counts), counts, rtol=1e-9)


def test_newton_leaves_a_row_that_starts_at_its_root(on):
    def solve(x):
        return on.api.solve_equilibrium(lambda z: z / 2 + x, 0 * x, on.api.SolverConfig(solver="newton"))

    result = on.run(solve, [[0.0], [1.0]])
    assert (result.z.tolist(), result.iterations.tolist()) == ([[0], [2]], [0, 1])


def test_newton_backtracks_where_full_steps_diverge(on_torch):
    start = on_torch.array([[1.0]]), on_torch.array([[4.0]])
    step = on_torch.api.SILVAImplicitDAEStep()(*start, 1.0, lambda y, z: -y, lambda y, z: (z - y).atan())
    assert_allclose(step.algebraic, 0.5)
