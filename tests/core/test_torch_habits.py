"""Everyday torch usage around and inside a layer, against closed forms and plain loops."""

import threading

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import silva_bench.torch as sb
from silva_bench.backends import torch_ops

DOUBLE = {"dtype": torch.float64}
pytestmark = pytest.mark.usefixtures("on_torch")


def iterate(f, z):
    for _ in range(60):
        z = f(z)
    return z


def solve(f, z, **options):
    return sb.solve_equilibrium(f, z, sb.SolverConfig(**options)).z


def assert_like_iteration(experiment, **tolerances):
    assert_close(experiment(solve), experiment(iterate), **tolerances or {"rtol": 1e-6, "atol": 1e-8})


def test_what_the_first_call_caches_keeps_its_gradient():
    cell, inject = parametrizations.orthogonal(nn.Linear(3, 3, **DOUBLE)), nn.Linear(2, 3, **DOUBLE)
    x = torch.randn(4, 2, **DOUBLE)

    def experiment(find):
        cache = []

        def f(z):
            cache[:] = cache or [inject(x)]
            return torch.tanh(cell(z) / 2 + cache[0])

        with parametrize.cached():
            z = find(f, torch.zeros(4, 3, **DOUBLE))
        return torch.autograd.grad(z.sum(), [*cell.parameters(), *inject.parameters()])

    assert_like_iteration(experiment)


def test_a_function_that_takes_another_path_without_gradients_is_solved_as_called():
    x = torch.ones(2, requires_grad=True)
    z = solve(lambda z: z / (2 if torch.is_grad_enabled() else 3) + x, torch.zeros(2))
    assert_close((z, *torch.autograd.grad(z.sum(), x)), (2 * x, 2 * x.detach()))


def test_a_function_that_differs_only_near_its_root_fails():
    x = torch.ones(2, requires_grad=True)

    def f(z):
        return z / 2 + x + torch.is_grad_enabled() * (z > 1.99)

    with pytest.raises(sb.ConvergenceError, match="not the one that was solved"):
        solve(f, torch.zeros(2))
    result = sb.solve_equilibrium(f, torch.zeros(2), sb.SolverConfig(on_failure="ignore"))
    assert result.status == sb.Status.CHANGED


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("solver", ["auto", "anderson"])
def test_in_place_writes_and_reused_buffers_give_the_root(mode, solver):
    start, buffer = torch.zeros(2), torch.zeros(2)
    with mode():
        for f in (lambda z: z.mul_(0.5).add_(1), lambda z: buffer.copy_(z.detach() / 2 + 1)):
            assert_close(solve(f, start, solver=solver), torch.full((2,), 2.0))
    assert not start.any()


@pytest.mark.parametrize("wrap", [lambda cell: nn.Sequential(cell, nn.Dropout(0.2)), nn.utils.spectral_norm])
def test_a_fixed_budget_trains_a_function_that_changes_at_every_call(wrap):
    cell, x = wrap(nn.Linear(8, 8)), torch.randn(4, 8)
    optimiser, losses = torch.optim.SGD(cell.parameters(), 0.5), []
    for _ in range(20):
        optimiser.zero_grad()
        z = solve(lambda z: torch.tanh(cell(z) / 2 + x), 0 * x, max_iter=12, on_failure="ignore")
        losses.append((z - 1).square().mean())
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < 0.8 * losses[0]


class Tanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.tanh()

    @staticmethod
    def backward(ctx, cotangent):
        return cotangent / ctx.saved_tensors[0].cosh() ** 2


class MarkedTanh(Tanh):
    backward = staticmethod(torch.autograd.function.once_differentiable(Tanh.backward))


class DetachedTanh(Tanh):
    backward = staticmethod(lambda ctx, cotangent: Tanh.backward(ctx, cotangent).detach())


def slope(tanh):
    model = sb.SILVAPhysicsInformedEquilibrium(1, 1, transition=lambda z, t: tanh(z) / 2 + t, readout=abs)
    zero = torch.zeros(1, 1)
    return model.implicit_time_derivative(zero, zero, return_result=True).state


