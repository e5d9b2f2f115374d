"""`integrate` has right gradients and loud failures."""

import jax
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.linalg import expm

from silva_bench.errors import ConvergenceError, InputError


def decay(y, z):
    return -y


@pytest.mark.parametrize(
    ("rtol", "dtype", "tableau"),
    [
        (1e-4, "float32", None),
        (1e-4, "float64", "radau-iia-2"),
        (1e-8, "float64", None),
        (1e-11, "float64", "radau-iia-5"),
    ],
)
def test_the_error_between_steps_follows_the_tolerance(on_torch, rtol, dtype, tableau):
    # Stiff and algebraic entries are right at the end of any step, however long.
    def dynamics(t, y, z):
        return on_torch.xp.stack([-1e6 * (y[0] - t.sin()) + t.cos(), z[0]])

    times, y = np.linspace(0, 6, 50), on_torch.array([[0.0, 0.0]], dtype)
    path = on_torch.api.SILVAImplicitDAEStep(tableau).integrate(
        y,
        y[:, :1],
        times,
        dynamics,
        lambda t, y, z: z - (t / 4).cos(),
        rtol=rtol,
        atol=rtol,
        time_dependent=True,
    )
    assert_allclose(path.differential[:, 0], np.c_[np.sin(times), 4 * np.sin(times / 4)], atol=5 * rtol)
    assert_allclose(path.algebraic[:, 0, 0], np.cos(times / 4), atol=rtol)


def test_gradients_in_rates_start_times_and_jump(on):
    # y' = -z, z = k y until the jump, and z = 2 k y after it.
    def exact(xp, p):
        k, y0, start, jump, middle, end = p
        return y0 * xp.exp(-k * (middle - start)) + 2 * k * y0 * xp.exp(
            -k * (jump - start) - 2 * k * (end - jump)
        )

    def loss(p):
        k, y0, start, jump, middle, end = p
        path = on.api.SILVAImplicitDAEStep().integrate(
            y0 * on.array([[1.0], [5.0]]),
            on.array([[0.0], [0.0]]),
            [start, middle, end],
            lambda t, y, z, k: -z,
            lambda t, y, z, k: z - k * y * (1 + (t >= jump)),
            args=k * on.array([1.0, 2.0]),
            jumps=[jump],
            rtol=1e-7,
            max_steps=400,
            time_dependent=True,
        )
        return path.differential[1, 0, 0] + path.algebraic[2, 0, 0]

    point = np.array([0.8, 1.5, 0.1, 0.6, 0.35, 0.7])
    value, gradient = on.run(lambda p: (loss(p), on.grad(loss)(p)), point)
    assert_allclose(value, exact(np, point), rtol=1e-7)
    assert_allclose(
        gradient, [exact(np, point + 1e-30j * unit).imag / 1e-30 for unit in np.eye(6)], rtol=2e-5
    )


def test_the_gradient_of_a_state_at_rest(on):
    # With no drive nothing moves. With one, y = drive (sin 5t / 5, 1 - exp(-40 t)).
    def loss(drive):
        def dynamics(t, y, z):
            return on.xp.stack([drive * on.xp.cos(5 * t), 40 * (drive - y[1])])

        layer, y = on.api.SILVAImplicitDAEStep(), on.array([[0.0, 0.0]])
        path = layer.integrate(y, None, [0, 0.05, 4], dynamics, rtol=1e-4, max_steps=400, time_dependent=True)
        return path.differential[1, 0, 1] + path.differential[2, 0, 0]

    assert_allclose(on.run(on.grad(loss), 0.0), 1 - np.exp(-2) + np.sin(20) / 5, rtol=1e-4)


def test_a_second_derivative_passes_through_the_steps(on):
    def end(rate):
        layer = on.api.SILVAImplicitDAEStep()
        return layer.integrate(
            on.array([[1.0]]), None, [0, 1], lambda y, z: -rate * y * y, max_steps=100
        ).differential[-1, 0, 0]

    assert_allclose(on.run(on.grad(on.grad(end)), 1.0), 0.25, rtol=1e-5)


