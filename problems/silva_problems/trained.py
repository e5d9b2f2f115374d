"""The blocks with weights that were trained to classify digits, by `benchmarks/train_cells.py`.

The images are from the Optical Recognition of Handwritten Digits data set (E. Alpaydin and C. Kaynak, 1998,
UCI Machine Learning Repository, CC BY 4.0), and were not used in training.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from silva_problems.blocks import BLOCKS, IMAGE_SIDE, TOKENS
from silva_problems.fixed_points import BATCH, FixedPointProblem, Params
from silva_problems.registry import Array, Namespace, numpy_namespace, register

STORE = Path(__file__).with_name("trained.npz")
PATCH = 2


class TrainedCell(NamedTuple):
    kind: str
    width: int
    residual: bool = False
    """Whether z is added to the input, which slows plain iteration."""

    @property
    def name(self) -> str:
        return f"trained-{'residual-' * self.residual}{self.kind}"

    @property
    def embedding_shape(self) -> tuple[int, ...]:
        inputs = {"dense": (IMAGE_SIDE**2,), "conv": (1, 3, 3), "attention": (PATCH**2 + TOKENS,)}
        return self.width, *inputs[self.kind]

    def inject(self, xp: Namespace, embedding: Array, images: Array) -> Array:
        if self.kind == "dense":
            return xp.linear(images.reshape(len(images), -1), embedding)
        if self.kind == "conv":
            return xp.conv2d(images[:, None], embedding)
        side = IMAGE_SIDE // PATCH
        patches = images.reshape(-1, side, PATCH, side, PATCH).swapaxes(2, 3).reshape(-1, TOKENS, PATCH**2)
        return xp.linear(patches, embedding[:, : PATCH**2]) + embedding[:, PATCH**2 :].T

    def transition(self, xp: Namespace, params: tuple[Array, ...], z: Array) -> Array:
        x, *weights = params
        return BLOCKS[self.kind].transition(xp, (x + z.reshape(x.shape) if self.residual else x, *weights), z)

    def draw(self, rng: np.random.Generator, batch: int = BATCH) -> tuple[Params, np.ndarray]:
        _, *names = BLOCKS[self.kind].shapes(self.width)
        with np.load(STORE) as stored:
            images = rng.choice(stored["images"].astype(float), batch)
            embedding, *weights = (
                stored[f"{self.name}.{key}"].astype(float) for key in ("embedding", *names)
            )
        x = self.inject(numpy_namespace(), embedding, images)
        return {"x": x} | dict(zip(names, weights, strict=True)), np.zeros((batch, x[0].size))


TRAINED = (
    TrainedCell("dense", 128),
    TrainedCell("conv", 16),
    TrainedCell("attention", 32),
    TrainedCell("dense", 96, residual=True),
    TrainedCell("conv", 24, residual=True),
    TrainedCell("attention", 48, residual=True),
)

for _cell in TRAINED:
    register(
        FixedPointProblem(
            name=_cell.name,
            summary=f"{_cell.kind}-block of width {_cell.width}, trained on digits"
            + ", with z added to x" * _cell.residual,
            transition=_cell.transition,
            draw=_cell.draw,
            in_gate=False,
        )
    )
