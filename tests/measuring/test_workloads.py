"""Each workload runs on our backends, and its reference tells a right gradient from a wrong one."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from silva_bench.frameworks import arrays_for
from silva_bench.measuring import sweep
from silva_bench.measuring.experiment import SubjectExperiment
from silva_bench.measuring.peers.cells import CELLS, HELD_OUT, STANDARD
from silva_bench.measuring.studies import EQUILIBRIUM, FULL, LINEAR_SOLVE
from silva_bench.measuring.workloads.dae import Rollout
from silva_bench.measuring.workloads.equilibrium import Equilibrium
from silva_bench.subjects import load_subject, subject
from silva_problems.cells import cell
from silva_problems.registry import numpy_namespace
from silva_reference import constructions, matrix_free
from silva_reference.fixed_points import Equilibrium as DenseEquilibrium

KINDS = {
    (w.construction, w.name): w for w in [*(s.workload for s in FULL), *STANDARD[-9::3], *HELD_OUT[:9:3]]
}


def evaluations(experiment):
    with experiment.scope():
        return experiment.evaluations()


@pytest.mark.parametrize("workload", KINDS.values(), ids=map("-".join, KINDS))
def test_the_reference_accepts_our_gradient_and_sees_a_small_error(workload):
    workload = replace(workload, width=6, batch=min(workload.batch, 3))
    ours = load_subject("torchdiffeq" if workload.construction == "ode" else "torch")
    experiment = SubjectExperiment(ours, workload, next(iter(workload.modes(ours))))
    value, gradient = experiment.calls()()()
    assert float(value) == pytest.approx(workload.reference.output, rel=1e-6)
    assert experiment.gradient_error(gradient) < 1e-6
    assert experiment.gradient_error([1.001 * block for block in gradient]) > 1e-4
    assert experiment.judge([np.nan * block for block in gradient]).verdict == "fail"


@pytest.mark.parametrize("problem", ["tanh-0.3", "tanh-symmetric-0.99", "sine-0.8", "arctan-0.95"])
def test_the_matrix_free_reference_agrees_with_the_dense_one(problem):
    workload = Equilibrium(problem, 12, 10)
    assert workload.width * workload.batch > matrix_free.DENSE_UNKNOWNS
    params, inputs = workload.data
    dense = DenseEquilibrium(
        partial(workload.equations.transition, numpy_namespace()), params, inputs["start"]
    )
    assert workload.gradient_error(dense.pull_back(dense.adjoint(dense.z - inputs["target"]))) < 1e-11
    assert dense.condition / 3 < workload.reference.condition < 1.001 * dense.condition


@pytest.mark.parametrize("tableau", ["radau-iia-3", "gauss-2"])
def test_a_batched_reference_rollout_equals_one_sample_at_a_time(tableau):
    workload = Rollout("dae-tanh-stiff", 8, 6, tableau=tableau, steps=2)

    def model(solve, params):
        rollout = partial(constructions.dae_rollout, solve, tableau=workload.coefficients, batched=False)
        return workload.loss(numpy_namespace(), rollout, params, workload.data[1])

    by_row, direction = matrix_free.SolvedAtScale(model, workload.data[0]), workload.data[0]
    assert workload.reference.output == pytest.approx(by_row.output, rel=1e-12)
    assert workload.reference.slope(direction) == pytest.approx(by_row.slope(direction), rel=1e-11)


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_the_frameworks_kernels_compute_the_references_layers(backend):
    rng = np.random.default_rng(0)
    image, kernel, weight = (rng.normal(size=shape) for shape in [(2, 4, 5, 3), (6, 4, 3, 3), (7, 3)])

    def layers(xp, image, kernel, weight):
        hidden = xp.gelu(xp.group_norm(xp.conv2d(image, kernel), 2))
        return xp.softmax(xp.sigmoid(xp.linear(hidden, weight, weight[:, 0])))

    arrays = arrays_for(backend)
    with arrays.scope(0):
        observed = arrays.value(partial(layers, arrays.xp), *arrays.native((image, kernel, weight)))()
    np.testing.assert_allclose(
        arrays.numpy(observed), layers(numpy_namespace(), image, kernel, weight), 1e-12
    )


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("contraction", [0.3, 0.9, 0.99])
def test_plain_iteration_is_as_slow_as_the_label_says(contraction, symmetric):
    problem = cell("tanh", contraction, symmetric)
    (params, z), steps = problem.draw(np.random.default_rng(0), 32, 4), []
    while not steps or steps[-1] > 1e-9 * np.linalg.norm(z):
        z, previous = problem.transition(numpy_namespace(), tuple(params.values()), z), z
        steps.append(np.linalg.norm(z - previous))
    ample = Equilibrium(f"tanh-{contraction}", 32, 4).ample_iterations(1e-9)
    assert 0.5 * ample < len(steps) <= ample
    assert np.allclose(params["inner"], params["inner"].T) == symmetric


def test_held_out_cells_share_no_transition_size_or_seed_with_the_others():
    assert len({cell.label for cell in STANDARD + HELD_OUT} & CELLS.keys()) == len(STANDARD) + len(HELD_OUT)
    for trait in (lambda c: (c.construction, c.name), lambda c: (c.construction, c.width), lambda c: c.seed):
        assert not {*map(trait, STANDARD)} & {*map(trait, HELD_OUT)}


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_evaluations_are_counted_from_outside_compiled_or_not(backend):
    def fixed_point(f, params, z0, *, tol, max_iter):
        if backend == "jax":
            import jax

            return jax.lax.fori_loop(0, 7, lambda _, z: f(params, z), z0)
        for _ in range(7):
            z0 = f(params, z0)
        return z0

    seven_steps = subject(name="seven", backend=backend, fixed_point=fixed_point)
    assert evaluations(SubjectExperiment(seven_steps, replace(EQUILIBRIUM, width=4), "")) == {"calls": 7}


def test_the_counter_lets_lineax_transpose_the_operator():
    import lineax

    def linear_solve(matvec, params, b, *, tol, max_iter):
        operator = lineax.FunctionLinearOperator(partial(matvec, params), b)
        return lineax.linear_solve(operator, b, lineax.BiCGStab(tol, tol, max_steps=max_iter)).value

    solver = subject(name="bicgstab", backend="jax", linear_solve=linear_solve)
    assert 5 < evaluations(SubjectExperiment(solver, replace(LINEAR_SOLVE, width=32), ""))["calls"] < 100


def test_a_failure_of_the_counter_is_not_the_subjects():
    def fixed_point(f, params, z0, *, tol, max_iter):
        return f.func(*f.args, params, z0)

    experiment = SubjectExperiment(
        subject(name="peeks", backend="torch", fixed_point=fixed_point), EQUILIBRIUM, ""
    )
    experiment.first_call()
    assert "AttributeError" in sweep._counts(experiment)["not_counted"]


def test_a_budget_limits_the_forward_solve_and_our_counts_tell_solves_apart():
    experiment = SubjectExperiment(load_subject("torch"), replace(EQUILIBRIUM, width=4), "picard", budget=10)
    counts = evaluations(experiment)
    assert counts["forward"] == 10
    assert counts["adjoint"] > 10


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_no_call_sees_what_an_earlier_one_did_to_its_inputs(backend):
    starts = []

    def fixed_point(f, params, z0, *, tol, max_iter):
        starts.append(float(z0.sum()))
        z = f(params, z0 + 0)
        z0.delete() if backend == "jax" else z0.data.copy_(z)
        return z

    spoiler = subject(name="spoiler", backend=backend, fixed_point=fixed_point, jit=False)
    experiment = SubjectExperiment(spoiler, replace(EQUILIBRIUM, width=4), "")
    with experiment.scope():
        prepare = experiment.calls()
        prepare()(), prepare()()
    assert starts == [0, 0]
