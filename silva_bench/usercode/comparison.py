"""One term's gradient against a reference: exactly where differences confirm a candidate, else estimated."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from silva_bench.frameworks.models import Blocks
from silva_bench.records import Verdict
from silva_bench.usercode.differences import LossProbe
from silva_bench.usercode.projections import Distance, Projections
from silva_bench.usercode.result import worst_verdict

MAX_GROUPS = 32
"""More blocks are pooled, unless the true gradient is known."""
# Shares of a term's whole gradient. A smaller block is accused, or cleared, as if it were this large.
_SHARE_TO_FAIL, _SHARE_TO_PASS = 1e-3, 0.03
_SAFETY = 3
"""A gap counts against a gradient only beyond this many times the differences' uncertainty."""
_CONFIRMING_DIRECTIONS = 5
_SIZING_DIRECTIONS = 14
"""With these, an estimate is within a factor of two 998 times in 1000."""
_LOOSEST_MEASUREMENT = 1e-2
"""A larger `rtol` accepts more, but does not make `.error` less accurate."""
_NEGLIGIBLE = 0.1
"""An error that is shown to be below this share of the tolerance is not sized further."""
_FINEST_CONFIRMATION = 1e-5
"""What differences can resolve in a solved model. Beyond it, a candidate's doubt goes into the verdict."""


class BlockError(NamedTuple):
    """Lengths, with each entry measured in its size."""

    names: tuple[str, ...]
    error: float
    uncertainty: float
    true_length: float


@dataclass(frozen=True)
class Measurement:
    blocks: Sequence[BlockError]
    error: float
    """The relative 2-norm over all parameters."""
    cosine: float
    exact: Blocks | None
    """The true gradient, if it is known."""
    least_to_fail: float
    least_to_pass: float

    def relative(self, block: BlockError, length: float) -> float:
        return length and length / max(block.true_length, self.least_to_fail, np.finfo(float).tiny)

    def verdict(self, block: BlockError, rtol: float) -> Verdict:
        if block.error - _SAFETY * block.uncertainty > rtol * max(block.true_length, self.least_to_fail):
            return Verdict.FAIL
        certain = _SAFETY * block.uncertainty <= rtol * max(block.true_length, self.least_to_pass)
        return Verdict.PASS if certain else Verdict.INCONCLUSIVE

    def has_idle_block(self) -> bool:
        """Whether a block has a sizeable gradient although the loss does not change with it."""
        least = self.least_to_fail
        return any(block.error > least and block.true_length <= 1e-3 * least for block in self.blocks)

    def overall(self, rtol: float) -> Verdict:
        return worst_verdict(self.verdict(block, rtol) for block in self.blocks)


