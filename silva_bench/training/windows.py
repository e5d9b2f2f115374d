"""Training window by window, for a solution that one small network cannot follow.

Each window has its own readout of one wide equilibrium in the window's own time, from 0 to 1. The
transition's weights are drawn and kept: training them as well gained nothing. The readout enters linearly,
so Gauss-Newton fits it in a few steps, and the estimated error decides how long a window may be.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from silva_bench.training.defect import Equation
from silva_bench.training.model import Model, chebyshev, pack, unpack
from silva_bench.training.network import Network, Trace

WIDTH = 24
# The units' steepness in the window's time, and how far their centres spread, in windows. Steeper units
# fit smooth curves badly, and flatter ones need readouts so large that rounding shows.
STEEPNESS, SPREAD = 2.0, 1.5
# As many points as the model is tested on, so that one compiled program serves both. Every twentieth is
# trained on, about two for each unit, and every fifth enters the estimate of the error.
GRID = chebyshev(1001)
TRAINED, CHECKED = slice(None, None, 20), slice(None, None, 5)
# The error allowed in one window, relative to the largest size that each component has had.
TOLERANCE = {"float64": 1e-10, "float32": 3e-6}
# A component this much smaller than the largest may be mere rounding, so it is measured against that.
SMALL_COMPONENT = 1e-4
MAX_NEWTON_STEPS = 12
# The next length is this one's times a power of the error's ratio to the tolerance, as in an adaptive
# integrator. The error falls with about the eighth power of the length.
ORDER, SAFETY, MIN_FACTOR, MAX_FACTOR = 8, 0.85, 0.25, 3.0
MAX_ATTEMPTS = 5000


@dataclass(frozen=True)
class Windows:
    """A model in pieces, which meet without a jump."""

    edges: np.ndarray
    weights: np.ndarray
    """One row for each window."""
    steps: int
    """Of Gauss-Newton, in rejected windows too."""


class Stalled(Exception):
    """No window beyond some time meets the tolerance."""


class WindowTrainer:
    """Holds the compiled programs, so one trainer serves every seed. Use it inside `arrays.scope`."""

    def __init__(self, equation: Equation, backend: str) -> None:
        self.equation, dtype = equation, equation.arrays.dtype
        self.model = Model(WIDTH, len(equation.start), (0.0, 1.0))
        self.network = Network(self.model, backend, equation.arrays)
        self.tol, self.eps = TOLERANCE[dtype], float(np.finfo(dtype).eps)

    def train(self, rng: np.random.Generator, tell: Callable[[str], None]) -> Windows:
        blocks = self._draw(rng)
        latent = self.network.trace(np.tile(pack(blocks, self.model.shapes), (len(GRID), 1)), GRID)
        # Measured from the window's start, so that every readout meets the initial state exactly.
        basis = latent.state - latent.state[0], latent.state_rate
        (now, end), start = self.equation.problem.span, self.equation.start
        length, sizes, steps = end - now, np.abs(start), 0
        edges, weights = [now], []
        for _ in range(MAX_ATTEMPTS):
            length = min(length, end - now)
            if now + length * GRID[CHECKED][1] == now:
                break
            tell(f"window {len(edges)}, from t = {now:.4g}")
            times = now + length * GRID
            with np.errstate(all="ignore"):  # a window that is too long may diverge, and is then rejected
                readout, taken = self._fit(basis, times, start, sizes)
                states, rates = start + basis[0] @ readout.T, basis[1] @ readout.T / length
                error = self.equation.error(times[CHECKED], states[CHECKED], rates[CHECKED], start)
                ratio = np.nan_to_num((error / _scales(sizes, states)).max() / self.tol, nan=np.inf)
            steps += taken
            if ratio <= 1:
                offset = start - readout @ latent.state[0]
                weights.append(pack(blocks | {"C": readout, "c": offset}, self.model.shapes))
                if length == end - now:
                    return Windows(np.array([*edges, end]), np.array(weights), steps)
                now, start, sizes = now + length, states[-1], np.maximum(sizes, np.abs(states).max(axis=0))
                edges.append(now)
            length *= np.clip(SAFETY * max(ratio, self.eps) ** (-1 / ORDER), MIN_FACTOR, MAX_FACTOR)
        raise Stalled(
            f"training stalled at t = {now:.6g}, after {len(weights):,} windows; "
            "the solution may blow up or be too rough there"
        )

    def trace(self, windows: Windows, times: np.ndarray) -> Trace:
        index = np.searchsorted(windows.edges[1:-1], times, side="right")
        lengths = np.diff(windows.edges)[index]
        found = self.network.trace(windows.weights[index], (times - windows.edges[index]) / lengths)
        return found._replace(
            output_rate=found.output_rate / lengths[:, None], state_rate=found.state_rate / lengths[:, None]
        )

    def parameters(self, windows: Windows) -> int:
        """The transition is shared, so it counts once."""
        readout = self.model.outputs * (WIDTH + 1)
        return windows.weights.shape[1] + readout * (len(windows.weights) - 1)

    def _draw(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        slopes = STEEPNESS * rng.uniform(0.7, 1.3, WIDTH)
        centres = 0.5 + SPREAD * np.linspace(-0.5, 0.5, WIDTH)
        blocks = {name: np.zeros(shape) for name, shape in self.model.shapes.items()}
        coupling = unpack(self.model.draw(rng), self.model.shapes)["A"]
        return blocks | {"A": coupling, "a": slopes, "state_bias": -slopes * centres}

    def _fit(
        self, basis: tuple[np.ndarray, np.ndarray], times: np.ndarray, start: np.ndarray, sizes: np.ndarray
    ) -> tuple[np.ndarray, int]:
        """The readout with the least residual on one window, and the steps taken to find it."""
        values, slopes = basis[0][TRAINED], basis[1][TRAINED] / (times[-1] - times[0])
        readout, change = np.zeros((len(start), WIDTH)), np.zeros((len(values), len(start)))
        steps = 0
        while steps < MAX_NEWTON_STEPS:
            steps += 1
            rates, jacobians = self.equation.linearised(times[TRAINED], start + change)
            # The linearised equation is solved for the whole readout, so no early step leaves large weights.
            matrix = np.einsum("ij,pk->pijk", np.eye(len(start)), slopes)
            matrix -= np.einsum("pij,pk->pijk", jacobians, values)
            target = rates - np.einsum("pij,pj->pi", jacobians, change)
            scales = _scales(sizes, start + change)
            matrix *= scales[:, None]
            # Every component's equation gets the same weight, however stiff or small it is.
            norms = np.abs(matrix).max(axis=(0, 2, 3))
            matrix, target = (
                (matrix / norms[:, None, None]).reshape(target.size, -1),
                (target / norms).ravel(),
            )
            if not (np.isfinite(matrix).all() and np.isfinite(target).all()):
                break
            readout = scales[:, None] * np.linalg.lstsq(matrix, target, self.eps)[0].reshape(readout.shape)
            previous, change = change, values @ readout.T
            if (np.abs(change - previous) <= self.tol * scales).all():
                break
        return readout, steps


def _scales(sizes: np.ndarray, states: np.ndarray) -> np.ndarray:
    largest = np.maximum(sizes, np.abs(states).max(axis=0))
    return np.maximum(largest, SMALL_COMPONENT * largest.max()) if largest.any() else np.ones_like(largest)
