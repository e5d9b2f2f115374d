"""Whether the rows of a state are separate problems, and sums over whatever one problem is."""

from typing import NamedTuple

import numpy as np

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.criteria import STALLED_FLOOR, epsilon, irregular


class Rows(NamedTuple):
    """Each method takes control values for every row, and gives coupled rows their common value."""

    be: Backend
    coupled: Array = False

    def sum(self, values: Array) -> Array:
        if self.coupled is False:
            return values
        return self.be.control.where(self.coupled, values.sum(axis=0), values)

    def max(self, values: Array) -> Array:
        return values if self.coupled is False else self.be.control.where(self.coupled, values.max(), values)

    def norm(self, norms: Array) -> Array:
        if self.coupled is False:
            return norms
        unit = self.be.control.where(norms.max() > 0, norms.max(), 1)
        return self.be.control.where(self.coupled, unit * ((norms / unit) ** 2).sum() ** 0.5, norms)


def detect_coupling(be: Backend, f: Map, x: Array, image: Array, elsewhere: Array) -> Rows:
    """Move half of the rows of `x` to `elsewhere`, and see whether `image = f(x)` changes in the others.

    A miss costs speed or ends in a failure, never in a wrong answer: every row is judged at every check.
    """
    moved = be.control.asarray(np.concatenate([[True, False], irregular(len(x))[2:] > 0]))
    change = abs(f(be.select(moved, elsewhere, x)) - image) - STALLED_FLOOR * epsilon(be, x) * abs(image)
    coupled = (~moved & (be.to_control(be.xp.max(change, axis=1)) > 0)).any()
    return Rows(be, False if coupled is np.False_ else coupled)
