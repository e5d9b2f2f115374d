"""One term of a loss: choose the reference that its gradient is held to, and measure the error."""

from collections.abc import Callable
from functools import cached_property
from itertools import count
from typing import NamedTuple, TypeVar

import numpy as np

from silva_bench.frameworks.models import Blocks, BoundLoss, IdealModel, NoEquilibrium
from silva_bench.frameworks.models.base import FLOAT64_EPS, distance
from silva_bench.records import Verdict
from silva_bench.usercode import diagnosis
from silva_bench.usercode.comparison import MAX_GROUPS, GradientComparison, Measurement
from silva_bench.usercode.diagnosis import Diagnosis
from silva_bench.usercode.differences import LossProbe, entry_sizes

T = TypeVar("T")

FLOAT32_RTOL, FLOAT64_RTOL = 1e-2, 2e-5
_GROUPS_WITH_SOLVES = 12
"""Differences of the ideal model cost a solve each, so they are taken in fewer groups of blocks."""
_GROUPS_WITHOUT_ROOT = 3
"""Where no equilibrium exists, the error's place says little, and the loss is costly to difference."""
_REPEATABLE = 1e3
"""Roundings by which two identical calls may differ, as sums on a GPU do."""


class Assessment(NamedTuple):
    measurement: Measurement
    diagnosis: Diagnosis = diagnosis.FAULT
    """It applies to the blocks that fail, if any do."""


