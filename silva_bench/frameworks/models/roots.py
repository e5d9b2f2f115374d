"""Fixed points to nearly the last digit, by code that the layers under test do not share."""

from collections.abc import Callable, Sequence

import numpy as np

from silva_bench.frameworks.models.base import NoEquilibrium

Map = Callable[[np.ndarray], np.ndarray]

_HISTORY = 20
_PATIENCE = 30
"""Iterations in which the residual must halve."""
_MAX_ROUNDS = 6
_LAST_DIGITS = 1e-13
"""Below this residual, a few iterations without progress end the search."""
_ROUNDING_FLOOR = 1e-10
"""A residual that stalls below this has met the map's own rounding."""


class _Iterate:
    def __init__(self, step: Map, point: np.ndarray) -> None:
        self.point, self.image = point, step(point)
        self.change = self.image - point
        self.size = float(np.nan_to_num(np.linalg.norm(self.change), nan=np.inf, posinf=np.inf))

    def within(self, tol: float) -> bool:
        return self.size <= tol * np.linalg.norm(self.image) < np.inf


def find_root(step: Map, guesses: Sequence[np.ndarray], tol: float) -> np.ndarray:
    """A z with |step(z) - z| <= tol |z|, from the best of `guesses`. Raises `NoEquilibrium`."""
    starts = []
    for guess in guesses:
        starts.append(_Iterate(step, guess))
        if starts[-1].within(tol):
            return guess
    best = start = min(starts, key=lambda iterate: iterate.size)
    for _ in range(_MAX_ROUNDS):
        found = _anderson(step, start, tol)
        if found.within(max(tol, _ROUNDING_FLOOR)):
            return found.image
        if start is not best and not found.size < best.size / 10:
            break
        best = start = found
        # Extrapolation can stall where the map is far from linear, and plain steps lead out of there.
        for _ in range(_PATIENCE):
            start = _Iterate(step, start.image)
    if np.linalg.norm(step(best.point) - best.image) > best.size / 10:
        raise NoEquilibrium(
            "it gives different values for the same state, as with a new dropout mask each call"
        )
    raise NoEquilibrium(f"its relative residual stays at {best.size / np.linalg.norm(best.image):.1g}")


def _anderson(step: Map, start: _Iterate, tol: float) -> _Iterate:
    """Type-II Anderson acceleration (Walker and Ni, 2011). Returns its best iterate."""
    changes, images = np.zeros((2, _HISTORY, start.point.size))
    gram = np.zeros((_HISTORY, _HISTORY))
    best = last = start
    point, count, deadline, target = start.image, 0, _PATIENCE, start.size / 2
    while count < deadline and not best.within(tol):
        new = _Iterate(step, point)
        length = np.linalg.norm(new.change - last.change)
        if not 0 < length < np.inf:
            break
        best = min(best, new, key=lambda iterate: iterate.size)
        if best.size < target:
            target, deadline = best.size / 2, count + (4 if best.within(_LAST_DIGITS) else _PATIENCE)
        slot, used = count % _HISTORY, slice(count + 1)
        changes[slot], images[slot] = (new.change - last.change) / length, (new.image - last.image) / length
        gram[slot, used] = gram[used, slot] = changes[used] @ changes[slot]
        weights = np.linalg.lstsq(gram[used, used], changes[used] @ new.change, rcond=1e-12)[0]
        point, last, count = new.image - weights @ images[used], new, count + 1
    return best


def growth_rate(product: Map, size: int, damping: float, steps: int = 40) -> float:
    """The spectral radius of a damped linear map, roughly: its growth once transients have passed."""
    vector, logs = np.random.default_rng(0).standard_normal(size), []
    for _ in range(steps):
        vector /= np.linalg.norm(vector)
        vector += damping * (product(vector) - vector)
        if not vector.any():
            return 0.0
        logs.append(np.log(np.linalg.norm(vector)))
    return float(np.exp(np.mean(logs[steps // 2 :])))
