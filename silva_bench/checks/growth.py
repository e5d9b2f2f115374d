"""How peak memory grows from one call to a larger one."""

from functools import cache

import numpy as np

from silva_bench.checks.trial import Trial
from silva_bench.frameworks import arrays_for
from silva_bench.measuring.meters import Call, host_peak_bytes
from silva_bench.records import Record, Verdict

# Memory does not depend on accuracy, and a loose solve is quick.
LOOSE = 1e-3


@cache
def _sees_tensors() -> bool:
    """On AArch64 torch takes tensors from a pool of its own, and every peak would look constant."""
    tensor = arrays_for("torch").native(np.ones(2**16))
    return host_peak_bytes(tensor.clone) >= tensor.nbytes


def memory_growth(trial: Trial, quantity: str, small: Call, large: Call, factor: float, power: int) -> Record:
    """Memory should grow as `factor**power`. The bound lies halfway, in the exponent, to the next power."""
    if trial.case.device != "cpu":
        return trial.record(Verdict.UNSUPPORTED, quantity, message="memory is measured by memray, on the CPU")
    if trial.case.backend == "torch" and not _sees_tensors():
        return trial.record(Verdict.UNSUPPORTED, quantity, message="memray cannot see this torch's tensors")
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