class Term:
    def __init__(
        self, loss: BoundLoss, name: str, rtol: float | None, seed: int, show: Callable[[str], None]
    ) -> None:
        self.name, self._loss, self._show, self._rng = name, loss, show, np.random.default_rng(seed)
        arrays = [*loss.blocks.values(), loss.values[name]]
        self._eps = max(float(np.finfo(array.dtype).eps) for array in arrays if array.dtype.kind == "f")
        self.rtol = rtol or (FLOAT32_RTOL if self._eps > FLOAT64_EPS else FLOAT64_RTOL)
        self.notes: list[str] = []
        """What could not be tried."""
        self._evaluations, self._ideal_is_near = count(1), False
        show(f"the gradient of {name}")
        gradient = loss.gradient(name)
        self.not_finite = [key for key, block in gradient.items() if not np.isfinite(block).all()]
        self._claimed = {key: np.nan_to_num(block, posinf=0, neginf=0) for key, block in gradient.items()}
        self._point = {key: block.astype(float) for key, block in loss.blocks.items()}
        self._sizes = entry_sizes(self._point, self._claimed, loss.values[name].item())
        first = self._attempt("in float64", lambda: loss.terms(self._point, float64=True)[name])
        self._float64 = first is not None
        resolution = FLOAT64_EPS if self._float64 else self._eps
        self._computed = self._probe(lambda blocks: loss.terms(blocks, self._float64)[name], resolution)
        centre = self._computed.centre
        first = loss.terms(self._point, float64=False)[name] if first is None else first
        self.is_random = not abs(first - centre) <= _REPEATABLE * resolution * abs(centre)

    def _probe(self, function: Callable[[Blocks], float], resolution: float) -> LossProbe:
        def counted(blocks: Blocks) -> float:
            self._show(f"{self.name}, evaluation {next(self._evaluations)}")
            return function(blocks)

        return LossProbe(counted, self._point, resolution)

    def _attempt(self, how: str, compute: Callable[[], T]) -> T | None:
        """The user's code may not bear what a reference does to it. A weaker reference then decides."""
        try:
            return compute()
        except Exception as error:
            self.notes.append(f"The loss could not be run {how} ({type(error).__name__}: {error!s:.200}).")
            return None

    def _compare(self, probe: LossProbe) -> GradientComparison:
        return GradientComparison(probe, self._sizes, self._claimed, self.rtol, self._rng)

    @property
    def is_constant(self) -> bool:
        """Known only after `measure`."""
        claims = self.not_finite or any(block.any() for block in self._claimed.values())
        return not (claims or self.is_random or self._computed.has_moved)

    @cached_property
    def _floor(self) -> float:
        """The least size of a gradient: at a stationary point, ten roundings of the weights must pass."""
        direction = {name: size * self._rng.standard_normal(size.shape) for name, size in self._sizes.items()}
        step = max(10 * self._eps / min(self.rtol, FLOAT32_RTOL), 1e-5)
        return step * self._computed.curvature(direction)

    def measure(self) -> Assessment:
        """Against what was computed if that confirms the gradient at once, and else the ideal model."""
        computed, cold_start = self._compare(self._computed), not self._loss.starts_at_root
        if cold_start and computed.confirms(self._claimed):
            return Assessment(computed.against(self._claimed))
        ideal = self._attempt("with exact roots", self._against_ideal) if self._float64 else None
        if not isinstance(ideal, Assessment):
            return self._against_computed(computed, ideal)
        error, verdict = ideal.measurement.error, ideal.measurement.overall(self.rtol)
        if verdict is Verdict.PASS or (not cold_start and self._ideal_is_near):
            return ideal
        if verdict is Verdict.FAIL and (
            error <= ideal.diagnosis.excused or not computed.seems_within(error / 3)
        ):
            return ideal
        # The gradient may be much nearer to that of the steps taken, as when they are reversed exactly.
        other = self._against_computed(computed)
        nearer = other.measurement.overall(self.rtol) is Verdict.PASS or other.measurement.error < error / 3
        return other if nearer or verdict is Verdict.INCONCLUSIVE else ideal

    def _against_computed(
        self, computed: GradientComparison, otherwise: Diagnosis | None = None
    ) -> Assessment:
        groups = _GROUPS_WITHOUT_ROOT if otherwise else MAX_GROUPS
        found = computed.measure(self._float64_gradient, self._floor, groups)
        if found.exact is not None:
            return Assessment(found, diagnosis.rounding(self._loss.half_precision))
        return Assessment(
            found, otherwise or (diagnosis.STALE if found.has_idle_block() else diagnosis.FAULT)
        )

    @cached_property
    def _float64_gradient(self) -> Blocks | None:
        if not self._float64 or (self._eps == FLOAT64_EPS and not self._loss.half_precision):
            return None
        return self._attempt("backwards in float64", lambda: self._loss.float64_gradient(self.name))

    def _against_ideal(self) -> Assessment | Diagnosis | None:
        """A diagnosis alone if there is no root to measure against, and None if no solve is found."""
        self._show(f"the exact roots for {self.name}")
        # Differences divide a root's error by their step, and must then resolve a small part of rtol.
        tol = max(1e-14, 1e-10 * min(self.rtol, FLOAT32_RTOL))
        try:
            ideal = self._loss.ideal(self.name, tol)
        except NoEquilibrium as evidence:
            return diagnosis.no_equilibrium(str(evidence))
        if ideal is None:
            return None
        candidate = self._attempt("backwards from exact roots", ideal.gradient)
        probe = self._probe(ideal.value, resolution=max(tol / 100, FLOAT64_EPS))
        self._ideal_is_near = bool(np.isclose(probe.centre, self._computed.centre, rtol=0.1, atol=0))
        found = self._compare(probe).measure(candidate, self._floor, _GROUPS_WITH_SOLVES)
        if found.overall(self.rtol) is not Verdict.FAIL:
            return Assessment(found)
        self._show(f"the cause of the error in {self.name}")
        why = self._attempt("backwards after an exact solve", lambda: self._diagnose(ideal, found))
        return Assessment(found, why or diagnosis.FAULT)

    def _diagnose(self, ideal: IdealModel, found: Measurement) -> Diagnosis:
        if not found.exact and found.has_idle_block():
            return diagnosis.STALE
        exact, promoted = found.exact, self._float64_gradient if self._loss.half_precision else None
        if exact and promoted and distance(promoted, exact) < distance(self._claimed, exact) / 3:
            return diagnosis.rounding(half_precision=True)
        return diagnosis.diagnose(ideal, self._claimed, exact, found.error, self.rtol)

    def cotangent_errors(self) -> dict[str, float]:
        """The blocks whose gradient of -loss is off. With -1, a right backward pass rounds as with 1."""
        negated = self._loss.gradient(self.name, cotangent=-1.0)
        lengths = {key: np.linalg.norm(block.ravel()) for key, block in self._claimed.items()}
        least = 1e-3 * max(lengths.values())
        errors = {
            key: float(np.linalg.norm((negated[key] + block).ravel()) / max(lengths[key], least))
            for key, block in self._claimed.items()
        }
        return {key: error for key, error in errors.items() if error > 2 * max(self.rtol, FLOAT32_RTOL)}
