import random
import warnings

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import silva_bench.jax as on_jax
import silva_bench.torch as on_torch
from silva_bench import InputError, check_gradient


def scaled_gradient(value, factor):
    return value.detach() + factor * (value - value.detach())


def drawn(*shape, seed=0, dtype=torch.float64):
    return torch.tensor(np.random.default_rng(seed).normal(size=shape), dtype=dtype)


def verdicts(result):
    return {(row.term, row.parameter): row.verdict for row in result.rows}


def picard_loss(activation, tol, error=0.0, cap=100):
    """A user's layer: plain steps to `tol`, then the implicit gradient, off by `error`."""

    def loss(params):
        def f(z):
            return activation(params["W"] @ z + params["x"])

        with torch.no_grad():
            z = torch.zeros_like(params["x"])
            for _ in range(cap):
                z, before = f(z), z
                if not (z - before).norm() > tol * z.norm():
                    break
        shift = (lambda image: image - image.detach())(f(z))
        matrix = torch.eye(len(z), dtype=z.dtype) - torch.autograd.functional.jacobian(f, z)
        return ((z + (1 + error) * torch.linalg.solve(matrix, shift) - 0.3) ** 2).sum()

    return loss


def layer(contraction, dtype=torch.float64):
    matrix = drawn(4, 4, dtype=dtype)
    return {
        "W": contraction * matrix / torch.linalg.matrix_norm(matrix, 2),
        "x": drawn(4, seed=1, dtype=dtype),
    }


@pytest.mark.parametrize("activation", [torch.tanh, torch.relu])
@pytest.mark.parametrize("dtype, tol, error", [(torch.float64, 1e-12, 1e-4), (torch.float32, 1e-6, 0.05)])
def test_a_small_error_is_caught_and_none_is_invented(activation, dtype, tol, error):
    assert check_gradient(picard_loss(activation, tol), layer(0.5, dtype)).ok
    assert check_gradient(picard_loss(activation, tol, error), layer(0.5, dtype)).verdict == "fail"


@pytest.mark.parametrize("contraction, tol", [(0.1, 1e-2), (0.1, 1e-4), (0.7, 1e-3)])
def test_a_small_error_from_a_loose_solve_passes_unless_rtol_is_stated(contraction, tol):
    assert check_gradient(picard_loss(torch.tanh, tol), layer(contraction)).ok
    strict = check_gradient(picard_loss(torch.tanh, tol), layer(contraction), rtol=1e-8)
    assert (strict.verdict, strict.cause) == ("fail", "forward-solve")


def test_a_loose_solve_does_not_excuse_a_fault_beside_it():
    result = check_gradient(picard_loss(torch.tanh, 1e-4, error=3e-3), layer(0.5))
    assert (result.verdict, result.cause) == ("fail", "fault")


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_kinks_of_opposite_sign_are_not_accused(dtype):
    for seed in range(6):
        weights = drawn(12, seed=seed, dtype=dtype)
        weights -= weights.mean()
        result = check_gradient(lambda x, w=weights: (w * x.relu()).sum() + 1, 0 * weights, seed=seed)
        assert result.verdict == "inconclusive"


def test_a_kink_does_not_excuse_a_larger_error():
    point = torch.cat([drawn(40).exp(), torch.zeros(2)])
    assert check_gradient(lambda x: scaled_gradient(x, 2).relu().sum(), point).verdict == "fail"


def test_a_capped_solve_fails_with_the_remedy_that_clears_it():
    capped = check_gradient(picard_loss(torch.tanh, 1e-12, cap=3), layer(0.5))
    assert capped.cause == "forward-solve" and "Raise its iteration budget" in str(capped)
    assert check_gradient(picard_loss(torch.tanh, 1e-12, cap=100), layer(0.5)).ok


def test_the_loss_is_evaluated_only_near_the_given_weights():
    distances = []

    def loss(x):
        distances.append(float((x.detach() - drawn(50)).norm() / drawn(50).norm()))
        return scaled_gradient(x, 2).sin().sum()

    assert check_gradient(loss, drawn(50)).verdict == "fail"
    assert max(distances) < 0.01


@pytest.mark.parametrize("on_failure", ["raise", "warn"])
def test_the_checks_own_solves_raise_no_warning(on_failure, caplog):
    config = on_jax.SolverConfig(solver="picard", max_iter=60, backward_mode="jfb", on_failure=on_failure)

    def loss(rate):
        return on_jax.solve_equilibrium(lambda z: rate * z + 1, jnp.zeros(2), config).z.sum()

    with jax.enable_x64(True), warnings.catch_warnings(record=True, action="always") as caught:
        assert check_gradient(loss, jnp.array([0.4, 0.5])).verdict == "fail"
    assert not caught and not caplog.records


