import math

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest
import torch
from torch import nn

from silva_bench import InputError, check_transition


class Injected(nn.Module):
    def __init__(self, field):
        super().__init__()
        self.field = field

    def forward(self, z, x, *extra):
        return torch.tanh(x + 0.5 * self.field(z, *extra))


class ResidualMlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))

    def forward(self, z):
        return z + self.block(z)


class Graph(nn.Module):
    def __init__(self):
        super().__init__()
        self.message = nn.Linear(3, 3)

    def forward(self, z, edges):
        return torch.zeros_like(z).index_add(0, edges[1], self.message(z)[edges[0]])


class Fourier(nn.Module):
    def __init__(self):
        super().__init__()
        self.modes = nn.Parameter(0.3 * torch.randn(2, 2, 4, 2))

    def forward(self, z):
        mixed = torch.einsum("bik,iok->bok", torch.fft.rfft(z)[..., :4], torch.view_as_complex(self.modes))
        return torch.fft.irfft(mixed, n=z.shape[-1])


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(
            nn.Conv2d(1, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.SiLU(), nn.MaxPool2d(2)
        )
        self.up, self.merge = nn.ConvTranspose2d(4, 1, 2, stride=2), nn.Conv2d(2, 1, 3, padding=1)

    def forward(self, z):
        return self.merge(torch.cat([z, self.up(self.down(z))], dim=1))


RING = torch.tensor([[0, 1, 2, 3, 4], [1, 2, 3, 4, 0]])
KINDS = {
    "residual MLP": (ResidualMlp, (5, 8), ()),
    "convolution": (lambda: nn.Conv1d(3, 3, 3, padding=1), (2, 3, 12), ()),
    "graph": (Graph, (5, 3), (RING,)),
    "Fourier operator": (Fourier, (2, 2, 16), ()),
    "U-Net": (UNet, (2, 1, 6, 6), ()),
}


def values(result):
    return {(row.check, row.quantity): row.value for row in result.rows}


def failures(result):
    return [row.check for row in result.rows if row.verdict == "fail"]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_model_passes(kind, dtype):
    torch.manual_seed(0)
    field, shape, extra = KINDS[kind]
    model, x = Injected(field()).to(dtype), torch.randn(shape, dtype=dtype)
    result = check_transition(model, torch.zeros_like(x), x, *extra, independent_rows=kind != "graph")
    assert result.ok, result
    found = values(result)
    assert found["derivative", "dense against matrix-free"] < 1e-4
    assert 0 < found["contraction", "spectral radius"] <= found["contraction", "spectral norm"]
    assert found["gradient error", "shine, 2 refinements"] < found["gradient error", "jfb"]
    assert all(parameter.grad is None for parameter in model.parameters())


def test_an_affine_map_gives_its_closed_forms():
    times = torch.linspace(0.5, 2, 4, dtype=torch.float64)[:, None]
    result = check_transition(
        lambda z, t: 0.75 * z + t,
        torch.zeros_like(times),
        times,
        readout=lambda z: 2 * z,
        dynamics=lambda t, y: 5 * torch.ones_like(y),
    )
    found = values(result)
    assert result.ok
    assert found["contraction", "spectral radius"] == pytest.approx(0.75)
    assert found["gradient error", "jfb"] == pytest.approx(0.75)
    assert found["equation residual", "root mean square"] == pytest.approx(8 - 5)


def test_the_spectrum_of_a_large_state():
    rates = torch.linspace(-0.8, 0.5, 100, dtype=torch.float64)
    x = torch.ones(1, 100, dtype=torch.float64)
    found = values(check_transition(lambda z, x: rates * z + x, torch.zeros_like(x), x))
    assert found["contraction", "spectral radius"] == pytest.approx(0.8, rel=1e-3)
    assert found["contraction", "spectral norm"] == pytest.approx(0.8, rel=1e-3)


@pytest.mark.parametrize(
    "transition, check",
    [
        (lambda z, x: (z + x).sum(1), "shape"),
        (lambda z, x: (z / 2 + x).float(), "shape"),
        (lambda z, x: z.log(), "shape"),
        (lambda z, x: (z / 2 + x).numpy(), "shape"),
        (lambda z, x: z.detach() / 2 + x, "Jacobian"),
        (lambda z, x: z / 2 + x.detach(), "Jacobian"),
        (lambda z, x: nn.functional.dropout(z / 2, 0.5) + x, "determinism"),
        (lambda z, x: z / 2 + x + 1e-6 * z[:1], "row independence"),
        (lambda z, x: z / 2 + x - x.mean(0), "row independence"),
        (lambda z, x: z * z + z + 1, "forward residual"),
        (lambda z, x: 1.6 * z + x, "contraction"),
    ],
)
def test_each_fault_is_named(transition, check):
    torch.manual_seed(0)
    x = torch.randn(5, 3, dtype=torch.float64)
    assert failures(check_transition(transition, torch.zeros_like(x), x, max_iter=60)) == [check]


@pytest.mark.parametrize("transition", [lambda z, x: z.mul_(0.5).add_(x), lambda z, x: x.add_(z / 2)])
def test_writing_to_an_argument_is_named_and_harms_nothing(transition):
    state, x = torch.ones(4, 3), torch.ones(4, 3)
    result = check_transition(transition, state, x)
    assert failures(result) == ["shape"] and "in-place" in str(result)
    assert state.eq(1).all() and x.eq(1).all()


def test_a_root_on_a_kink_is_not_held_against_the_transition():
    x = torch.zeros(4, 3, dtype=torch.float64)
    result = check_transition(lambda z, x: torch.relu(z / 2 + x), x, x)
    assert result.ok and "cannot decide" in str(result)


def test_buffers_and_the_generator_are_restored():
    model, x = Injected(nn.BatchNorm1d(3)), torch.randn(4, 3)
    generator = torch.get_rng_state()
    assert failures(check_transition(model, torch.zeros_like(x), x)) == ["row independence"]
    assert model.field.num_batches_tracked == 0 and torch.equal(generator, torch.get_rng_state())


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"state": torch.zeros(2, 3, dtype=torch.int64)}, "float32 or float64"),
        ({"inputs": 1.0}, "must hold a float32"),
        ({"inputs": torch.full((2, 3), torch.nan)}, "NaN"),
        ({"max_iter": 0}, "max_iter"),
        ({"seed": -1}, "seed must be an integer"),
        ({"independent_rows": "no"}, "True or False"),
        ({"readout": 3}, "readout must be a function"),
        ({"dynamics": 3}, "dynamics must be a function"),
        ({"dynamics": lambda t, y: y}, "inputs are the times"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        check_transition(
            lambda z, x: z / 2 + x, **{"state": torch.zeros(2, 3), "inputs": torch.ones(2, 3)} | changes
        )


class JaxConvolution(eqx.Module):
    convolution: eqx.nn.Conv1d

    def __call__(self, z, x):
        return jnp.tanh(x + 0.5 * jax.vmap(self.convolution)(z))


def test_a_jax_module():
    model = JaxConvolution(eqx.nn.Conv1d(2, 2, 3, padding=1, key=jax.random.key(0)))
    x = jax.random.normal(jax.random.key(1), (2, 2, 5))
    result = check_transition(model, jnp.zeros_like(x), x)
    assert result.ok, result
    assert 0 < values(result)["gradient error", "jfb"] < 1


def two_scales(xp, halve, z, x):
    fine, coarse = z["fine"], z["coarse"][0]
    pooled = xp.tanh(fine.sum(1) / 8 + x[1])
    return {"fine": xp.tanh(halve(coarse[:, None]) + x[0]) * x[2], "coarse": [pooled]}


def halved_by_custom_vjp(z):
    halve = jax.custom_vjp(lambda z: z / 2)
    halve.defvjp(lambda z: (z / 2, None), lambda _, cotangent: (cotangent / 2,))
    return halve(z)


@pytest.mark.parametrize(
    "xp, halve", [(torch, lambda z: z / 2), (jnp, halved_by_custom_vjp)], ids=["torch", "jax"]
)
def test_a_nested_state_and_nested_inputs(xp, halve):
    state = {"fine": xp.zeros((3, 4, 2)), "coarse": [xp.zeros((3, 2))]}
    inputs = (xp.ones((3, 4, 2)) / 2, xp.ones((3, 2)) / 4, xp.ones((3, 1, 1)) > 0)
    result = check_transition(lambda z, x: two_scales(xp, halve, z, x), state, inputs)
    assert result.ok, result
    fine, coarse = 0.0, 0.0
    for _ in range(50):
        fine, coarse = math.tanh(coarse / 2 + 0.5), math.tanh(fine / 2 + 0.25)
    radius = math.sqrt((1 - fine**2) * (1 - coarse**2)) / 2
    assert values(result)["contraction", "spectral radius"] == pytest.approx(radius, rel=1e-3)


@pytest.mark.parametrize(
    "transition, check",
    [
        (lambda z, x: z[0] / 2 + x, "shape"),
        (lambda z, x: (z[0] / 2 + x, z[1][:, :1]), "shape"),
        (lambda z, x: (z[0] / 2 + x, z[1].mul_(0.5)), "shape"),
        (lambda z, x: (z[1] / 2 + x, z[0].flip(0) / 2), "row independence"),
        (lambda z, x: (z[1] / 2 + x, z[0].detach() / 2), "Jacobian"),
    ],
)
def test_a_fault_in_one_part_of_a_nested_state_is_named(transition, check):
    x = torch.ones(4, 3)
    assert failures(check_transition(transition, (0 * x, 0 * x), x)) == [check]


@pytest.mark.parametrize("as_module", [True, False])
def test_a_wrong_gradient_in_the_weights_is_named(as_module):
    class Normalised(nn.Linear):
        def forward(self, z, x):
            return z @ (self.weight / (2 * self.weight.norm().detach())) + x + self.bias

    cell, x = Normalised(3, 3), torch.ones(4, 3)
    result = check_transition(cell if as_module else lambda z, x: cell(z, x), 0 * x, x)
    assert [row.quantity for row in result.rows if row.verdict == "fail"] == ["in the weights"]
    assert ("The worst is weight" if as_module else "of shape (3, 3)") in str(result)


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_weights_in_a_further_argument_are_checked_and_constants_are_not(framework):
    if framework == "torch":
        xp, detach, weight = torch, torch.detach, torch.eye(3, requires_grad=True)
    else:
        xp, detach, weight = jnp, jax.lax.stop_gradient, jnp.eye(3)
    frozen, x = xp.ones(3), xp.ones((4, 3))

    def transition(z, x, weight):
        return z @ (0.4 * weight + 0.1 * detach(weight)) + detach(frozen) * x

    result = check_transition(transition, 0 * x, x, weight)
    (failed,) = [row for row in result.rows if row.verdict == "fail"]
    assert failed.quantity == "in the weights" and "of shape (3, 3)" in failed.message


def test_a_module_that_is_closed_over_keeps_its_buffers():
    norm, x = nn.BatchNorm1d(3, eps=1.0), torch.randn(8, 3)
    assert check_transition(lambda z, x: norm(z) / 2 + x, 0 * x, x, independent_rows=False).ok
    assert norm.num_batches_tracked == 0 and not norm.running_mean.any()
