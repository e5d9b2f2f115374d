"""Training curves: loss terms and true error against steps and time."""

import time
from collections.abc import Callable

import numpy as np

CHECKPOINTS = 40


class History:
    """Watches an optimiser. Time spent measuring is left out of `seconds`."""

    def __init__(
        self, measure: Callable[[np.ndarray], dict[str, float]], start: np.ndarray, steps: int
    ) -> None:
        self._measure = measure
        self._due = set(np.geomspace(1, steps, CHECKPOINTS).astype(int).tolist())
        self.curves: dict[str, list[float]] = {}
        self.step, self.seconds = 0, 0.0
        self._resumed = time.perf_counter()
        self.record(start)

    def __call__(self, weights: np.ndarray) -> None:
        self.step += 1
        if self.step in self._due:
            self.record(weights)

    def record(self, weights: np.ndarray) -> None:
        self.add(lambda: self._measure(weights))

    def add(self, measure: Callable[[], dict[str, float]]) -> None:
        self.seconds += time.perf_counter() - self._resumed
        for name, value in {"step": self.step, "seconds": self.seconds, **measure()}.items():
            self.curves.setdefault(name, []).append(value)
        self._resumed = time.perf_counter()


def trajectory_errors(times: np.ndarray, predicted: np.ndarray, reference: np.ndarray) -> dict[str, float]:
    """On an even grid. The relative error leaves out both ends, which are trained on."""
    error = predicted - reference
    return {
        "iae": float((times[1] - times[0]) * np.abs(error).sum()),
        "relative_l2": float(np.linalg.norm(error[1:-1]) / np.linalg.norm(reference[1:-1])),
    }