class GradientComparison:
    """`claimed` against the derivative of the function behind `probe`."""

    def __init__(
        self, probe: LossProbe, sizes: Blocks, claimed: Blocks, rtol: float, rng: np.random.Generator
    ) -> None:
        self._probe, self._sizes, self._claimed, self._rng = probe, sizes, claimed, rng
        self._rtol, self._accuracy = rtol, min(rtol, _LOOSEST_MEASUREMENT)
        self._lengths = {name: _length(size * claimed[name]) for name, size in sizes.items()}
        self._whole = _length(list(self._lengths.values()))
        self._unit = max(_SHARE_TO_PASS * self._whole, min(self._lengths.values()))

    def _groups(self, most: int) -> list[tuple[str, ...]]:
        pooled = np.array_split(np.array(list(self._sizes)), min(len(self._sizes), most))
        return [tuple(group.tolist()) for group in pooled]

    def _project(self, sizes: Blocks, length: float) -> Projections:
        return Projections(self._probe, sizes, self._claimed, self._accuracy * length / 30, self._rng)

    @cached_property
    def _balanced(self) -> Projections:
        """All blocks at once, the larger in smaller steps, so that they hide no error in the rest."""
        weights = {name: self._unit / max(length, self._unit) for name, length in self._lengths.items()}
        return self._project({name: weights[name] * size for name, size in self._sizes.items()}, self._unit)

    def seems_within(self, error: float) -> bool:
        """A rough answer on the relative error, from a few directions."""
        if not self._whole:
            return False
        found = self._balanced
        while found.distance(found.claimed).estimate <= error * _length(found.claimed):
            if found.count >= _CONFIRMING_DIRECTIONS or found.is_complete:
                return True
            found.add_direction()
        return False

    def confirms(self, candidate: Blocks | None) -> bool:
        """Whether `candidate` is the derivative, to well within the tolerance in every block."""
        return (
            candidate is not None
            and self._whole > 0
            and self._confirms(self._balanced, candidate, self._unit)
        )

    def _confirms(self, found: Projections, candidate: Blocks, length: float) -> bool:
        accuracy = self._accuracy if candidate is self._claimed else max(self._accuracy, _FINEST_CONFIRMATION)
        vector, allowed = found.scaled(candidate), accuracy * length
        while True:
            gap = found.distance(vector)
            close = allowed / 10 + _SAFETY * gap.uncertainty
            if not gap.low <= close or not 2 * _SAFETY * gap.uncertainty <= allowed:
                return False
            if (
                (gap.high <= allowed and gap.estimate <= close)
                or found.count >= _CONFIRMING_DIRECTIONS
                or found.is_complete
            ):
                return gap.estimate <= close
            found.add_direction()

    def against(self, exact: Blocks, floor: float = 0.0) -> Measurement:
        """For an `exact` gradient that `confirms` has accepted."""
        found = self._balanced
        doubt = found.distance(found.scaled(exact)).estimate
        error, cosine = _summary([_sums(self._claimed[name], exact[name]) for name in exact])
        groups = self._groups(MAX_GROUPS if exact is self._claimed else len(exact))
        blocks = [self._exact_block(group, exact, doubt) for group in groups]
        if exact is self._claimed:
            error = doubt / _length(found.claimed)
            blocks = [block._replace(error=error * block.true_length) for block in blocks]
        return self._measurement(blocks, error, cosine, exact, floor)

    def _exact_block(self, group: tuple[str, ...], exact: Blocks, doubt: float) -> BlockError:
        """`doubt` is the distance from `exact` to the differences that confirmed it."""
        error = _length([_length(self._sizes[name] * (self._claimed[name] - exact[name])) for name in group])
        length = _length([_length(self._sizes[name] * exact[name]) for name in group])
        return BlockError(group, error, doubt / _SAFETY, length)

    def _measurement(
        self, blocks: Sequence[BlockError], error: float, cosine: float, exact: Blocks | None, floor: float
    ) -> Measurement:
        whole = min(self._whole or np.inf, _length([block.true_length for block in blocks]) or self._whole)
        return Measurement(
            blocks,
            error,
            cosine,
            exact,
            max(_SHARE_TO_FAIL * whole, floor),
            max(_SHARE_TO_PASS * whole, floor),
        )

    def measure(self, candidate: Blocks | None, floor: float, groups: int) -> Measurement:
        """`candidate` may be right in some blocks or all. No gradient counts as smaller than `floor`."""
        if candidate is not None and self.confirms(candidate):
            return self.against(candidate, floor)
        blocks, sums, exact = [], [], candidate
        estimated: dict[tuple[str, ...], Projections] = {}
        for group in self._groups(groups):
            length = max(
                _length([self._lengths[name] for name in group]), _SHARE_TO_PASS * self._whole, floor
            )
            found = self._project({name: self._sizes[name] for name in group}, length)
            length = max(length, found.true_length)
            known = next(
                (each for each in (candidate, self._claimed) if each and self._confirms(found, each, length)),
                None,
            )
            exact = exact if known is candidate else None
            if known:
                blocks.append(self._exact_block(group, known, found.distance(found.scaled(known)).estimate))
                sums += [_sums(self._claimed[name], known[name]) for name in group]
            else:
                gap = self._decide(found, length)
                blocks.append(BlockError(group, gap.estimate, gap.uncertainty, found.true_length))
                estimated[group] = found
        return self._measurement(blocks, *_summary([*sums, *self._estimated_sums(estimated)]), exact, floor)

    def _decide(self, found: Projections, length: float) -> Distance:
        """Add directions until the error is clearly on one side of the tolerance."""
        while True:
            gap, allowed = found.distance(found.claimed), self._rtol * length
            # Kinks may cancel along a direction or two, but hardly to this degree.
            smooth = gap.uncertainty <= max(gap.estimate / 1000, allowed / 50)
            if (smooth and not gap.low <= allowed <= gap.high) or found.is_complete:
                return gap
            if found.count >= (_SIZING_DIRECTIONS if smooth else 8) or not np.isfinite(gap.uncertainty):
                return gap
            found.add_direction()

    def _estimated_sums(self, groups: dict[tuple[str, ...], Projections]) -> list[np.ndarray]:
        """As `_sums`, for these blocks together, in steps that weigh them as the plain 2-norm does."""
        names = tuple(name for group in groups for name in group)
        if not names:
            return []
        typical = {
            name: self._lengths[name] / _length(self._claimed[name])
            if self._lengths[name]
            else self._sizes[name].mean()
            for name in names
        }
        unit = min(typical.values())
        if len(names) == 1:  # There is nothing to weigh, so the directions that decided it still count.
            found = groups[names]
        else:
            sizes = {name: self._sizes[name] * unit / typical[name] for name in names}
            found = self._project(sizes, unit * _length([_length(self._claimed[name]) for name in names]))
        whole = unit * _length([_length(block) for block in self._claimed.values()])
        while found.count < _SIZING_DIRECTIONS and not found.is_complete:
            gap = found.distance(found.claimed)
            negligible = gap.high + _SAFETY * gap.uncertainty < _NEGLIGIBLE * self._accuracy * whole
            if negligible or gap.high < 2 * gap.estimate or not np.isfinite(gap.uncertainty):
                break
            found.add_direction()
        error, claimed = found.distance(found.claimed).estimate, _length(found.claimed)
        return [np.array([error**2, found.true_length**2, claimed**2, found.overlap]) / unit**2]


def _length(values: np.ndarray | Sequence[float]) -> float:
    return float(np.linalg.norm(np.ravel(values)))


def _sums(claimed: np.ndarray, true: np.ndarray) -> np.ndarray:
    """|claimed - true|^2, |true|^2, |claimed|^2 and <claimed, true>."""
    return np.array(
        [np.sum((claimed - true) ** 2), np.sum(true**2), np.sum(claimed**2), np.sum(claimed * true)]
    )


def _summary(sums: Sequence[np.ndarray]) -> tuple[float, float]:
    """The relative error and the cosine."""
    error, true, claimed, overlap = np.sum(sums, axis=0)
    if not error:
        return 0.0, 1.0
    return float(np.sqrt(error / true)), float(
        np.clip(overlap and overlap / np.sqrt(true) / np.sqrt(claimed), -1, 1)
    )