def test_a_loss_that_ignores_its_parameters_does_not_pass():
    model = torch.nn.Linear(3, 2).double()
    result = check_gradient(lambda _: model(drawn(4, 3)).sum(), model.state_dict())
    assert result.verdict == "inconclusive" and "nothing was checked" in str(result)
    assert check_gradient(lambda x: {"off": 0.0, "on": x.sin().sum()}, drawn(3)).ok


def test_inference_mode_is_refused_rather_than_accused():
    with torch.inference_mode(), pytest.raises(InputError, match="inference_mode"):
        check_gradient(lambda x: x.sin().sum(), drawn(3))


def test_the_faulty_term_and_block_are_named():
    def loss(p):
        return {
            "good": (p["a"] * p["b"]).sin().sum(),
            "bad": (p["a"] * scaled_gradient(p["b"], 1.0001)).cos().sum(),
        }

    result = check_gradient(
        loss, {"a": drawn(5), "b": drawn(5, seed=1), "unused": drawn(2), "count": torch.arange(3)}
    )
    assert [key for key, verdict in verdicts(result).items() if verdict != "pass"] == [("bad", "b")]
    assert result.to_dataframe().query("verdict == 'fail'").error.item() == pytest.approx(1e-4, rel=0.2)
    assert not result.ok and not result
    with pytest.raises(AssertionError, match="bad +b +fail"):
        result.raise_if_failed()


HARD_BUT_RIGHT = {
    "stationary": (lambda x: (x**2).sum(), torch.zeros(3, dtype=torch.float64), True),
    "tiny units": (lambda x: x.log().sum(), 1e-9 * drawn(3).exp(), True),
    "huge loss": (lambda x: 1e12 * x.sin().sum(), drawn(3), True),
    "tiny loss": (lambda x: 1e-12 * x.sin().sum(), drawn(3), True),
    "scalar": (lambda x: x.exp(), drawn(), True),
    "ripple": (lambda x: (x + 1e-6 * (1e4 * x).sin()).sum(), drawn(3), True),
    "edge of the domain": (
        lambda x: (1 - x).sqrt().sum(),
        torch.full((2,), 0.999, dtype=torch.float64),
        True,
    ),
    "on a kink": (lambda x: x.relu().sum(), torch.zeros(3, dtype=torch.float64), False),
    "large offset": (lambda x: 1e14 + x.sin().sum(), drawn(3), False),
    "float32 inside": (lambda x: x.float().sin().sum().double(), drawn(3), False),
    "bfloat16 inside": (lambda x: x.bfloat16().sin().sum().double(), drawn(3), False),
}


@pytest.mark.parametrize("name", HARD_BUT_RIGHT)
def test_no_false_alarm(name):
    loss, point, decidable = HARD_BUT_RIGHT[name]
    for seed in range(3):
        assert check_gradient(loss, point, seed=seed).verdict in (
            "pass",
            "pass" if decidable else "inconclusive",
        )


@pytest.mark.parametrize(
    "loss, point",
    [
        (lambda x: x.detach().sin().sum(), drawn(3)),
        (lambda x: x.sin().sum().item(), drawn(3)),
        (lambda x: torch.where(x > 0, x.sqrt(), x).sum(), drawn(4)),
        (lambda x: (scaled_gradient(x, 2) + 1).sin().sum(), 1e-14 * drawn(3)),
        (lambda x: (x.detach() + x.flip(0) - x.flip(0).detach()).sin().sum(), drawn(4)),
    ],
    ids=["detached", "python float", "NaN gradient", "near zero", "permuted"],
)
def test_wrong_gradients_fail(loss, point):
    assert check_gradient(loss, point).verdict == "fail"


def test_a_random_term_is_inconclusive_and_the_others_are_judged():
    def loss(x):
        return {"noisy": (x * np.random.default_rng().random()).sum(), "exact": x.sin().sum()}

    result = check_gradient(loss, drawn(3))
    assert verdicts(result) == {("noisy", "params"): "inconclusive", ("exact", "params"): "pass"}
    with pytest.raises(AssertionError, match="Draw its noise"):
        result.raise_if_failed()


def test_a_module_is_left_as_it_was():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4), torch.nn.Tanh()).double()
    model[0].weight.grad = torch.ones_like(model[0].weight)
    pending = model(drawn(6, 3)).sum()
    before = {name: value.clone() for name, value in model.state_dict().items()}
    generators = torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate()

    def loss(model):
        return (model(drawn(6, 3)) ** 3).sum() + 0 * (torch.rand(()) + np.random.rand() + random.random())

    result = check_gradient(loss, model)
    assert result.ok and {row.parameter for row in result.rows} == dict(model.named_parameters()).keys()
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    assert model[0].weight.grad.eq(1).all() and model[0].bias.grad is None
    assert torch.equal(generators[0], torch.get_rng_state()) and generators[2] == random.getstate()
    assert np.array_equal(generators[1], np.random.get_state()[1])
    pending.backward()


