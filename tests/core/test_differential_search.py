"""The default solver against plain iteration, a float64 Newton step, and the same row solved alone.

The tests run a short form. `python tests/core/test_differential_search.py [ROWS] [SEED] [ALONE]` runs the
long one, in which ALONE rows of each batch are also solved by themselves.
"""

import sys
from collections import Counter

import array_api_compat.torch
import numpy as np
import pytest
import torch

import silva_bench.torch

BATCH, PLAIN_STEPS = 64, 5000
TORCH = array_api_compat.torch


def normalise(xp, z):
    centred = z - xp.mean(z, axis=-1, keepdims=True)
    return centred / xp.sqrt(xp.mean(centred**2, axis=-1, keepdims=True) + 1e-5)


def relu(xp, z):
    return xp.where(z > 0, z, 0)


def matrix(rng, width, radius):
    drawn = rng.normal(size=(width, width))
    drawn = [drawn, drawn + drawn.T, drawn @ drawn.T, np.linalg.qr(drawn)[0]][rng.integers(4)]
    return radius * drawn / abs(np.linalg.eigvals(drawn)).max()


def inputs(rng, width):
    return rng.normal(size=(BATCH, width)) * rng.choice([0.01, 0.1, 1, 1], (BATCH, 1))


# Each family gives `f(xp, z, x, *weights)`, the weights, and each row's input and start.


def dense(rng):
    width, kinked = rng.choice([2, 8, 32]), rng.random() < 0.3
    weight = matrix(rng, width, rng.choice([0.5, 0.9, 0.99, 0.999, 1.05, 1.2, 1.6]))
    x = inputs(rng, width)
    return lambda xp, z, x, w: relu(xp, z @ w + x) if kinked else xp.tanh(z @ w + x), [weight], x, 0 * x


def convolutional(rng):
    def f(xp, z, x, kernel):
        image = z.reshape(-1, 8, 4)
        mixed = sum(xp.roll(image, shift - 1, axis=1) @ kernel[shift] for shift in range(3))
        return xp.tanh(mixed.reshape(z.shape) + x)

    x = inputs(rng, 32)
    return f, [rng.uniform(0.15, 0.4) * rng.normal(size=(3, 4, 4))], x, 0 * x


def normalised(rng):
    width = rng.choice([16, 32])
    weight = rng.uniform(0.5, 1.2) * rng.normal(size=(width, width)) / width**0.5
    x = rng.choice([0.3, 1]) * rng.normal(size=(BATCH, width))
    return lambda xp, z, x, w: normalise(xp, z + relu(xp, z @ w + x)), [weight], x, 0 * x


def attention(rng):
    def f(xp, z, x, w):
        tokens = (z + x).reshape(-1, 4, 8)
        scores = xp.exp(tokens @ w[0] @ (tokens @ w[1]).mT / 8)
        mixed = normalise(xp, tokens + scores / xp.sum(scores, axis=-1, keepdims=True) @ tokens @ w[2])
        return normalise(xp, mixed + xp.tanh(mixed @ w[3])).reshape(z.shape)

    x = rng.choice([0.5, 1]) * rng.normal(size=(BATCH, 32))
    return f, [rng.uniform(0.5, 1) * rng.normal(size=(4, 8, 8)) / 8**0.5], x, 0 * x


def conservative(rng):
    """Lazy Markov chains and diffusion. Their weights are dyadic, so rounding conserves mass too."""
    width, pace = rng.choice([8, 32]), rng.choice([1 / 2, 1 / 8, 1 / 32])
    moves = rng.multinomial(256, rng.dirichlet(np.full(width, 0.5)), width) / 256
    if rng.random() < 0.5:
        moves, pace = (np.roll(np.eye(width), 1, 0) + np.roll(np.eye(width), -1, 0)) / 2, 1 / 2
    start = rng.random((BATCH, width))
    return lambda xp, z, x, p: z @ p, [(1 - pace) * np.eye(width) + pace * moves], 0 * start, start


def rootless(rng):
    """The first entry drifts for ever, beside others that contract."""
    width, kind = rng.choice([1, 2, 16]), rng.integers(4)
    x = rng.normal(size=(BATCH, width)) * rng.choice([1, 1e3], (BATCH, 1))
    x[:, 0] = 10 ** rng.uniform(-3, 0, BATCH)

    def f(xp, z, x, w, first):
        t = z[:, :1]
        speed = [1, xp.exp(-t), 1 / (1 + t * t), xp.exp(-t * t)][kind]
        return first * (z + x * speed) + (1 - first) * (xp.tanh(z * (1 - first)) @ w + x)

    return f, [matrix(rng, width, 0.7), np.eye(width)[0]], x, 0 * x


def mixed_scale(rng):
    """A contraction in units that differ by up to twelve decades, in two blocks or all coupled."""
    half = rng.choice([1, 4, 16])
    weight = matrix(rng, 2 * half, rng.choice([0.5, 0.9, 0.99]))
    if rng.random() < 0.5:
        weight = np.zeros_like(weight)
        weight[:half, :half] = matrix(rng, half, 0.3)
        weight[half:, half:] = matrix(rng, half, rng.choice([0.9, 0.99]))
    units = np.repeat([1e6, rng.choice([1, 1e-6])], half) * 10 ** rng.uniform(-1, 1, 2 * half)
    x = inputs(rng, 2 * half)
    return lambda xp, z, x, w, u: u * xp.tanh(z / u @ w + x), [weight, units], x, 0 * x


FAMILIES = [dense, convolutional, normalised, attention, conservative, rootless, mixed_scale]


def solve_on_torch(f, weights, x, start):
    config = silva_bench.torch.SolverConfig(on_failure="ignore")
    result = silva_bench.torch.solve_equilibrium(lambda z: f(TORCH, z, x, *weights), start, config)
    return result.z, result.converged, result.iterations


