"""Reading the entries that `bench` makes."""

import math
from collections.abc import Iterable
from statistics import median

from silva_bench.measuring.tables import MISSING
from silva_bench.reporting.charts import Reading
from silva_bench.reporting.results import Entry, Results

WIDTH_STUDIES = ("width", "crossover")
TIME = "time per call (ms)"
MEMORY = "peak memory (MB)"
GRADIENT_ERROR = "relative error of the gradient"


def is_timed(entry: Entry) -> bool:
    """Whatever was capped, refused or crashed has no time."""
    return 0 < (entry.seconds or 0) < math.inf and bool(entry.width)


def timed(results: Results, *studies: str) -> list[Entry]:
    return [entry for entry in results.of(*studies) if is_timed(entry)]


def is_exact(entry: Entry) -> bool:
    """An approximate policy passes without computing the same gradient, so it is no rival."""
    return entry.details.get("policy", "implicit") == "implicit"


def sized(results: Results, entry: Entry, *sizes: str) -> str:
    """The workload, with the `sizes` that the study at hand holds fixed."""
    known = {"width": entry.width} | entry.settings
    fixed = [f"{name} {known[name]}" for name in sizes if name in known]
    return ", ".join([results.workload(entry), *fixed])


def typical(entries: Iterable[Entry], reading: Reading) -> float | None:
    """The median over seeds and repeated runs."""
    values = [value for value in map(reading, entries) if value is not None]
    return median(values) if values else None


def time_ms(entry: Entry) -> float | None:
    return entry.seconds and 1e3 * entry.seconds


def memory_mb(entry: Entry) -> float | None:
    return entry.peak_bytes and entry.peak_bytes / 1e6


def error_text(error: float | None) -> str:
    """Two digits, written out from 0.01 on."""
    if error is None:
        return MISSING
    return f"{error:#.2g}" if 0.01 <= error < 10 else f"{error:.1e}"
