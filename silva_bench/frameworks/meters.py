"""Meters for time and for host memory."""

import math
import statistics
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

Call = Callable[[], Any]
"""Returns only when its work is done."""
Prepare = Callable[[], Call]
"""Gives a call that is good for one use, on inputs that no earlier call has touched. It is never timed."""

# A sample repeats a short call for this long, so that the clock and cold caches do not show in it.
SAMPLE_SECONDS = 0.01
MAX_ROUNDS = 50


@dataclass(frozen=True)
class Timing:
    """Seconds per call, one entry for each sample."""

    samples: tuple[float, ...]

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def fastest(self) -> float:
        return min(self.samples)

    @property
    def spread(self) -> float | None:
        """The interquartile range; one sample has none."""
        if len(self.samples) < 2:
            return None
        lower, _, upper = statistics.quantiles(self.samples, n=4, method="inclusive")
        return upper - lower


def time_once(call: Call) -> tuple[float, Any]:
    """The seconds that one call takes, and its result."""
    start = perf_counter()
    result = call()
    return perf_counter() - start, result


def time_interleaved(rivals: Sequence[Prepare], seconds: float, min_rounds: int = 3) -> list[Timing]:
    """Time warmed calls in turn for about `seconds` in all, so that each sees the same machine."""
    samples: list[list[float]] = [[] for _ in rivals]
    deadline = perf_counter() + seconds
    for rounds in range(1, MAX_ROUNDS + 1):
        for prepare, taken in zip(rivals, samples, strict=True):
            taken.append(_sample(prepare))
        if rounds >= min_rounds and perf_counter() >= deadline:
            break
    return [Timing(tuple(taken)) for taken in samples]


def time_steady(prepare: Prepare, seconds: float, min_rounds: int = 3) -> Timing:
    return time_interleaved([prepare], seconds, min_rounds)[0]


def _sample(prepare: Prepare) -> float:
    deadline, times = perf_counter() + SAMPLE_SECONDS, [time_once(prepare())[0]]
    while perf_counter() < deadline:
        times.append(time_once(prepare())[0])
    return statistics.fmean(times)


def yardstick() -> Call:
    """A fixed job to time beside a measurement: it tells a slower machine from slower code."""
    return lambda: sum(math.sqrt(number) for number in range(10_000))


def host_peak_bytes(call: Call) -> int:
    """The most heap memory that one warmed call holds at once, on any thread, beyond what was there before.

    memray hooks the allocator, so it sees tensors and XLA buffers, which tracemalloc does not.
    """
    import memray

    with tempfile.TemporaryDirectory() as folder:
        capture = Path(folder, "capture.bin")
        with memray.Tracker(capture, file_format=memray.FileFormat.AGGREGATED_ALLOCATIONS):
            call()
        with memray.FileReader(capture) as reader:
            peak = reader.metadata.peak_memory
    return peak
