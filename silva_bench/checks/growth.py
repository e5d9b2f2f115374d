"""How peak memory grows from one call to a larger one."""

import importlib.util
from collections.abc import Callable

from silva_bench.checks.trial import Trial
from silva_bench.measuring.meters import host_peak_bytes
from silva_bench.records import Record, Verdict

Call = Callable[[], object]


def memory_growth(trial: Trial, quantity: str, small: Call, large: Call, factor: float, power: int) -> Record:
    """Memory should grow as `factor**power`. The bound lies halfway, in the exponent, to the next power."""
    if trial.case.device != "cpu" or not importlib.util.find_spec("memray"):
        return trial.record(Verdict.UNSUPPORTED, quantity, message="memory is measured by memray, on the CPU")
    # Compiling takes memory of its own; an eager framework only sets itself up, once.
    for call in (small, large) if trial.case.backend == "jax" else (small,):
        call()
    peaks = [host_peak_bytes(small), host_peak_bytes(large)]
    return trial.at_most(
        f"memory at {quantity}",
        peaks[1] / peaks[0],
        factor ** (power + 0.5),
        f"peak memory grows from {peaks[0]:,} to {peaks[1]:,} bytes",
        details={"peaks": peaks},
    )
