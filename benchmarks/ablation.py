"""What each shortcut of the default equilibrium solver gains on trained float32 cells, on torch.

    python benchmarks/ablation.py

Each figure is the time of a training step without the shortcut, over its time with it. The cells are trained
here on the digits of scikit-learn (Alpaydin and Kaynak, UCI Machine Learning Repository).
"""

import statistics
import time
from unittest.mock import patch

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy, gelu, relu

from silva_bench.solvers.auto import constants
from silva_bench.torch import solve_equilibrium

BATCH, ROUNDS = 64, 5
NEVER = 10**9
SWITCHED_OFF = {
    "extrapolation": {"PLAIN_STEPS": NEVER},
    "that and unchecked runs": {"PLAIN_STEPS": NEVER, "GROWTH": 0, "FIRST_STEPS": 1},
    "probing entries once": {"PROBES_WAIT": 0},
}


class Dense(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.inject, self.inner, self.head = (
            nn.Linear(64, width),
            nn.Linear(width, width),
            nn.Linear(width, 10),
        )

    def forward(self, z, source):
        return torch.tanh(self.inner(z) + source)


class Residual(Dense):
    def __init__(self, width):
        super().__init__(width)
        self.outer, self.norm = nn.Linear(width, width), nn.LayerNorm(width)

    def forward(self, z, source):
        return self.norm(z + source + self.outer(gelu(self.inner(z))))


class Convolutional(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.inject = nn.Sequential(
            nn.Unflatten(1, (1, 8, 8)), nn.Conv2d(1, channels, 3, padding=1), nn.GroupNorm(4, channels)
        )
        self.inner, self.outer = (nn.Conv2d(channels, channels, 3, padding=1, bias=False) for _ in range(2))
        self.norms = nn.ModuleList(nn.GroupNorm(4, channels) for _ in range(3))
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(64 * channels, 10))
        for layer in (self.inner, self.outer):
            nn.init.normal_(layer.weight, std=0.01)

    def forward(self, z, source):
        hidden = self.norms[0](relu(self.inner(z)))
        return self.norms[2](relu(z + self.norms[1](2 * source + self.outer(hidden))))


class Attention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.embed, self.position = nn.Linear(8, width), nn.Parameter(torch.randn(8, width) / 2)
        self.block = nn.TransformerEncoderLayer(width, 4, 2 * width, dropout=0.0, batch_first=True)
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(8 * width, 10))

    def inject(self, images):
        return self.embed(images.view(-1, 8, 8)) + self.position

    def forward(self, z, source):
        return self.block(z + source)


# The cell, its width, and the steps and learning rate of its training.
CELLS = {
    "dense 128": (Dense, 128, 400, 3e-3),
    "dense 512": (Dense, 512, 150, 1e-3),
    "residual 128": (Residual, 128, 150, 1e-3),
    "convolutional 16": (Convolutional, 16, 60, 1e-3),
    "attention 32": (Attention, 32, 80, 1e-3),
}


def digits():
    images, labels = load_digits(return_X_y=True)
    return torch.tensor((images - images.mean()) / images.std()).float(), torch.tensor(labels)


def trained(kind, width, steps, rate, images, labels):
    """By truncated unrolling of varying depth, so that the weights owe nothing to the solver under test."""
    torch.manual_seed(0)
    cell = kind(width)
    optimiser = torch.optim.Adam(cell.parameters(), rate)
    for step in range(steps):
        batch = torch.randint(len(images), (32,))
        source = cell.inject(images[batch])
        z = torch.zeros_like(source)
        for remaining in reversed(range(15 + step % 7)):
            with torch.set_grad_enabled(remaining < 5):
                z = cell(z, source)
        optimiser.zero_grad()
        cross_entropy(cell.head(z), labels[batch]).backward()
        optimiser.step()
    return cell


def seconds(cell, images, labels, solve=solve_equilibrium):
    began = time.process_time()
    source = cell.inject(images[:BATCH])
    z = solve(lambda z: cell(z, source), torch.zeros_like(source)).z
    torch.autograd.grad(cross_entropy(cell.head(z), labels[:BATCH]), list(cell.parameters()))
    return time.process_time() - began


def gain(cell, data, changed):
    def ratio():
        with patch.multiple(constants, **changed):
            without = seconds(cell, *data)
        return without / seconds(cell, *data)

    return statistics.median(ratio() for _ in range(ROUNDS))


if __name__ == "__main__":
    torch.set_num_threads(1)
    data = digits()
    print("cell", *SWITCHED_OFF, sep=" | ")
    for name, recipe in CELLS.items():
        cell = trained(*recipe, *data)
        print(
            name,
            *(f"{gain(cell, data, changed):.2f}" for changed in SWITCHED_OFF.values()),
            sep=" | ",
            flush=True,
        )
