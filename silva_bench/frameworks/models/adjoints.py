"""Tell from what a wrong backward pass does whether it is an approximation, a solve cut short or a fault."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from silva_bench.frameworks.models.base import Blocks, Cause, distance

WithSeries = Callable[[Sequence[int | None], float], Blocks]
"""The gradient when each solve's adjoint is a Neumann series of this length and damping; None is exact."""

_MATCH = 0.05
"""A series explains a gradient if it leaves less than this share of its error."""
_LONGEST_GUESS = 12
_SLOWEST_RATE = 1 / 300
"""An adjoint iteration whose steps are below this share of the error has converged, to the wrong answer."""


class SeenBackward(NamedTuple):
    """The user's backward pass after an exact forward solve. The lists have an entry for each solve."""

    gradient: Blocks
    recorded_steps: Sequence[int]
    products: Sequence[Sequence[np.ndarray]]
    """The products with the Jacobian that were seen, in order."""
    tests_convergence: bool
    without_jacobian: Blocks
    """The same pass with those products set to zero."""


def classify_backward(seen: SeenBackward, exact: Blocks, with_series: WithSeries) -> Cause:
    error, counts = distance(seen.gradient, exact), [len(products) for products in seen.products]

    def misfit(lengths: Sequence[int | None], damping: float = 1.0) -> float:
        return distance(with_series(lengths, damping), seen.gradient) / error

    def is_series(lengths: Sequence[int | None]) -> bool:
        if misfit(lengths) < _MATCH:
            return True
        return minimize_scalar(partial(misfit, lengths), bounds=(0, 1), options={"xatol": 3e-3}).fun < _MATCH

    # An adjoint that tests a tolerance is meant to be exact; any other may be a truncated series.
    lengths = [
        (None if seen.tests_convergence else count + 1) if count else max(steps, 1)
        for steps, count in zip(seen.recorded_steps, counts, strict=True)
    ]
    # A last pass for the weights' gradient may have been counted as a product.
    shorter = [length and length - bool(count) for length, count in zip(lengths, counts, strict=True)]
    if any(lengths) and (is_series(lengths) or (shorter != lengths and is_series(shorter))):
        return Cause.APPROXIMATION
    if not any(counts):
        # Products that are written by hand cannot be counted.
        if any(misfit([length] * len(counts)) < _MATCH for length in range(2, _LONGEST_GUESS)):
            return Cause.APPROXIMATION
        return Cause.FAULT
    size = distance(exact, {name: 0 * block for name, block in exact.items()})
    if max(_last_change(products) for products in seen.products if products) < _SLOWEST_RATE * error / size:
        return Cause.FAULT
    # No solver that is merely cut short does much worse than a quarter as many plain steps.
    plain = with_series([count // 4 + 1 if count else None for count in counts], 1.0)
    if error > 5 * distance(plain, exact):
        return Cause.FAULT
    # Without a Jacobian any solver is exact at once, so an error that remains is in the hook around it.
    jfb, zeroed = with_series([1] * len(counts), 1.0), seen.without_jacobian
    remains = min(distance(zeroed, jfb), distance(zeroed, seen.gradient)) > error / 4
    return Cause.FAULT if remains else Cause.ADJOINT_SOLVE


def _last_change(products: Sequence[np.ndarray]) -> float:
    """The larger of the last two, since a solver may repeat its final product."""
    changes = [
        np.linalg.norm(new - old) / np.linalg.norm(new) for old, new in pairwise(products[-3:]) if new.any()
    ]
    return float(max(changes)) if len(changes) == 2 else np.inf