def test_a_loss_may_close_over_its_model():
    model = torch.nn.Linear(3, 2).double()
    assert check_gradient(lambda _: model(drawn(4, 3)).tanh().sum(), list(model.parameters())).ok


def test_evaluations_do_not_grow_with_the_parameters():
    def count(blocks, size):
        calls = []
        params = [drawn(size, seed=seed) for seed in range(blocks)]
        assert check_gradient(lambda p: calls.append(1) or (torch.cat(p) ** 2).sum(), params).ok
        return len(calls)

    assert max(count(2, 3), count(2, 30_000), count(160, 2)) <= 22


@pytest.mark.parametrize(
    "loss, params, message",
    [
        (lambda x: x, drawn(3), "reduce it to a scalar"),
        (lambda x: (x.sum(), x.sum()), drawn(3), "not tuple"),
        (lambda x: {}, drawn(3), "empty dict"),
        (lambda x: x.sum() / 0, drawn(3), "at the given parameters"),
        (lambda x: x.sum(), drawn(3) / 0, "NaN or infinity"),
        (lambda x: x.sum(), torch.arange(3), "no trainable"),
        (lambda x: x.sum(), drawn(3).half(), "float32 or float64"),
        (lambda x: x.sum(), np.ones(3), "no torch or JAX array"),
        (lambda x: x.sum(), drawn(3).to_sparse(), "must be dense"),
        (lambda x: x.sum(), drawn(3).to("meta"), "hold values"),
        (lambda x: {1: x.sum(), "1": x.sum()}, drawn(3), "both called '1'"),
        (lambda p: p["a.b"].sum(), {"a.b": drawn(3), "a": {"b": drawn(3)}}, "both called 'a.b'"),
        (lambda p: p["a.b"].sum(), {"a.b": jnp.ones(3), "a": {"b": jnp.ones(3)}}, "both called 'a.b'"),
        (drawn(3), drawn(3), "must be a function"),
    ],
)
def test_bad_input_is_named(loss, params, message):
    with pytest.raises(InputError, match=message):
        check_gradient(loss, params)


@pytest.mark.parametrize("name, value", [("seed", -1), ("seed", 1.5), ("rtol", 0), ("rtol", "1e-5")])
def test_a_bad_option_is_named(name, value):
    with pytest.raises(InputError, match=f"{name} must"):
        check_gradient(lambda x: x.sum(), drawn(3), **{name: value})


def physics_terms(data):
    def loss(model):
        terms = model.physics_loss(
            data.times, data.dynamics, initial_time=data.times[:1], initial_state=data.initial_state
        )
        return {"initial": terms.initial, "residual": terms.residual}

    return loss


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_our_torch_physics_loss_passes(dtype):
    torch.manual_seed(0)
    model = on_torch.SILVAPhysicsInformedEquilibrium(3, 1).to(dtype)
    assert check_gradient(physics_terms(on_torch.make_linear_ivp_dataset(points=4, dtype=dtype)), model).ok


def test_the_physics_loss_of_silva_networks_is_exposed():
    silva = pytest.importorskip("silva_networks")
    torch.manual_seed(0)
    config = silva.SolverConfig(tol=1e-12, backward_mode="implicit", backward_tol=1e-12)
    model = silva.SILVAPhysicsInformedEquilibrium(3, 1, config=config).double()
    found = verdicts(
        check_gradient(physics_terms(silva.make_linear_ivp_dataset(points=3, dtype=torch.float64)), model)
    )
    assert found["residual", "transition.source.weight"] == "fail"
    assert {verdict for (term, _), verdict in found.items() if term == "initial"} == {"pass"}


@pytest.mark.parametrize("x64, factor", [(True, 1.0001), (False, 1.05)])
def test_jax_pytrees(x64, factor):
    with jax.enable_x64(x64):
        model = eqx.nn.MLP(2, 1, 4, 1, jnp.tanh, key=jax.random.key(0))

        def loss(model):
            value = model(jnp.array([0.3, -1.0]))[0] ** 2
            return {"right": value, "off": value + (factor - 1) * (value - jax.lax.stop_gradient(value))}

        found = verdicts(check_gradient(loss, model))
    assert {(term, verdict) for (term, _), verdict in found.items()} == {("right", "pass"), ("off", "fail")}
    assert ("off", "layers.0.weight") in found


def test_jax_losses_that_branch_or_draw_in_python():
    x, rng = jnp.array([0.5, 1.0]), np.random.default_rng(0)
    assert check_gradient(lambda x: jnp.sin(x).sum() if x[0] > 0 else x.sum(), x).ok
    assert check_gradient(lambda x: (x * rng.normal(size=2)).sum(), x).ok
