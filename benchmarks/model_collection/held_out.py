"""Ten variants that were written after the check was tuned, on other models and solvers than the rest."""

import equinox as eqx
import jax
import jax.numpy as jnp
import torch
from torch import nn

from . import on_jax
from .on_torch import IFT, from_silva_networks, variant
from .torch_solvers import anderson, from_torchdeq, last_steps, picard, with_hook


class GraphNetwork(nn.Module):
    """Messages along the edges of a ring, with the weight scaled to be a contraction."""

    input_shape = (12, 4)

    def __init__(self, solve, detach_scale=False):
        super().__init__()
        self.inject, self.head = nn.Linear(4, 8), nn.Linear(8, 5)
        self.weight, self.solve, self.detach_scale = nn.Parameter(torch.randn(8, 8)), solve, detach_scale
        self.register_buffer("neighbours", torch.stack([torch.arange(12).roll(1), torch.arange(12).roll(-1)]))

    def forward(self, features):
        scale = torch.linalg.matrix_norm(self.weight, 2)
        weight = 0.9 * self.weight / (scale.detach() if self.detach_scale else scale)
        x = self.inject(features)

        def propagate(z):
            return nn.functional.leaky_relu(z[self.neighbours].mean(0) @ weight + x)

        return self.head(self.solve(propagate, torch.zeros_like(x)))


class Trellis(nn.Module):
    """A gated causal convolution, whose hidden and cell states go to torchdeq as a pair."""

    input_shape = (3, 4, 7)

    def __init__(self, solve):
        super().__init__()
        self.inject, self.head, self.solve = nn.Conv1d(4, 24, 1), nn.Linear(6, 5), solve
        self.convolution = nn.utils.parametrizations.weight_norm(nn.Conv1d(6, 24, 2, padding=1))

    def forward(self, sequence):
        x = self.inject(sequence)

        def cell(hidden, memory):
            enter, keep, show, new = (x + 2 * self.convolution(hidden)[..., :-1]).chunk(4, 1)
            memory = keep.sigmoid() * memory + enter.sigmoid() * new.tanh()
            return show.sigmoid() * memory.tanh(), memory

        return self.head(self.solve(cell, (x.new_zeros(3, 6, 7), x.new_zeros(3, 6, 7)))[0][..., -1])


def pair_unrolled(cell, state):
    for _ in range(300):
        state = cell(*state)
    return state


def silva_fourier(config):
    from silva_networks import SILVAFNODEQ

    return SILVAFNODEQ(1, 4, 2, modes_height=2, modes_width=3, block_depth=2, state_scale=0.5, config=config)


def equinox_attention(solve, dtype):
    key = jax.random.key(0)
    layers = eqx.nn.MultiheadAttention(2, 8, key=key), eqx.nn.LayerNorm(8)
    x = 4 * on_jax.drawn(jnp.zeros(40), dtype).reshape(5, 8)

    def cell(layers, z):
        attention, norm = layers
        return jax.vmap(norm)(x + 0.5 * z + attention(z, z, z, inference=True))

    def loss(layers):
        arrays, rest = eqx.partition(layers, eqx.is_array)
        z = solve(lambda arrays, z: cell(eqx.combine(arrays, rest), z), arrays, jnp.zeros_like(x))
        return jnp.mean(jax.nn.softplus(z * x))

    return loss, on_jax.drawn(layers, dtype, scale=0.6)


VARIANTS = [
    variant("graph, Anderson and a hook", GraphNetwork, with_hook(anderson(3e-4, memory=3), picard(1e-3))),
    variant(
        "graph, scale detached to little effect",
        GraphNetwork,
        with_hook(picard(1e-4), picard(1e-4)),
        fault={"detach_scale": True},
    ),
    variant(
        "graph, damped phantom", GraphNetwork, last_steps(picard(1e-3, damping=0.8), 4, 0.5), "approximation"
    ),
    variant(
        "trellis, torchdeq on a pair",
        Trellis,
        from_torchdeq(**IFT, f_solver="anderson"),
        twin=pair_unrolled,
        package="torchdeq",
    ),
    variant(
        "trellis, torchdeq's default",
        Trellis,
        from_torchdeq(),
        "approximation",
        twin=pair_unrolled,
        package="torchdeq",
    ),
    from_silva_networks(
        "silva-networks Fourier operator",
        silva_fourier,
        (2, 1, 6, 6),
        solver="broyden",
        tol=1e-3,
        backward_mode="implicit",
    ),
    on_jax.variant("attention, custom_vjp", equinox_attention, on_jax.implicit(tol=1e-3)),
    on_jax.variant(
        "attention, jaxopt",
        equinox_attention,
        on_jax.from_jaxopt("FixedPointIteration", tol=1e-2),
        package="jaxopt",
    ),
    on_jax.variant(
        "attention, two forward steps", equinox_attention, on_jax.implicit(budget=2), "forward-solve"
    ),
    on_jax.variant(
        "attention, our phantom",
        equinox_attention,
        on_jax.ours(backward_mode="phantom", phantom_steps=2),
        "approximation",
    ),
]
