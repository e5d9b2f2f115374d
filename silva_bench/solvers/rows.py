"""Whether the rows of a state are separate problems, and sums over whatever one problem is."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.criteria import STALLED_FLOOR, epsilon, irregular


class Rows(NamedTuple):
    be: Backend
    coupled: Array = False

    def reduce(
        self, sums: Sequence[Array] = (), maxima: Sequence[Array] = (), squares: Sequence[Array] = ()
    ) -> tuple[Array, ...]:
        """`Backend.along_rows`, in which coupled rows all get the value for the whole state."""
        each = self.be.along_rows(sums, maxima, squares)
        summed = len(squares) + len(sums)
        return self.shared(each[:summed], each[summed:])

    def shared(self, sums: Sequence[Array] = (), maxima: Sequence[Array] = ()) -> tuple[Array, ...]:
        """The same for control values."""
        if self.coupled is False:
            return *sums, *maxima
        pairs = zip(self.be.across_rows(sums, maxima), (*sums, *maxima), strict=True)
        return tuple(self.be.control.where(self.coupled, *pair) for pair in pairs)


def detect_coupling(be: Backend, f: Map, x: Array, image: Array, elsewhere: Array) -> Rows:
    """Move half of the rows of `x` to `elsewhere`, and see whether `image = f(x)` changes in the others.

    A miss costs speed or ends in a failure, never in a wrong answer: every row is judged at every check.
    """
    moved = be.control.asarray(np.concatenate([[True, False], irregular(len(x))[2:] > 0]))
    change = abs(f(be.select(moved, elsewhere, x)) - image) - STALLED_FLOOR * epsilon(be, x) * abs(image)
    coupled = be.any_row(~moved & (be.along_rows(maxima=[change])[0] > 0))
    return Rows(be, False if coupled is np.False_ else coupled)
