"""The polynomial through the start of a Radau IIA step and its stages, and the constants that follow from it.

With X for y and z at the stages, and x at the start, a step of size h solves

    r(X) = H F(X) - M A^-1 (X - x) = 0,

where F is (f, g), H is h on y and 1 on z, and M is 1 on y and 0 on z.
"""

import functools
import operator
from typing import Any

import numpy as np

from silva_bench.backends import Array, Backend
from silva_bench.constructions.stages import Dae
from silva_bench.constructions.tableaux import Tableau


class Collocation:
    """Times are in the share of the step that has passed."""

    def __init__(self, tableau: Tableau) -> None:
        self.nodes, self.count = np.array(tableau.c), len(tableau.c)
        self.a = np.array(tableau.a)
        self.slopes = np.linalg.inv(self.a)
        """From the stages' increments to the polynomial's slopes there."""
        knots = np.r_[0.0, self.nodes]
        self._others = np.array([np.delete(knots, j + 1) for j in range(self.count)])
        self._denominators = (self.nodes[:, None] - self._others).prod(axis=1)
        widest = np.diff(knots).argmax()
        self.checked = np.array([0.0, knots[widest : widest + 2].mean()])
        """Where the defect is measured: at the start, and in the widest gap between nodes."""
        self.shares = np.r_[self.nodes, self.checked]
        self.checked_values = self.weights(np, self.checked)
        self.checked_slopes = self.weights(np, self.checked + 1e-30j).imag / 1e-30

        eigenvalues, vectors = np.linalg.eig(self.slopes.astype(complex))
        # One of each conjugate pair stands for both. The real one, if there is one, comes first.
        kept, inverse = np.argsort(eigenvalues.imag)[self.count // 2 :], np.linalg.inv(vectors)
        self.modes = [(np.asarray(eigenvalues[k]), inverse[k, None], 2 * vectors[:, k, None]) for k in kept]
        """Each eigenvalue of `slopes`, with the maps from the stages to its mode and back."""
        if self.count % 2:
            value, to, back = self.modes[0]
            self.modes[0] = np.asarray(value.real), (to * back[-1] / 2).real, (back / back[-1]).real
        self.eigenvector = (vectors[:, kept[0]] / vectors[-1, kept[0]]).real
        """On stages in these proportions, the stage matrix acts as that of a single implicit stage does."""

    def weights(self, xp: Any, shares: Array) -> Array:
        """Of the stages' increments in the polynomial's increment at `shares`, along a new last axis."""
        others, denominators = (xp.asarray(c, dtype=shares.dtype) for c in (self._others, self._denominators))
        return _lagrange(shares, others, denominators)

    def evaluate(self, be: Backend, values: Array, shares: Array) -> Array:
        """`values` is `(..., s + 1, n)`, and `shares` has its leading axes."""
        weights = _lagrange(shares, *(be.constant(c, values) for c in (self._others, self._denominators)))
        increments = values[..., 1:, :] - values[..., :1, :]
        return values[..., 0, :] + be.xp.sum(weights[..., None] * increments, axis=-2)


def _lagrange(shares: Array, others: Array, denominators: Array) -> Array:
    gaps = (shares[..., None] - others[:, k] for k in range(len(others)))
    return functools.reduce(operator.mul, gaps) / denominators


collocation = functools.cache(Collocation)


def field(dae: Dae, width: int, times: Array, states: Array) -> Array:
    """F at `(batch, points, n + m)` states, whose first `width` entries are y."""
    slopes, violations = dae.slopes_and_violations(times, states[..., :width], states[..., width:])
    return slopes if dae.constraint is None else dae.be.xp.concat([slopes, violations], axis=2)
