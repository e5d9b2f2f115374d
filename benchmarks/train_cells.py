"""Train the cells of `silva_problems.trained`, and store their weights: `python benchmarks/train_cells.py`.

Training unrolls to a varying depth, so that the weights owe nothing to the solvers that are timed on them.
"""

import math

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch.nn.functional import cross_entropy

from silva_bench.frameworks import arrays_for
from silva_problems.blocks import BLOCKS
from silva_problems.trained import STORE, TRAINED

STEPS, BATCH, RATE, KEPT_BACK = 120, 24, 2e-3, 256
DEPTHS, DIFFERENTIATED = range(14, 21), 5
xp = arrays_for("torch", "float32", "cpu").xp


def train(cell, images, labels, rng):
    """The stored arrays by name, and the share of the images kept back that the cell classifies rightly."""
    shape = cell.embedding_shape
    drawn = {"embedding": 2 * rng.normal(size=shape) / math.sqrt(math.prod(shape[1:]))}
    # A network starts from smaller weights than the blocks' own, which stand for trained ones.
    drawn |= {name: weight / 2 for name, weight in BLOCKS[cell.kind].weights(rng, cell.width).items()}
    embedding, *weights = params = [torch.tensor(value).float().requires_grad_() for value in drawn.values()]
    head = torch.nn.Linear(math.prod(BLOCKS[cell.kind].shapes(cell.width)["x"]), 10)

    def logits(batch, depth):
        x = cell.inject(xp, embedding, batch)
        z = torch.zeros(len(x), head.in_features)
        for remaining in reversed(range(depth)):
            with torch.set_grad_enabled(remaining < DIFFERENTIATED):
                z = cell.transition(xp, (x, *weights), z)
        return head(z)

    optimiser = torch.optim.Adam([*params, *head.parameters()], RATE)
    for _ in range(STEPS):
        batch = rng.integers(KEPT_BACK, len(images), BATCH)
        optimiser.zero_grad()
        cross_entropy(logits(images[batch], rng.choice(DEPTHS)), labels[batch]).backward()
        optimiser.step()
    right = logits(images[:KEPT_BACK], DEPTHS[-1]).argmax(1) == labels[:KEPT_BACK]
    names = (f"{cell.name}.{name}" for name in drawn)
    return dict(
        zip(names, (value.detach().half().numpy() for value in params), strict=True)
    ), right.float().mean()


if __name__ == "__main__":
    torch.manual_seed(0)
    digits = load_digits()
    images = torch.tensor((digits.images - digits.images.mean()) / digits.images.std()).float()
    stored = {"images": images[:KEPT_BACK].half().numpy()}
    for seed, cell in enumerate(TRAINED):
        arrays, accuracy = train(cell, images, torch.tensor(digits.target), np.random.default_rng(seed))
        stored |= arrays
        print(f"{cell.name}: {accuracy:.0%} right", flush=True)
    np.savez_compressed(STORE, **stored)