def examine(family, seed, dtype, solve=solve_on_torch, alone=BATCH):
    """Counts for one batch, of which the first `alone` rows are also solved by themselves."""
    f, weights, x, start = family(np.random.default_rng([seed, FAMILIES.index(family)]))
    x, start, *weights = (torch.tensor(array).to(dtype) for array in (x, start, *weights))
    eps, entry_error = torch.finfo(dtype).eps, 1e-4 if dtype == torch.float32 else 1e-8
    z, converged, iterations = solve(f, weights, x, start)
    counts = Counter(rows=BATCH, converged=int(converged.sum()), iterations=int(iterations.sum()))

    def differs(a, b):
        return ((a - b).abs() > 0.02 * (a.abs() + b.abs() + a.abs().mean(1, keepdim=True))).any(1)

    other_alone = torch.zeros(BATCH, dtype=torch.bool)
    for row in range(alone):
        single, done, _ = solve(f, weights, x[row : row + 1], start[row : row + 1])
        other_alone[row] = done != converged[row] or (done and differs(single, z[row : row + 1]))
        counts["alone"] += 1
    if family is rootless:
        return counts + Counter({"false success": int((converged | other_alone).sum())})

    # In each entry's own unit, or a small block that cycles for ever would count as solved.
    limit, unit = start, weights[1] if family is mixed_scale else 1
    for _ in range(PLAIN_STEPS // 100):
        for _ in range(100):
            limit = f(TORCH, limit, x, *weights)
        change, size = ((part / unit).norm(dim=1) for part in (f(TORCH, limit, x, *weights) - limit, limit))
        solved = change / size <= max(8 * eps, 1e-10)
        if solved.all():
            break

    def one_row(z, x):
        return f(TORCH, z[None], x[None], *(weight.double() for weight in weights))[0]

    z, x, limit = z.double(), x.double(), limit.double()
    jacobians = torch.vmap(torch.func.jacrev(one_row))(z, x).nan_to_num()
    residual = (torch.vmap(one_row)(z, x) - z)[..., None]
    matrices = torch.eye(z.shape[1]) - jacobians
    if family is conservative:
        inverses = torch.linalg.pinv(matrices, rtol=1e-9)
        mass_lost = (z.sum(1) / start.sum(1) - 1).abs() > entry_error
        counts["false success"] += int((converged & mass_lost).sum())
    else:
        inverses = torch.linalg.inv_ex(matrices)[0]
    terms = jacobians.abs() @ z.abs()[..., None] + z.abs()[..., None]
    allowed = 3 * entry_error * z.abs()[..., None] + 64 * eps * inverses.abs() @ terms + 1e-20
    wrong = ((inverses @ residual).abs() > allowed).any(1)[:, 0]
    repelling = torch.linalg.eigvals(jacobians).abs().amax(1) > 1.001
    counts["differ alone"] += int((other_alone & solved).sum())
    # Where plain iteration is chaotic, the last bit of a matrix product decides where Anderson ends.
    counts["differ alone, with no plain limit"] += int((other_alone & ~solved).sum())
    counts["plain solves"] += int(solved.sum())
    counts["false success"] += int((converged & wrong).sum())
    counts["repelling"] += int((converged & solved & repelling).sum())
    counts["differ from plain"] += int((converged & solved & differs(z, limit)).sum())
    counts["refused"] += int((solved & ~converged).sum())
    return counts


def complaints(counts):
    """Nothing false or repelling, and under one row in a thousand different or refused."""
    shares = {"differ from plain": "plain solves", "refused": "plain solves", "differ alone": "alone"}
    found = {name: counts[name] for name in ("false success", "repelling") if counts[name]}
    too_many = [name for name, of in shares.items() if 1000 * counts[name] >= max(counts[of], 1)]
    return found | {name: counts[name] for name in too_many}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_default_solver_gives_plain_iterations_limit(family, dtype):
    counts = examine(family, 0, dtype, alone=2) + examine(family, 1, dtype, alone=2)
    assert not complaints(counts)
    assert family is rootless or counts["plain solves"] > 0


def test_an_entry_sixteen_decades_below_its_row_is_accurate():
    assert not complaints(examine(mixed_scale, 904, torch.float64, alone=0))


@pytest.mark.parametrize("family", [normalised, conservative, rootless, mixed_scale])
def test_the_same_holds_on_jax(on_jax, family):
    def solve(f, weights, x, start):
        def layer(x, start, *weights):
            config = on_jax.api.SolverConfig(on_failure="ignore")
            result = on_jax.api.solve_equilibrium(lambda z: f(on_jax.xp, z, x, *weights), start, config)
            return result.z, result.converged, result.iterations

        return [torch.tensor(array) for array in on_jax.run(layer, x, start, *weights, dtype="float32")]

    assert not complaints(examine(family, 2, torch.float32, solve, alone=0))


def search(rows, first_seed=100, alone=BATCH):
    total = Counter()
    for family in FAMILIES:
        for dtype in (torch.float32, torch.float64):
            seeds = range(first_seed, first_seed - -rows // (2 * len(FAMILIES) * BATCH))
            counts = Counter()
            for seed in seeds:
                # A rootless row spends its whole budget, and has no answer to differ in.
                found = examine(family, seed, dtype, alone=min(alone, 1) if family is rootless else alone)
                counts += found
                if complaints(found):
                    print(f"  seed {seed}: {complaints(found)}")
            print(family.__name__, dtype, dict(counts), flush=True)
            total += counts
    print("all", dict(total))
    return complaints(total)


if __name__ == "__main__":
    torch.set_num_threads(1)
    sys.exit(str(search(*map(int, sys.argv[1:] or [20_000])) or "") or None)
