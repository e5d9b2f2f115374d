"""How peak memory grows from one call to a larger one."""

from silva_bench.checks.context import CheckContext
from silva_bench.frameworks.meters import Call
from silva_bench.records import Record, Verdict

# Memory does not depend on accuracy, and a loose solve is quick.
LOOSE = 1e-3


def memory_growth(
    context: CheckContext, quantity: str, small: Call, large: Call, factor: float, power: float
) -> Record:
    """Memory should grow as `factor**power`. The bound lies halfway, in the exponent, to the next power."""
    # Compiling takes memory of its own; an eager framework only sets itself up, once.
    for call in (small, large) if context.case.backend == "jax" else (small,):
        call()
    peaks = context.arrays.peak_bytes(small), context.arrays.peak_bytes(large)
    if peaks[0] is None or peaks[1] is None:
        return context.record(
            Verdict.UNSUPPORTED, quantity, message="the memory meter cannot see these arrays"
        )
    return context.at_most(
        f"memory at {quantity}",
        peaks[1] / peaks[0],
        factor ** (power + 0.5),
        f"peak memory grows from {peaks[0]:,} to {peaks[1]:,} bytes",
        details={"peaks": peaks},
    )
