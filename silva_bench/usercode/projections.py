"""The distance from a claimed gradient to the true one, estimated from slopes along a few directions."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from silva_bench.frameworks.models import Blocks
from silva_bench.usercode.differences import LossProbe

_RISK = 1e-3
"""The chance that the true distance lies beyond one of its bounds."""


class Distance(NamedTuple):
    low: float
    estimate: float
    high: float
    uncertainty: float
    """That of the finite differences. `low` and `high` allow only for the choice of directions."""


class Projections:
    """The true gradient in the blocks of `sizes`, seen along orthonormal directions.

    Each entry is measured in its size. The first direction is that of the claimed gradient, and the rest are
    random: the mean square of k of them, times the dimension, is chi-squared about the squared length.
    """

    def __init__(
        self, probe: LossProbe, sizes: Blocks, claimed: Blocks, accuracy: float, rng: np.random.Generator
    ) -> None:
        self._probe, self._sizes, self._accuracy, self._rng = probe, sizes, accuracy, rng
        self.claimed = self.scaled(claimed)
        self._directions: list[np.ndarray] = []
        self._slopes: list[float] = []
        self._uncertainties: list[float] = []
        if self.claimed.any():
            self._measure(self.claimed / np.abs(self.claimed).max())
        self._first_random = len(self._slopes)
        self._dimension = self.claimed.size - self._first_random
        self.add_direction()

    def scaled(self, gradient: Blocks) -> np.ndarray:
        return np.concatenate([np.ravel(size * gradient[name]) for name, size in self._sizes.items()])

    @property
    def count(self) -> int:
        """Of random directions."""
        return len(self._slopes) - self._first_random

    @property
    def is_complete(self) -> bool:
        return self.count == self._dimension

    def add_direction(self) -> None:
        if not self.is_complete:
            direction = self._rng.standard_normal(self.claimed.size)
            for earlier in self._directions:
                direction -= (earlier @ direction) * earlier
            self._measure(direction / np.sqrt(np.mean(direction**2)))

    def _measure(self, direction: np.ndarray) -> None:
        length = np.linalg.norm(direction)
        parts = np.split(direction, np.cumsum([size.size for size in self._sizes.values()])[:-1])
        shift = {
            name: size * part.reshape(size.shape)
            for (name, size), part in zip(self._sizes.items(), parts, strict=True)
        }
        slope = self._probe.slope(shift, self.claimed @ direction, self._accuracy)
        self._directions.append(direction / length)
        self._slopes.append(slope.value / length)
        self._uncertainties.append(slope.uncertainty / length)

    def distance(self, vector: np.ndarray) -> Distance:
        """From the true gradient to `vector`, which is `scaled`."""
        gaps = np.array([direction @ vector for direction in self._directions]) - self._slopes
        along, across = np.split(gaps**2, [self._first_random])
        doubt_along, doubt_across = np.split(np.square(self._uncertainties), [self._first_random])
        # The largest, because along one direction kinks may happen to cancel.
        uncertainty = np.sqrt(doubt_along.sum() + self._dimension * doubt_across.max(initial=0))
        divisors = [chdtri(self.count, _RISK), self.count, chdtri(self.count, 1 - _RISK)]
        shares = np.ones(3) if self.is_complete else self._dimension / np.array(divisors)
        low, estimate, high = np.sqrt(along.sum() + shares * across.sum()).tolist()
        return Distance(low, estimate, high, float(uncertainty))

    @property
    def true_length(self) -> float:
        return self.distance(np.zeros_like(self.claimed)).estimate

    @property
    def overlap(self) -> float:
        """The inner product of the true and the claimed gradient."""
        return float(self._slopes[0] * np.linalg.norm(self.claimed)) if self._first_random else 0.0
