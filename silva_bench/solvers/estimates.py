"""What a residual does not say: the size of each entry's terms, their rounding, and the conditioning."""

from typing import NamedTuple

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.criteria import epsilon, irregular, probe_vector
from silva_bench.solvers.driver import State
from silva_bench.solvers.rows import Rows

PROBE_PAIRS = 3
"""One probe vector cancels in some entry of a wide state, so a check takes two, and the next two others."""
CANCELLATION = 16
"""Random probes can understate terms that cancel, so what they find beyond the entry counts this often."""
OUTLIER = 16
"""That allowance ends at this many typical entries: beside an outlier it would cost the others digits."""
OUTLIER_SHARE = 1 / 8
"""Past that, this share of the terms counts, which puts the entry's floor at twice their rounding."""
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


def _each(be: Backend, function: Map, arguments: Array) -> Array:
    """`function` along the first axis, in a loop, so that it is compiled once."""
    return be.scan(lambda _, argument: (None, (function(*argument),)), None, (arguments,))[1][0]


def entry_terms(be: Backend, f: Map, x: Array, image: Array, turn: Array, rounding_unit: float) -> Array:
    """About |J| |x| + |x|, from two finite differences, and at most the row's largest entry."""
    xp, step, size = be.xp, rounding_unit**0.5, abs(x)
    factors = 1 + step * irregular(2 * PROBE_PAIRS * x.shape[1]).reshape(PROBE_PAIRS, 2, -1)
    changes = _each(
        be, lambda factor: abs(f(x * factor) - image), be.constant(factors, x)[turn % PROBE_PAIRS]
    )
    response = xp.maximum(changes[0], changes[1]) / step
    beyond = xp.where(response > 2 * size, response - 2 * size, 0)
    typical = xp.mean(xp.sqrt(size), axis=1, keepdims=True) ** 2
    cancelling = xp.maximum(xp.minimum(CANCELLATION * beyond, OUTLIER * typical), OUTLIER_SHARE * beyond)
    return xp.minimum(size + cancelling, xp.max(size, axis=1, keepdims=True))


def rounding_noise(be: Backend, f: Map, x: Array, residual: Array) -> Array:
    """The largest second difference of each entry along a short line beside `x` (Moré and Wild, 2011).

    It sees constant terms that cancel. The line starts beyond the residual's reach, so that a jump in `f`
    which the iteration cycles over is not taken for noise.
    """
    xp = be.xp
    reach = 2 * xp.max(abs(residual), axis=1, keepdims=True) * probe_vector(be, x)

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
    be, xp, eps = rows.be, rows.be.xp, epsilon(rows.be, x)
    # The earlier residual picks the entries if the present one is exactly zero.
    weight = (abs(residual) + eps * abs(earlier.residual)) / scale
    largest = be.constant(rows.max(be.to_control(xp.max(weight, axis=1)))[:, None], x)
    weight = (weight / largest) ** 2 / scale
    moved, change, size, left, whole = (
        rows.sum(be.to_control(xp.sum(weight * abs(part), axis=1)))
        for part in (x - earlier.x, residual - earlier.residual, x, residual, scale)
    )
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
    changes = _each(be, lambda step: abs(residual(end.x + step) - end.residual), steps)
    moved = abs(back) - share**2 * abs(end.x)
    entry = xp.any((moved > 0) & xp.all(largest_condition * changes < abs(steps), axis=0), axis=1)
    longest, largest, change = (xp.max(part, axis=1) for part in (abs(back), abs(end.x), changes[0]))
    return be.to_control(entry | ((longest > share**2 * largest) & (largest_condition * change < longest)))