def test_each_sample_takes_its_own_steps(on_torch):
    def solve(rates):
        y, layer = on_torch.array(np.ones((len(rates), 1))), on_torch.api.SILVAImplicitDAEStep()
        return layer.integrate(y, None, [0, 0.3, 1], lambda y, z, k: -k * y * y, args=on_torch.array(rates))

    alone, together = solve([0.5]), solve([200.0, 0.5])
    assert together.accepted_steps[1] == alone.accepted_steps[0] < together.accepted_steps[0] / 2
    assert_allclose(together.differential[:, 1], alone.differential[:, 0], rtol=1e-13)


def test_nested_states_run_backwards_from_a_late_start_in_float32(on):
    def solve(x, v):
        def dynamics(y, z):
            return {"x": y["v"][0], "v": [-y["x"]]}

        times = 1.7e9 - np.array([0, 0, 0.5, 2])
        return on.api.SILVAImplicitDAEStep().integrate({"v": [v], "x": x}, None, times, dynamics).differential

    start = np.arange(8.0).reshape(2, 2, 2)
    path = on.run(solve, start, 0 * start, dtype="float32")
    assert_allclose(path["v"][0], np.multiply.outer(np.sin([0, 0, 0.5, 2]), start), rtol=3e-4)


@pytest.mark.parametrize("singular", [False, True])
def test_a_mass_matrix(on_torch, singular):
    stiffness, mass = np.array([[-2.0, 1], [1, -3]]), np.array([[1.0, 1], [1, 1 if singular else 2]])
    units, start = np.array([[1e-12], [1.0]]), np.array([4.0, 3])
    matrix = on_torch.array(units * stiffness)
    path = on_torch.api.SILVAImplicitDAEStep().integrate(
        on_torch.array([start]), None, [0, 1], lambda y, z: matrix @ y, mass=units * mass
    )
    expected = start * np.exp(-5 / 7) if singular else expm(np.linalg.solve(mass, stiffness)) @ start
    assert_allclose(path.differential[:, 0], [start, expected], rtol=1e-6)


def test_a_diode_switches_while_a_tank_fills_from_empty(on_torch):
    def diode(t, y, z):
        return (5.0 * (t > 0.1) - z) / 1e3 - 1e-12 * (z / 0.026).expm1()

    inflow, y = on_torch.array(1.0).requires_grad_(), on_torch.array([[0.0]])
    half_root = 2 * np.log(2) - 1
    path = on_torch.api.SILVAImplicitDAEStep().integrate(
        y,
        y,
        [0, 0.1, half_root],
        lambda t, y, z: inflow - y.sqrt(),
        diode,
        jumps=[0.1, 9, -1],
        time_dependent=True,
    )
    assert_allclose(path.algebraic.detach().ravel(), [0, 0, 0.5774594837847], atol=1e-10)
    assert_allclose(path.differential[-1].item(), 0.25, rtol=1e-5)
    path.differential[-1].sum().backward()
    assert_allclose(inflow.grad, 0.5 - half_root / 2, rtol=1e-4)


def test_a_lost_sample_has_no_later_states_and_spares_shared_gradients(on):
    layer, y = on.api.SILVAImplicitDAEStep(on_failure="ignore"), on.array([[np.nan], [0.25], [1.0]])

    def solve(rate):
        return layer.integrate(y, None, [0, 0.5, 2], lambda y, z: rate * y * y, rtol=1e-3, max_steps=60)

    path, gradient = on.run(lambda r: (solve(r), on.grad(lambda r: solve(r).differential[2, 1, 0])(r)), 1.0)
    assert path.converged.tolist() == [[False, True, True], [False, True, False]]
    assert np.isnan(path.differential[2, 2])
    assert_allclose([gradient, path.time_reached[2]], [0.5, 1], rtol=1e-3)


