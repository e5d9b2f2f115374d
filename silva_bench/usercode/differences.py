"""Slopes of a loss by central differences, each with its own uncertainty, in steps sized entry by entry."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from silva_bench.frameworks.models import Blocks

_STEP_RATIO = 8
_LARGEST_STEP = 0.05
_SMALLER_STEPS = 4
_SIZE_NEAR_ZERO = 0.1
"""The size given to a block that is all but zero, such as a new bias."""
_ALL_BUT_ZERO = 1e-12
_LARGEST_REACH = 1e5
"""The largest size of an entry, over its value: a first step then moves it by a twentieth of that value."""


def entry_sizes(point: Blocks, gradient: Blocks, value: float) -> Blocks:
    """How far each entry moves in a unit step: the typical size in its block, unless it is in smaller units.

    An entry is in small units, and not just near zero, if a typical step would change the loss by far more
    than scaling any one entry does.
    """
    largest_effect = max(0.01 * abs(value), *(np.abs(point[name] * gradient[name]).max() for name in point))
    sizes = {}
    for name, block in point.items():
        typical = np.sqrt(np.mean(block**2))
        typical = typical if typical > _SIZE_NEAR_ZERO**3 else _SIZE_NEAR_ZERO
        felt = (
            np.nan_to_num(largest_effect / np.abs(gradient[name]), nan=np.inf) if largest_effect else np.inf
        )
        # A wrong gradient may hide how much an entry is felt, so only one that is all but zero moves freely.
        reach = np.where(np.abs(block) > _ALL_BUT_ZERO, _LARGEST_REACH * np.abs(block), np.inf)
        sizes[name] = np.minimum(typical, np.clip(felt, np.abs(block), reach))
    return sizes


class Slope(NamedTuple):
    value: float
    uncertainty: float


class LossProbe:
    """`function` around `point`. `resolution` is the relative rounding in its values."""

    def __init__(self, function: Callable[[Blocks], float], point: Blocks, resolution: float) -> None:
        self._function, self._point = function, point
        self.centre = function(point)
        self.has_moved = False
        self._rounding = resolution * abs(self.centre)
        # In float64, small enough that few ReLUs switch and no solver takes another iteration.
        self._first_step = resolution**0.4
        self._is_smooth: bool | None = None
        """Whether two steps agreed the first time. One step is then enough wherever it shows no kink."""

    def change(self, direction: Blocks, step: float) -> float:
        moved = {name: self._point[name] + step * shift for name, shift in direction.items()}
        try:
            with warnings.catch_warnings(action="ignore"):
                change = self._function(self._point | moved) - self.centre
        except Exception:  # A step may leave the region where the user's solver converges.
            change = np.nan
        self.has_moved |= change != 0
        return change

    def curvature(self, direction: Blocks) -> float:
        """Zero unless two steps agree on it: jumps, kinks and noise would pass for a large one."""
        steps = (self._first_step**0.5, self._first_step**0.5 / _STEP_RATIO)
        found = [
            abs(self.change(direction, step) + self.change(direction, -step)) / step**2 for step in steps
        ]
        return float(min(found)) if np.max(found) < 2 * np.min(found) else 0.0

    def slope(self, direction: Blocks, claim: float, accuracy: float) -> Slope:
        """Try other steps until the uncertainty is below `accuracy`, or small beside the gap from `claim`."""
        table: dict[int, tuple[float, float]] = {}

        def at(level: int) -> tuple[float, float]:
            """The central slope, and half the gap between the right and left slopes."""
            if level not in table:
                step = self._first_step * _STEP_RATIO**level
                above, below = self.change(direction, step), self.change(direction, -step)
                table[level] = (above - below) / (2 * step), (above + below) / (2 * step)
            return table[level]

        def from_two_steps(level: int) -> Slope:
            (coarse, coarse_gap), (fine, fine_gap) = at(level + 1), at(level)
            # Curvature shrinks with the step, and a kink or noise does not.
            roughness = abs(fine_gap - coarse_gap / _STEP_RATIO) + self._rounding_at(level)
            return Slope(fine, float(np.nan_to_num(abs(coarse - fine) + roughness, nan=np.inf)))

        def decides(found: Slope) -> bool:
            return found.uncertainty <= max(accuracy, 0.05 * abs(found.value - claim))

        best = Slope(at(0)[0], abs(at(0)[1]) + self._rounding_at(0))
        if self._is_smooth and decides(best):
            return best
        best = from_two_steps(0)
        if self._is_smooth is None:
            self._is_smooth = best.uncertainty <= max(accuracy, 1e-4 * abs(best.value))
        # Larger steps help against noise.
        for level in range(1, int(np.log(_LARGEST_STEP / self._first_step) / np.log(_STEP_RATIO))):
            if decides(best) or not (found := from_two_steps(level)).uncertainty < 2 * best.uncertainty:
                break
            if found.uncertainty < best.uncertainty:
                best = found
        # Smaller ones help against curvature, nearby kinks and jumps, until rounding hides the step.
        for level in range(-1, -_SMALLER_STEPS - 1, -1):
            if (
                decides(best)
                or abs((found := from_two_steps(level)).value - best.value) > 10 * best.uncertainty
            ):
                break
            if found.uncertainty < best.uncertainty / 2:
                best = found
        return best if np.any(list(table.values())) else Slope(0.0, best.uncertainty * bool(claim))

    def _rounding_at(self, level: int) -> float:
        return self._rounding / (self._first_step * _STEP_RATIO**level)
