"""What a residual does not say: its own rounding, the conditioning, and whether the map is flat."""

from typing import NamedTuple

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.criteria import epsilon, probe_vector
from silva_bench.solvers.driver import State, column
from silva_bench.solvers.rows import Rows

RESOLVED = 4
"""A change of the residual means something once it is this many times its rounding."""
FADING = 0.95
"""One step may miss the slowest mode, so this share of the last estimate of the condition still counts."""
LARGEST_REMEMBERED = 1000
"""No more than this is carried on: a larger one came from a bottleneck that the iteration has left."""
NOISE_SAMPLES = 32
"""Second differences that measure rounding. Most are zero, so the line must cross a few of its steps."""
NOISE_SPACING = 1 / 16
"""Their spacing, in residuals: a kink bends the line by about its spacing, and must not pass for noise."""


def for_each(be: Backend, function: Map, arguments: Array) -> Array:
    """`function` along the first axis, in a loop, so that it is compiled once."""
    return be.scan(lambda _, argument: (None, (function(*argument),)), None, (arguments,))[1][0]


def rounding_noise(be: Backend, f: Map, x: Array, residual: Array) -> Array:
    """The largest second difference of each entry along a short line beside `x` (Moré and Wild, 2011).

    It sees constant terms that cancel. The line starts beyond the residual's reach, so that a jump in `f`
    which the iteration cycles over is not taken for noise.
    """
    xp = be.xp
    reach = column(be, 2 * be.along_rows(maxima=[abs(residual)])[0], x) * probe_vector(be, x)

    def sample(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        taken, older, old, largest = carry
        new = f(x + (1 + NOISE_SPACING / 2 * taken) * reach)
        bend = xp.where(taken >= 2, abs(new - 2 * old + older), 0)
        return taken + 1, old, new, xp.maximum(largest, bend)

    zero = xp.zeros_like(x)
    return be.repeat(NOISE_SAMPLES + 2, sample, (be.zeros((), x), zero, zero, zero))[3]


class Secant(NamedTuple):
    condition: Array
    """The distance moved for each unit by which the residual changed."""
    unchanged: Array
    """Whether the residual changed by no more than its rounding."""
    level: Array
    """The residual as a share of the scale."""


def secant(rows: Rows, earlier: State, x: Array, residual: Array, scale: Array) -> Secant:
    """Compare two points in the entries whose residual is now largest beside their `scale`."""
    be, eps = rows.be, epsilon(rows.be, x)
    # The earlier residual picks the entries if the present one is exactly zero.
    weight = (abs(residual) + eps * abs(earlier.residual)) / scale
    weight = (weight / column(be, rows.reduce(maxima=[weight])[0], x)) ** 2 / scale
    parts = abs(x - earlier.x), abs(residual - earlier.residual), abs(x), abs(residual), scale
    moved, change, size, left, whole = rows.reduce(sums=[weight * part for part in parts])
    rounding = eps * size
    condition, unchanged = moved / (change + rounding), ~(change > RESOLVED * rounding)
    # A change that is lost in rounding only bounds the condition from below.
    remembered = FADING * be.control.minimum(earlier.condition, LARGEST_REMEMBERED)
    condition = be.control.fmax(condition, be.control.where(unchanged, earlier.condition, remembered))
    return Secant(condition, unchanged, left / whole)


def is_flat(
    be: Backend, residual: Map, start: Array, end: State, share: float, largest_condition: float
) -> Array:
    """Whether the residual ignores going a `share` of the way back, as a whole or in an entry that moved."""
    xp, back = be.xp, share * (start - end.x)
    # The second, irregular step tells a flat entry from one whose neighbours' changes happen to cancel.
    steps = xp.stack([back, back * abs(probe_vector(be, back))])
    changes = for_each(be, lambda step: abs(residual(end.x + step) - end.residual), steps)
    moved = abs(back) - share**2 * abs(end.x)
    flat = xp.where(largest_condition * changes < abs(steps), moved, 0)
    entry, longest, largest, change = be.along_rows(
        maxima=[xp.minimum(flat[0], flat[1]), abs(back), abs(end.x), changes[0]]
    )
    return (entry > 0) | ((longest > share**2 * largest) & (largest_condition * change < longest))
