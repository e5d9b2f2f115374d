"""`check_gradient`: reverse-mode gradients against finite differences that know their own error."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from numbers import Real
from typing import Any

import numpy as np

from silva_bench.constructions.validation import require_count
from silva_bench.errors import InputError
from silva_bench.records import MAX_SEED, Verdict
from silva_bench.usercode.differences import Ladder, hidden_bias, noise_level
from silva_bench.usercode.landscape import Landscape
from silva_bench.usercode.losses import Blocks, bind_loss
from silva_bench.usercode.result import CheckResult

MAX_GROUPS = 32
_RANDOM_DIRECTIONS = 2
_KINK_DIRECTIONS = 16
_SURVEYED_GROUPS = 2
_SAFETY = 3
# Shares of a term's whole gradient. A smaller block is accused, or cleared, as if it were this large.
_SHARE_TO_FAIL, _SHARE_TO_PASS = 1e-3, 0.1

WRONG = (
    "The gradient is not the derivative of the computed loss. Look for a detached value, a missing "
    "transpose or an approximate backward policy. If a higher iteration cap shrinks the error, "
    "the cause is a solve that stops short of its root."
)
NOT_FINITE = "The loss is finite and smooth here, but its gradient is not finite."
RANDOM = (
    "The term changes between identical calls. Fix its seed or probes inside the loss, or switch dropout off."
)
ROUGH = (
    "The term is too rough here for finite differences to decide. Tighten the solver tolerances "
    "(1e-12 in float64), use float64 throughout, or move off a kink such as ReLU at 0."
)
CONSTANT = (
    "No term changes with any parameter, so nothing was checked. "
    "Compute the loss from its argument, and pass a module rather than its state_dict."
)


@dataclass(frozen=True)
class GradientRow:
    """`error`, `uncertainty` and `bound` are relative to the size of this block's gradient."""

    term: str
    parameter: str
    verdict: Verdict
    autodiff: float
    finite_difference: float
    error: float
    uncertainty: float
    bound: float
    message: str


@dataclass(frozen=True)
class _Precision:
    """Steps and radii are fractions of each block's size."""

    rtol: float
    first_step: float
    last_step: float
    noise_radius: float
    nearest_jump: float


_FLOAT64 = _Precision(2e-5, 0.04, 2e-8, 1e-4, 3e-4)
_FLOAT32 = _Precision(1e-2, 0.2, 1e-4, 5e-3, 0.02)


def check_gradient(
    loss: Callable[[Any], Any], params: Any, *, rtol: float | None = None, seed: int = 0
) -> CheckResult:
    """Check the gradient of each term of `loss(params)` in each block of `params`.

    `params` is a torch or JAX array, a module, or a dict, list or tuple of them; `loss` returns a scalar
    or a dict of scalars. `rtol` is the relative error allowed: 2e-5 in float64 and 1e-2 in float32 unless
    given. `seed` picks the directions. Parameters, their `.grad` and random generators are left as they were.
    """
    if not callable(loss):
        raise InputError(f"loss must be a function of the parameters, not {type(loss).__name__}")
    if rtol is not None and not (isinstance(rtol, Real) and 0 < float(rtol) < 1):
        raise InputError(f"rtol must lie between 0 and 1, not {rtol!r}")
    require_count("seed", seed, least=0, most=MAX_SEED)
    with bind_loss(loss, params) as bound, np.errstate(all="ignore"):
        judge = _Judge(Landscape(bound, seed), rtol)
        names = list(bound.blocks)
        groups = np.array_split(np.array(names), min(len(names), MAX_GROUPS))
        by_term = [*zip(*(judge.compare(group.tolist()) for group in groups), strict=True)]
        rows = [row for term, found in enumerate(by_term) for row in judge.rows(term, found)]
    if all(comparison.constant for found in by_term for comparison in found):
        rows = [replace(row, verdict=Verdict.INCONCLUSIVE, message=CONSTANT) for row in rows]
    return CheckResult(tuple(rows), error=max(row.error for row in rows))


@dataclass(frozen=True)
class _Comparison:
    """One term in one group of blocks; each array has an entry for each direction."""

    group: tuple[str, ...]
    claims: np.ndarray
    slopes: np.ndarray
    errors: np.ndarray
    strict: np.ndarray
    lenient: np.ndarray
    unexplained: np.ndarray
    constant: bool


