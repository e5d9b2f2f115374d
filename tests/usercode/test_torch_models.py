"""`check_gradient` on the habits of real torch models, none of which is edited for the check."""

import copy
import io
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from silva_bench import InputError, check_gradient
from silva_bench.torch import SILVAPhysicsInformedEquilibrium, SolverConfig


class Cell(nn.Module):
    def __init__(self, wrap=lambda layer: layer, gain=0.8):
        super().__init__()
        self.mix = wrap(nn.Linear(6, 6))
        self.gain = gain

    def forward(self, z, x):
        return torch.tanh(self.gain * self.mix(z) + x)


class Deq(nn.Module):
    """The adjoint is a hook that removes itself. Without it, the gradient is JFB."""

    def __init__(self, cell, adjoint=True, steps=100, warm_start=False):
        super().__init__()
        self.inject, self.cell = nn.Linear(3, 6), cell
        self.adjoint, self.steps, self.warm_start = adjoint, steps, warm_start
        self.register_buffer("root", torch.zeros(5, 6))

    def forward(self, inputs):
        x, z = self.inject(inputs), self.root.clone()
        with torch.no_grad():
            for _ in range(self.steps):
                image = self.cell(z, x)
                if (image - z).norm() < 3e-4 * z.norm():
                    break
                z = image
            self.root.copy_(z * self.warm_start)
        image = self.cell(z.requires_grad_(), x)
        self.penalty = torch.autograd.grad(image.sum(), z, create_graph=True)[0].square().mean()

        def hook(cotangent):
            self.hook.remove()
            u = cotangent
            for _ in range(25):
                u = cotangent + torch.autograd.grad(image, z, u, retain_graph=True)[0]
            return u

        if self.adjoint:
            self.hook = image.register_hook(hook)
        return image


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


X = torch.linspace(-1, 1, 15).reshape(5, 3).sin()


def fit(model):
    return (model(X) - 0.5).square().mean()


def outcome(result):
    return result.cause or result.verdict.value


def jfb_error(model):
    """Against plain autodiff through a long float64 iteration."""
    twin = copy.deepcopy(model).double()
    z = torch.zeros(5, 6, dtype=torch.float64)
    for _ in range(200):
        z = twin.cell(z, twin.inject(X.double()))
    true = torch.cat([g.ravel() for g in torch.autograd.grad((z - 0.5).square().mean(), twin.parameters())])
    claimed = torch.cat([g.ravel() for g in torch.autograd.grad(fit(twin.float()), twin.parameters())])
    return ((claimed - true).norm() / true.norm()).item(), torch.cosine_similarity(claimed, true, 0).item()


class Checkpointed(Cell):
    def forward(self, z, x):
        return checkpoint(super().forward, z, x, use_reentrant=False)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(6, 6)

    def forward(self, z, x):
        return self.gru(x[None], z[None])[0][0]


class Spectral(nn.Module):
    def __init__(self):
        super().__init__()
        self.modes = nn.Parameter(0.5 * torch.randn(4, dtype=torch.complex64))

    def forward(self, z, x):
        return torch.tanh(x + torch.fft.irfft(self.modes * torch.fft.rfft(z.float())))