@pytest.mark.parametrize(
    ("message", "dynamics", "constraint", "options"),
    [
        (r"t = 0\.806\d* .*vanished", lambda y, z: -z, lambda y, z: y - z**3 / 3 + z, {"rtol": 1e-4}),
        (r"t = 1\.333\d* .*vanished", lambda y, z: 0 * y - 1, lambda y, z: y - z**3 / 3 + z, {"rtol": 1e-3}),
        ("max_steps ran out", decay, lambda y, z: z, {"max_steps": 3}),
        ("t = 0 .*does not determine", lambda y, z: z, lambda y, z: y - 1, {}),
    ],
    ids=["impasse", "driven into an impasse", "budget", "index 2"],
)
def test_a_failure_names_its_cause_and_the_time_reached(on_torch, message, dynamics, constraint, options):
    y, z = on_torch.array([[2 / 3]]), on_torch.array([[2.0]])
    with pytest.raises(ConvergenceError, match=message):
        on_torch.api.SILVAImplicitDAEStep().integrate(y, z, [0, 3], dynamics, constraint, **options)


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("in order", {"times": [0, 2, 1]}),
        ("rtol must be at least", {"rtol": 1e-17}),
        ("leading axis of 1", {"args": [1.0]}),
        ("mass must be a finite matrix", {"mass": np.eye(3)}),
        ("nested as", {"dynamics": lambda y, z: {"y": y}}),
    ],
)
def test_bad_input_is_named(on_torch, message, options):
    arguments = {"y0": (on_torch.array([[1.0]]),), "z0": None, "times": [0, 1], "dynamics": lambda y, z: y}
    with pytest.raises(InputError, match=message):
        on_torch.api.SILVAImplicitDAEStep().integrate(**arguments | options)


def test_an_empty_batch_gives_empty_results(on_torch):
    path = on_torch.api.SILVAImplicitDAEStep().integrate(
        on_torch.array(np.zeros((0, 2))), None, [0, 1], decay
    )
    assert (path.differential.shape, path.accepted_steps.shape) == ((2, 0, 2), (0,))


@pytest.mark.parametrize("method", ["integrate", "rollout"])
def test_the_memory_of_a_jax_gradient_grows_with_the_root_of_the_steps(on_jax, method):
    layer, y = on_jax.api.SILVAImplicitDAEStep(linear_solver="dense"), on_jax.array(np.ones((8, 2)))

    def kept(steps):
        def loss(weights):
            def dynamics(y, z):
                return -y * on_jax.xp.tanh(weights * y[0]).mean()

            if method == "rollout":
                return layer.rollout(y, None, np.linspace(0, 1, steps + 1), dynamics).differential[-1].sum()
            return layer.integrate(y, None, [0, 1], dynamics, max_steps=steps).differential.sum()

        saved = jax.eval_shape(lambda weights: jax.vjp(loss, weights)[1], on_jax.array(np.ones(64)))
        return sum(leaf.size for leaf in jax.tree.leaves(saved)) - 2 * steps * (method == "rollout")

    assert kept(1600 * 16) <= 4.2 * kept(1600)


@pytest.mark.parametrize("moved", ["start", "amplitude"])
def test_the_gradient_of_a_mode_at_rest_beside_one_that_moves(on, moved):
    def loss(p):
        start, amplitude = (p, 0.0) if moved == "start" else (0.0, p)

        def dynamics(t, y, z):
            return on.xp.stack([-y[0] / 10, 30 * y[2], -30 * y[1], amplitude * on.xp.cos(50 * t)])

        y = on.array([[1.0, 0, 0, 0]]) + start * on.array([[0.0, 1, 0, 0]])
        layer = on.api.SILVAImplicitDAEStep()
        return layer.integrate(y, None, [0, 1], dynamics, time_dependent=True).differential[-1, 0, 1::2].sum()

    assert_allclose(
        on.run(on.grad(loss), 0.0), np.cos(30) if moved == "start" else np.sin(50) / 50, rtol=2e-5
    )


def test_jax_derivatives_across_stretches_under_vmap_scan_and_forward_mode(on_jax):
    def end(rate):
        layer, y = on_jax.api.SILVAImplicitDAEStep(), on_jax.array([[1.0]])
        # Stretches of twenty steps.
        path = layer.integrate(y, None, [0, 9], lambda y, z: -rate * y * y, rtol=1e-7, max_steps=100)
        return path.differential[-1, 0, 0]

    def scanned(rate):
        return jax.lax.scan(lambda total, _: (total + end(rate) / 2, None), 0.0, length=2)[0]

    rates = on_jax.array([1.0, 0.5])
    assert_allclose(jax.jit(jax.vmap(jax.grad(end)))(rates), -9 / (1 + 9 * rates) ** 2, rtol=1e-6)
    assert_allclose(jax.jit(jax.jacfwd(jax.grad(scanned)))(1.0), 162 / 1000, rtol=1e-5)