class _Judge:
    def __init__(self, landscape: Landscape, rtol: float | None) -> None:
        self.landscape = landscape
        self.precision = _FLOAT64 if landscape.eps < 1e-10 else _FLOAT32
        self.rtol = rtol or self.precision.rtol
        self.everything = tuple(landscape.blocks)
        self.survey = cache(landscape.survey_line)
        measured = noise_level(self.survey(self.everything), self.precision.noise_radius)
        self.noise = np.max([measured, landscape.spread, landscape.eps * np.abs(landscape.centre)], axis=0)
        self.whole = landscape.gradient_size(self.everything)

    def compare(self, group: list[str]) -> Iterator[_Comparison]:
        landscape = self.landscape
        directions = [landscape.random_direction(group) for _ in range(_RANDOM_DIRECTIONS)]
        directions.append(landscape.steep_direction(group))
        size = landscape.gradient_size(group)
        claimed = np.array([landscape.claimed_slope(direction) for direction in directions])
        ladders = [self._ladder(*pair, size) for pair in zip(directions, claimed, strict=True)]
        measured = np.array([ladder.slope(self.noise) for ladder in ladders])
        kinks = self._kinks(group, ladders)
        for term, claims in enumerate(claimed.T):
            slopes, errors = measured[..., term].T
            # One direction's error estimate can be small by chance, so the typical one is its floor.
            errors = np.maximum(errors, np.median(errors))
            constant = not claims.any() and not any(ladder.largest_change()[term] for ladder in ladders)
            if constant:
                errors = np.where(np.isfinite(slopes), 0.0, errors)
            # At a stationary point only the change over a step gives the term a scale.
            whole = max(self.whole[term], min(ladder.first_change()[term] for ladder in ladders), 1e-300)
            own = np.fmax(np.fmax(np.abs(slopes), np.abs(claims)), size[term])
            strict, lenient = np.fmax(own, _SHARE_TO_FAIL * whole), np.fmax(own, _SHARE_TO_PASS * whole)
            excess = np.nan_to_num(
                np.abs(slopes - claims) - _SAFETY * np.fmax(errors, kinks[term]) - self.rtol * strict,
                nan=-np.inf,
            )
            yield _Comparison(tuple(group), claims, slopes, errors, strict, lenient, excess, constant)

    def _ladder(self, direction: Blocks, claim: np.ndarray, size: np.ndarray) -> Ladder:
        """Take smaller steps until they confirm the claim or can only add noise."""
        ladder = Ladder(self.landscape.line(direction), self.landscape.centre, self.precision.first_step)
        allowed = self.rtol * np.fmax(np.fmax(size, np.abs(claim)), _SHARE_TO_FAIL * self.whole)
        while ladder.next_step >= self.precision.last_step:
            ladder.descend()
            if len(ladder.above) >= 3:
                slope, error = ladder.slope(self.noise)
                confirmed = np.abs(slope - claim) + error <= allowed
                exhausted = self.noise / ladder.next_step > 100 * error
                if np.all(confirmed | exhausted | self.landscape.is_random):
                    break
        return ladder

    def _kinks(self, group: list[str], ladders: Sequence[Ladder]) -> np.ndarray:
        """How far kinks at the point can move a slope. Along a few directions they may happen to cancel."""
        landscape, step = self.landscape, min(ladder.next_step for ladder in ladders)
        on_kink = np.any([ladder.on_kink() for ladder in ladders], axis=0)
        if not on_kink.any():
            return np.zeros(len(on_kink))
        lines = (landscape.line(landscape.sparse_direction(group)) for _ in range(_KINK_DIRECTIONS))
        bends = [np.abs(line(step) + line(-step) - 2 * landscape.centre) / (2 * step) for line in lines]
        return on_kink * np.fmax.reduce(bends)

    def rows(self, term: int, comparisons: Sequence[_Comparison]) -> list[GradientRow]:
        bias = 0.0 if self.landscape.is_random[term] else self._bias(term, comparisons)
        return [self._row(term, comparison, bias) for comparison in comparisons]

    def _bias(self, term: int, comparisons: Sequence[_Comparison]) -> float:
        """Before accusing, look for a loose solve: scale all blocks together, then the worst ones alone."""
        accused = [each for each in comparisons if each.unexplained.max() > 0]
        if not accused:
            return 0.0
        accused.sort(key=lambda each: -(each.unexplained / each.strict).max())
        enough = min(each.unexplained.max() for each in accused)
        # A block that grows alone soon ends the contraction, so those are mainly shrunk.
        reach = {each.group: 0.3 for each in accused[:_SURVEYED_GROUPS]} | {self.everything: 3.0}
        nearest = self.precision.nearest_jump
        return max(hidden_bias(self.survey(group), term, nearest, reach[group], enough) for group in reach)

    def _row(self, term: int, found: _Comparison, bias: float) -> GradientRow:
        gaps, errors, scales = np.abs(found.slopes - found.claims), found.errors, found.lenient
        worst = int(np.argmax(np.maximum(gaps, errors) / scales))
        if self.landscape.is_random[term]:
            verdict, message = Verdict.INCONCLUSIVE, RANDOM
        elif not np.isfinite(found.claims).all() and np.all(errors <= self.rtol * scales):
            verdict, message = Verdict.FAIL, NOT_FINITE
        elif found.unexplained.max() > bias:
            verdict, message, scales, worst = (
                Verdict.FAIL,
                WRONG,
                found.strict,
                int(found.unexplained.argmax()),
            )
        elif np.all(np.maximum(gaps, errors) <= self.rtol * scales):
            verdict, message = Verdict.PASS, ""
        else:
            verdict, message, errors = Verdict.INCONCLUSIVE, ROUGH, errors + bias
        return GradientRow(
            term=self.landscape.terms[term],
            parameter=" ... ".join(dict.fromkeys([found.group[0], found.group[-1]])),
            verdict=verdict,
            autodiff=float(found.claims[worst]),
            finite_difference=float(found.slopes[worst]),
            error=float(gaps[worst] / scales[worst]),
            uncertainty=float(errors[worst] / scales[worst]),
            bound=self.rtol,
            message=message,
        )