@pytest.mark.parametrize("function", [MarkedTanh, DetachedTanh])
def test_a_backward_without_a_graph_is_not_read_as_zero(function):
    assert_close(slope(Tanh.apply), torch.tensor([[2.0]]))
    with pytest.raises(NotImplementedError, match="records no graph"):
        slope(function.apply)
    x = torch.zeros((), requires_grad=True)
    z = solve(lambda z: function.apply(z) / 2 + x, torch.zeros(()))
    assert_close(torch.autograd.grad(z, x, retain_graph=True)[0], torch.tensor(2.0))
    with pytest.raises(NotImplementedError, match="records no graph"):
        torch.autograd.grad(z, x, create_graph=True)


def test_a_tensor_inside_a_list_keeps_its_gradient():
    a = torch.tensor(0.5, requires_grad=True)
    assert torch.autograd.grad(torch_ops.constant([[1.0, 3 * a]], a).sum(), a)[0] == 3


def test_the_result_may_be_changed_in_place():
    x = torch.tensor([1.0, -1.0], requires_grad=True)
    z = solve(lambda z: z / 2 + x, torch.zeros(2)).relu_()
    assert_close(torch.autograd.grad(z.sum(), x)[0], torch.tensor([2.0, 0.0]))


def test_an_overflowed_cotangent_passes_through_in_its_own_row():
    x = torch.ones(2, 1, requires_grad=True)
    solve(lambda z: z / 2 + x, torch.zeros(2, 1)).backward(torch.tensor([[torch.inf], [1.0]]))
    assert not x.grad[0].isfinite()
    assert_close(x.grad[1], torch.tensor([2.0]))


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("use", ["autocast", "half-state"])
def test_half_precision_is_right_to_its_rounding(half, use):
    cell, x = nn.Linear(16, 16), torch.randn(4, 16)

    def experiment(find, cell, x):
        z = find(lambda z: torch.tanh(cell(z) + x), torch.zeros_like(x))
        assert z.dtype == x.dtype
        return z.float(), torch.autograd.grad(z.float().sum(), cell.bias)[0].float()

    expected = experiment(iterate, cell, x)
    with torch.autocast("cpu", half, enabled=use == "autocast"):
        found = experiment(solve, *((cell, x) if use == "autocast" else (cell.to(half), x.to(half))))
    for value, exact in zip(found, expected, strict=True):
        assert (value - exact).norm() < 4 * torch.finfo(half).eps * exact.norm()


def test_a_grad_scaler_finds_its_scale_through_a_float16_cell():
    cell, x = nn.Linear(8, 8), torch.randn(4, 8)

    def f(z):
        return torch.tanh(cell(z) + x)

    expected = torch.autograd.grad(iterate(f, 0 * x).sum(), cell.bias)[0]
    optimiser, scaler = torch.optim.SGD(cell.parameters(), 0), torch.amp.GradScaler("cpu")
    for _ in range(8):
        optimiser.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = solve(f, 0 * x).sum()
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
    assert scaler.get_scale() < 2**16
    assert_close(cell.bias.grad, expected, rtol=0.01, atol=0.01)


def test_a_failure_in_half_precision_says_so():
    with torch.autocast("cpu"), pytest.raises(sb.ConvergenceError, match="autocast"):
        solve(lambda z: z + 1, torch.zeros(2), max_iter=20)


@pytest.fixture
def tf32_convolutions():
    settings = torch.backends.mkldnn.conv
    before, settings.fp32_precision = settings.fp32_precision, "tf32"
    yield
    settings.fp32_precision = before


def test_tf32_raises_the_floor_only_of_a_function_that_convolves(tf32_convolutions):
    cell, x = nn.Conv1d(4, 4, 3, padding=1), torch.randn(2, 4, 16)

    def rounded(z):
        # The ten bits that TF32 keeps, which most CPUs do not drop.
        return torch.tanh(cell(z.half().float()) + x)

    with torch.no_grad():
        assert_close(
            solve(rounded, 0 * x), iterate(lambda z: torch.tanh(cell(z) + x), 0 * x), atol=4e-3, rtol=0
        )
    assert torch_ops.rounding_unit(x, lambda: rounded(x)) == 2**-10
    assert torch_ops.rounding_unit(x, lambda: x @ x.mT) == torch.finfo(x.dtype).eps