@pytest.mark.parametrize("method", ["integrate", "rollout"])
def test_a_long_torch_gradient_takes_its_steps_again_with_the_tensors_that_it_was_given(
    on_torch, method, monkeypatch
):
    monkeypatch.setattr("silva_bench.constructions.marching.LONG_ROLLOUT", 4)

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.rate, self.gain = torch.nn.Parameter(on_torch.array(5.0)), 1.0

        def forward(self, y):
            layer, dynamics = (
                on_torch.api.SILVAImplicitDAEStep("radau-iia-3"),
                lambda y, z: -self.gain * self.rate * y * y,
            )
            if method == "rollout":
                return layer.rollout(y, None, np.linspace(0, 1, 21), dynamics).differential[-1].sum()
            return layer.integrate(y, None, [0, 1], dynamics, max_steps=49).differential[-1].sum()

    model, rate, y = Model(), on_torch.array(1.0).requires_grad_(), on_torch.array([[1.0]])
    end = torch.func.functional_call(model, {"rate": rate}, y)
    (slope,) = torch.autograd.grad(end, rate, create_graph=True)
    assert_allclose([slope.item(), torch.autograd.grad(slope, rate)[0]], [-0.25, 0.25], rtol=1e-5)
    end, model.gain = model(y / 4), 2.0
    with pytest.raises(InputError, match="changed since"):
        end.backward()


def test_torch_dynamics_with_an_if_across_stretches(on_torch):
    def end(rate):
        def dynamics(y, z):
            return torch.stack([rate * y[1], -rate * y[0]]) if y[0] < 5 else y

        y, layer = on_torch.array([[1.0, 0.0]]), on_torch.api.SILVAImplicitDAEStep()
        return layer.integrate(y, None, [0, 1], dynamics, rtol=1e-4, max_steps=36).differential[-1, 0, 0]

    assert_allclose(on_torch.run(on_torch.grad(end), 3.0), -np.sin(3), rtol=1e-4)


def test_a_tangent_that_overflows_does_not_stop_the_state(on_torch):
    y, layer = on_torch.array([[0.0]], "float32").requires_grad_(), on_torch.api.SILVAImplicitDAEStep()
    path = layer.integrate(y, None, [0, 0.01, 1], lambda y, z: 200 * y, max_steps=400)
    assert not path.differential.any()


def test_jax_dynamics_with_a_custom_vjp_inside_shard_map(on_jax):
    turn = jax.custom_vjp(lambda x: 10 * x)
    turn.defvjp(lambda x: (10 * x, None), lambda _, cotangent: (10 * cotangent,))

    def end(sign, y):
        layer = on_jax.api.SILVAImplicitDAEStep()
        return layer.integrate(y, None, [0, 1], lambda y, z: sign * turn(y[::-1])).differential[-1]

    mesh = jax.make_mesh((1,), ("rows",), axis_types=(jax.sharding.AxisType.Auto,))
    shared, split = jax.P(), jax.P("rows")
    sharded = jax.shard_map(end, mesh=mesh, in_specs=(shared, split), out_specs=split)
    gradient = jax.jit(jax.grad(lambda y: sharded(on_jax.array([1.0, -1.0]), y)[0, 0]))(
        on_jax.array([[0.0, 0.0]])
    )
    assert_allclose(gradient, [[np.cos(10), np.sin(10)]], rtol=1e-5)


def test_a_spent_gmres_budget_shortens_the_step(on_torch):
    rates, layer = (
        np.geomspace(1, 300, 12),
        on_torch.api.SILVAImplicitDAEStep(linear_solver="gmres", linear_max_iter=8),
    )
    path = layer.integrate(
        on_torch.array([np.ones(12)]), None, [0, 0.3], lambda y, z: on_torch.array(rates) * (2 - y), rtol=1e-3
    )
    assert path.rejected_steps > 2
    assert_allclose(path.differential[-1, 0], 2 - np.exp(-0.3 * rates), rtol=1e-4)
