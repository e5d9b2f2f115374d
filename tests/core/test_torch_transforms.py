"""torch.func, forward mode and batched gradients through the layers, against closed forms and plain loops."""

import pytest
import torch
from torch import func, nn
from torch.autograd import forward_ad
from torch.testing import assert_close

import silva_bench.torch as sb

DOUBLE = {"dtype": torch.float64}
POINT = torch.tensor([0.3, -0.2], **DOUBLE)
TIMES = torch.tensor([[0.0], [0.4], [1.0]], **DOUBLE)


def iterate(f, z):
    for _ in range(40):
        z = f(z)
    return z


def solve(f, z):
    return sb.solve_equilibrium(f, z).z


def equilibrium(p, find=solve):
    return find(lambda z: torch.tanh(p[0] * z.flip(1) + p), torch.zeros(2, 2, **DOUBLE))[1]


def physics(p):
    model = sb.SILVAPhysicsInformedEquilibrium(
        1, 1, transition=lambda z, t: p[0] * z + t.sin(), readout=lambda z: p[1] * z
    )
    loss = model.physics_loss(TIMES, lambda t, y: p[0] * y, initial_time=0.5, initial_state=p[1])
    return torch.stack([loss.initial, loss.residual])


def physics_exactly(p):
    gain = p[1] / (1 - p[0])
    residual = (gain * (TIMES.cos() - p[0] * TIMES.sin())).square().mean()
    return torch.stack([(gain * p.new_tensor(0.5).sin() - p[1]) ** 2, residual])


def dae(p):
    layer, y = sb.SILVAImplicitDAEStep(), p[None, 1:] + 1
    end = layer(y, y, 0.1, lambda y, z: -z, lambda y, z: z - p[0] * y**2)
    return torch.cat([end.differential[0], end.algebraic[0]])


def dae_exactly(p):
    y = ((1 + 0.4 * p[0] * (p[1] + 1)).sqrt() - 1) / (0.2 * p[0])
    return torch.stack([y, p[0] * y**2])


LAYERS = {
    "equilibrium": (equilibrium, lambda p: equilibrium(p, iterate)),
    "physics": (physics, physics_exactly),
    "dae": (dae, dae_exactly),
    "gmres": (lambda p: sb.gmres(lambda v: (2 + p**2) * v, p).x, lambda p: p / (2 + p**2)),
}


def total(f):
    return lambda p: f(p).square().sum()


def dual(f):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(POINT, POINT.cos()))).tangent


def backward_after_vmap(f):
    batch = torch.stack([POINT, POINT / 2]).requires_grad_()
    return torch.autograd.grad(func.vmap(f)(batch).square().sum(), batch)


def vmap_of_autograd(f):
    p = POINT.clone().requires_grad_()
    value = f(p)
    return func.vmap(lambda g: torch.autograd.grad(value, p, g, retain_graph=True))(torch.eye(2, **DOUBLE))


TRANSFORMS = {
    "grad": lambda f: func.grad(total(f))(POINT),
    "vmap": lambda f: func.vmap(f, in_dims=1)(torch.stack([POINT, POINT / 2], 1)),
    "vmap-grad": lambda f: func.vmap(func.grad(total(f)))(torch.stack([POINT, POINT / 2])),
    "grad-vmap": lambda f: func.grad(total(func.vmap(f)))(torch.stack([POINT, POINT / 2])),
    "jacrev": lambda f: func.jacrev(f)(POINT),
    "jvp": lambda f: func.jvp(f, (POINT,), (POINT.cos(),)),
    "hessian": lambda f: func.hessian(total(f))(POINT),
    "jacrev-grad": lambda f: func.jacrev(func.grad(total(f)))(POINT),
    "jacfwd-jacfwd": lambda f: func.jacfwd(func.jacfwd(total(f)))(POINT),
    "dual": dual,
    "backward-after-vmap": backward_after_vmap,
    "vmap-of-autograd": vmap_of_autograd,
    "vectorized-jacobian": lambda f: torch.autograd.functional.jacobian(f, POINT, vectorize=True),
    "vectorized-hessian": lambda f: torch.autograd.functional.hessian(total(f), POINT, vectorize=True),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("layer", LAYERS)
def test_a_transform_passes_a_layer(layer, transform):
    found, expected = map(TRANSFORMS[transform], LAYERS[layer])
    assert_close(found, expected, rtol=1e-7, atol=1e-8)


class Model(nn.Module):
    def __init__(self, find):
        super().__init__()
        self.inject, self.cell, self.find = nn.Linear(2, 3), nn.Linear(3, 3), find

    def forward(self, x):
        injected = self.inject(x)
        return self.find(lambda z: torch.tanh(self.cell(z) / 2 + injected), torch.zeros_like(injected))


def per_sample(model, weights, x):
    loss = func.grad(lambda weights, x: func.functional_call(model, weights, x).square().sum())
    return func.vmap(loss, in_dims=(None, 0))(weights, x)


def ensemble(model, weights, x):
    stacked = {name: torch.stack([weight, -weight / 2]) for name, weight in weights.items()}
    return func.vmap(lambda weights: func.functional_call(model, weights, x))(stacked)


def meta_gradient(model, weights, x):
    def loss(weights):
        return func.functional_call(model, weights, x).square().sum()

    def adapted(weights):
        step = func.grad(loss)(weights)
        return loss({name: weight - 0.1 * step[name] for name, weight in weights.items()})

    return func.grad(adapted)(weights)


@pytest.mark.parametrize("use", [per_sample, ensemble, meta_gradient])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_functional_call_reaches_the_weights_of_a_cell(on_torch, use, dtype):
    model, x = Model(solve).to(dtype), torch.randn(3, 2, dtype=dtype)
    weights = {name: weight.detach() * 0.9 for name, weight in model.named_parameters()}
    found = use(model, weights, x)
    model.find = iterate
    assert_close(found, use(model, weights, x), rtol=1e-4, atol=2e-5)


def test_a_failure_under_vmap_is_loud_or_has_its_own_status():
    def layer(a, **options):
        return sb.solve_equilibrium(lambda z: a * z + 1, 0 * a, sb.SolverConfig(max_iter=200, **options))

    with pytest.raises(sb.ConvergenceError):
        func.vmap(layer)(torch.tensor([0.5, 1.0]))
    converged = func.vmap(lambda a: layer(a, on_failure="ignore").converged)(torch.tensor([0.5, 1.0]))
    assert converged.tolist() == [True, False]


def test_a_cache_is_not_shared_by_the_elements_of_a_vmap():
    def layer(x):
        cache = []

        def f(z):
            if not cache:
                cache.append(2 * x)
            return z / 2 + cache[0]

        return solve(f, torch.zeros(()))

    with pytest.raises(NotImplementedError, match="same tensors"):
        func.vmap(layer)(torch.tensor([1.0, 2.0]))


def test_a_transform_inside_the_function_is_told_from_one_around_it():
    def layer(p, find):
        force = func.grad(lambda z: (p * z.cos()).sum())
        return find(lambda z: force(z) + 1, torch.zeros(2, **DOUBLE)).sum()

    assert_close(func.grad(layer)(POINT, solve), func.grad(layer)(POINT, iterate))