CELLS = {
    "plain": Cell,
    "weight norm": lambda: Cell(nn.utils.parametrizations.weight_norm),
    "spectral norm": lambda: Cell(nn.utils.parametrizations.spectral_norm),
    "spectral norm in a hook": lambda: Cell(nn.utils.spectral_norm),
    "batch norm": lambda: Cell(lambda layer: nn.Sequential(layer, nn.BatchNorm1d(6, eps=0.3)), gain=0.5),
    "checkpoint": Checkpointed,
    "GRU": Recurrent,
    "complex weights": Spectral,
    "TorchScript": lambda: Cell(torch.jit.script),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("kind", CELLS)
def test_a_deq_passes_with_its_adjoint_and_fails_without(kind):
    model = Deq(CELLS[kind]())
    assert outcome(result := check_gradient(fit, model)) == "pass", result
    model.adjoint = False
    assert outcome(result := check_gradient(fit, model)) == "approximation", result


@pytest.mark.parametrize("transition", [None, "cell", "module"])
def test_error_and_cosine_are_those_of_the_true_gradient(transition):
    model = Deq(Cell(), adjoint=False)
    result = check_gradient(fit, model, model.cell if transition == "module" else transition)
    assert (result.error, result.cosine) == pytest.approx(jfb_error(model), rel=1e-3)


def test_a_chosen_approximation_passes_at_the_rtol_stated():
    model = Deq(Cell(), adjoint=False)
    error, _ = jfb_error(model)
    assert check_gradient(fit, model, rtol=1.02 * error).ok
    assert outcome(check_gradient(fit, model, rtol=0.9 * error)) == "approximation"


@pytest.mark.parametrize(
    "transition, message",
    [("celll", "not the name of a module"), ("inject", "never called with a state"), (3, "must be a module")],
)
def test_a_wrong_transition_is_named(transition, message):
    with pytest.raises(InputError, match=message):
        check_gradient(fit, Deq(Cell()), transition=transition)


def test_the_parameters_may_be_an_iterator_as_for_an_optimiser():
    layer = nn.Linear(2, 2)
    assert check_gradient(lambda _: layer(torch.ones(2)).square().sum(), layer.parameters()).ok


def test_a_loss_that_takes_no_parameters_is_told_how_it_is_called():
    with pytest.raises(InputError, match=r"called as loss\(params\)"):
        check_gradient(lambda: torch.ones(()), nn.Linear(2, 2))


def test_a_warm_start_does_not_hide_a_missing_adjoint():
    model = Deq(Cell(), adjoint=False, warm_start=True)
    model(X)
    assert outcome(check_gradient(fit, model)) == "approximation"


@pytest.mark.parametrize("adjoint, expected", [(True, "pass"), (False, "approximation")])
def test_a_term_that_differentiates_the_transition(adjoint, expected):
    def loss(model):
        model(X)
        return model.penalty

    assert outcome(result := check_gradient(loss, Deq(Cell(), adjoint))) == expected, result


@pytest.mark.parametrize(
    "cell, evidence",
    [
        (lambda: Cell(lambda layer: nn.Sequential(layer, nn.Dropout(0.3))), "dropout mask"),
        (lambda: Cell(gain=-12.0), "no stable equilibrium"),
    ],
)
def test_a_map_with_no_stable_equilibrium_is_named(cell, evidence):
    result = check_gradient(fit, Deq(cell(), steps=20))
    assert outcome(result) == "no-equilibrium" and evidence in str(result)


@pytest.mark.parametrize(
    "settings, expected",
    [
        ({"backward_mode": "jfb"}, "approximation"),
        ({"backward_mode": "neumann", "neumann_terms": 2}, "approximation"),
        ({"backward_max_iter": 1, "backward_solver": "picard", "on_failure": "ignore"}, "adjoint-solve"),
    ],
)
def test_the_cause_is_named_through_our_time_derivative(settings, expected):
    model = SILVAPhysicsInformedEquilibrium(8, 1, state_scale=1.0, config=SolverConfig(**settings))

    def loss(model):
        times = torch.linspace(0, 2, 11)
        return model.physics_loss(times, lambda t, y: -y, initial_time=0.0, initial_state=1.0).total

    assert outcome(result := check_gradient(loss, model)) == expected, result


def test_a_state_in_a_dict_beside_other_results():
    def step(state, y, weight):
        x, _ = state["estimates"]
        z = x - 0.5 * (x - y)
        return {"estimates": (z - 0.2 * torch.tanh(z @ weight), z), "cost": None}

    def loss(weight, recorded):
        state = {"estimates": (X, X), "cost": None}
        for index in range(30):
            with torch.set_grad_enabled(index >= 30 - recorded):
                state = step(state, X, weight)
        return state["estimates"][0].square().sum()

    weight = torch.randn(3, 3)
    assert check_gradient(lambda weight: loss(weight, 12), weight).ok
    assert outcome(check_gradient(lambda weight: loss(weight, 2), weight)) == "approximation"


def test_a_backward_that_leaves_its_share_in_grad():
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    result = check_gradient(lambda it: checkpoint(it[2], it[:2](X), use_reentrant=True).sin().sum(), model)
    assert result.ok and all(parameter.grad is None for parameter in model.parameters())


def test_an_autocast_deq_is_judged_despite_its_rounding():
    model = Deq(Cell(), steps=20)

    def loss(model):
        with torch.autocast("cpu"):
            return fit(model).float()

    assert outcome(result := check_gradient(loss, model)) == "pass", result
    model.adjoint = False
    assert outcome(result := check_gradient(loss, model)) == "approximation", result


def test_a_gradient_that_underflows_fails_as_rounding():
    result = check_gradient(lambda x: 1e-9 * x.half().sin().sum().float(), torch.randn(5))
    assert result.verdict == "fail" and "rounding" in str(result)


@pytest.mark.parametrize("factor, verdict", [(1.0, "pass"), (1.05, "fail")])
def test_random_draws_are_replayed(factor, verdict):
    generator, rng = torch.Generator().manual_seed(1), np.random.default_rng(0)

    def loss(x):
        noise = torch.randn_like(x) + torch.rand(40, generator=generator) + torch.empty(40).normal_()
        noise = noise + torch.bernoulli(torch.full((40,), 0.5)) + torch.from_numpy(rng.random(40)).float()
        x = torch.lerp(x.detach(), x, factor)
        return nn.functional.dropout((x * noise).sin(), 0.5).sum()

    before = generator.get_state()
    assert check_gradient(loss, torch.randn(40)).verdict == verdict
    assert torch.equal(generator.get_state(), before) and rng.random() == np.random.default_rng(0).random()


@pytest.mark.parametrize("refuses", [False, True])
@pytest.mark.parametrize("factor, verdict", [(1.0, "pass"), (1.1, "fail")])
def test_a_kernel_that_stays_in_float32(refuses, factor, verdict):
    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            if refuses and x.dtype != torch.float32:
                raise TypeError("float32 only")
            ctx.save_for_backward(x)
            return torch.from_numpy(np.sin(x.detach().numpy().astype(np.float32)))

        @staticmethod
        def backward(ctx, cotangent):
            return factor * cotangent * ctx.saved_tensors[0].cos()

    for seed in range(3):
        assert (
            check_gradient(lambda x: Kernel.apply(x).square().sum(), torch.randn(30), seed=seed).verdict
            == verdict
        )


def test_a_trained_model_passes_at_its_optimum():
    data, targets = torch.randn(20, 4), torch.randn(20, 1)
    best = torch.linalg.lstsq(data, targets).solution
    assert check_gradient(lambda weight: (data @ weight - targets).square().mean(), best).ok


def test_one_vector_may_hold_very_different_sizes():
    point = torch.tensor([1e3, 1e-6], dtype=torch.float64)
    assert check_gradient(lambda p: torch.exp(-1e-3 / (p[0] * p[1])), point).ok
    assert check_gradient(lambda p: torch.exp(-1e-3 / (p[0].detach() * p[1])), point).verdict == "fail"
    assert check_gradient(lambda p: torch.exp(-1e-3 / (p[0] * p[1].detach())), point).verdict == "fail"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_parameters_that_share_memory(dtype):
    flat = torch.randn(9, dtype=dtype, requires_grad=True)
    matrix = flat.view(3, 3)
    assert check_gradient(lambda _: (X.to(dtype) @ matrix).sin().sum(), flat).ok
    pair = [nn.Parameter(matrix.detach()), nn.Parameter(matrix.detach().T)]
    assert check_gradient(lambda pair: (pair[0].sin() @ pair[1]).square().sum(), pair).ok
    assert check_gradient(lambda x: x.sin().sum(), torch.ones(1, dtype=dtype).expand(3).requires_grad_()).ok


def test_a_backward_that_ignores_its_cotangent_fails():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.square().sum()

        @staticmethod
        def backward(ctx, _):
            return 2 * ctx.saved_tensors[0]

    result = check_gradient(lambda x: x.sin().sum() + Square.apply(x), torch.randn(3))
    assert result.verdict == "fail" and "ignores its incoming gradient" in str(result)


def test_torchdeq_norms_and_dropout():
    torchdeq = pytest.importorskip("torchdeq")
    from torchdeq.dropout import VariationalDropout

    for norm in ("weight_norm", "spectral_norm"):
        model = Deq(Cell(lambda layer: nn.Sequential(layer, VariationalDropout(0.2))))
        torchdeq.apply_norm(model.cell, norm)
        if norm == "weight_norm":
            assert "compute that inside the loss" in str(check_gradient(fit, model))
        assert (result := check_gradient(lambda model: torchdeq.reset_deq(model) or fit(model), model)).ok, (
            result
        )


@pytest.mark.parametrize("fails_at", [1, 2, 4, 9, None])
def test_everything_is_restored_even_after_an_interrupt(fails_at):
    model, norm, cache, calls = Deq(Cell(), adjoint=False), nn.BatchNorm1d(6), torch.zeros(6), []
    hidden = type("Namespace", (), {"norm": nn.BatchNorm1d(6)})
    tensors = [*model.parameters(), *model.buffers(), *norm.buffers(), *hidden.norm.buffers(), cache]
    before = [(tensor.data_ptr(), tensor.detach().clone()) for tensor in tensors]

    def loss(_):
        value = hidden.norm(norm(model(X))).sin().sum()
        cache.add_(1)
        calls.append(None)
        if len(calls) == fails_at:
            raise KeyboardInterrupt
        return value

    try:
        assert check_gradient(loss, model).verdict == "fail" and fails_at is None
    except KeyboardInterrupt:
        assert fails_at
    after = [*model.parameters(), *model.buffers(), *norm.buffers(), *hidden.norm.buffers(), cache]
    for tensor, now, (address, value) in zip(tensors, after, before, strict=True):
        assert now is tensor and now.data_ptr() == address and torch.equal(now, value) and now.grad is None
    assert torch.get_default_dtype() == torch.float32 and sys.getprofile() is None
    assert not hasattr(model, "penalty") and not torch.overrides._get_current_function_mode_stack()


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal(is_terminal, monkeypatch):
    stream = io.StringIO()
    monkeypatch.setattr(stream, "isatty", lambda: is_terminal, raising=False)
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    check_gradient(lambda x: x.sin().sum(), torch.ones(3))
    assert ("check_gradient: loss, evaluation" in stream.getvalue()) == is_terminal