def rollout(rate, **options):
    layer = sb.SILVAImplicitDAEStep("gauss-2", **options)
    return layer.rollout(rate.new_ones(4, 1), None, [0, 0.1, 0.2], lambda y, z: rate * y).differential[
        -1, 0, 0
    ]


def test_autocast_does_not_reach_the_arithmetic_of_a_step():
    with torch.autocast("cpu"):
        assert_close(rollout(torch.tensor(-1.0)), torch.tensor(-0.2).exp())


def physics(rate, monitor):
    config = sb.SolverConfig(monitor=monitor)
    model = sb.SILVAPhysicsInformedEquilibrium(
        1, 1, transition=lambda z, t: (rate * z).tanh() / 2 + t, readout=torch.sin, config=config
    )
    times = torch.linspace(0, 1, 3, **DOUBLE)
    return model.physics_loss(
        times, lambda t, y: -y, initial_time=0, initial_state=1, jacobian_weight=1.0
    ).total


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize(
    "layer",
    [
        lambda rate, monitor: solve(lambda z: (rate * z).tanh() / 2 + 1, 0 * rate, monitor=monitor),
        lambda rate, monitor: rollout(rate, monitor=monitor),
        physics,
    ],
    ids=["equilibrium", "rollout", "physics"],
)
def test_a_checkpoint_around_a_layer_solves_once_more(layer, reentrant):
    def experiment(run):
        rate, solves = torch.tensor(-0.7, **DOUBLE, requires_grad=True), []
        run(lambda rate: layer(rate * 1, lambda report: solves.append(report.solve)), rate).backward()
        return rate.grad, sum("adjoint" not in name for name in solves)

    expected, solves = experiment(lambda function, rate: function(rate))
    found = experiment(lambda function, rate: checkpoint(function, rate, use_reentrant=reentrant))
    assert_close(found, (expected, 2 * solves))


def test_compile_passes_a_layer_and_its_compiled_cell_runs_compiled():
    cell, x, runs = nn.Linear(3, 3, **DOUBLE), torch.randn(2, 3, **DOUBLE), []

    def counting(graph, _):
        return lambda *arguments: runs.append(1) or graph(*arguments)

    def model(find, cell):
        return find(lambda z: torch.tanh(cell(z) / 2 + x), 0 * x).square().sum()

    found = torch.compile(model, backend="aot_eager")(solve, torch.compile(cell, backend=counting))
    assert_close(*(torch.autograd.grad(loss, cell.weight) for loss in (found, model(iterate, cell))))
    assert len(runs) > 10


def attention_curvature(find):
    x = torch.linspace(-1, 1, 24, **DOUBLE).reshape(1, 2, 3, 4).requires_grad_()
    z = find(lambda z: nn.functional.scaled_dot_product_attention(z, z, z) / 4 + x, torch.zeros_like(x))
    (gradient,) = torch.autograd.grad(z.square().sum(), x, create_graph=True)
    return torch.autograd.grad(gradient.square().sum(), x)


def test_attention_has_a_second_derivative_and_threads_leave_its_flags_alone():
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        expected = attention_curvature(iterate)
    found = []
    threads = [
        threading.Thread(target=lambda: found.extend(attention_curvature(solve) for _ in range(3)))
        for _ in range(3)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_close(found, [expected] * 9)
    assert torch.backends.cuda.flash_sdp_enabled()


def test_a_second_derivative_allows_sums_in_another_order():
    def experiment(find):
        x = torch.linspace(-1, 1, 64, **DOUBLE).requires_grad_()
        z = find(lambda z: (z[torch.randperm(64)].sin().sum() + x**3) / 200, torch.zeros_like(x))
        return torch.autograd.grad(torch.autograd.grad(z.exp().sum(), x, create_graph=True)[0].sum(), x)

    assert_like_iteration(experiment)
