"""Consecutive steps of a rollout as one system of equations, and an inverse of its Jacobian.

Each step's unknowns are its u and its new y. They are held as `(batch, steps, unknowns)`.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from silva_bench.backends import Array
from silva_bench.constructions.stages import Dae, Stages
from silva_bench.constructions.tableaux import Tableau


def each_step(values: Array) -> Array:
    """One row for each step of each sample."""
    return values.reshape(values.shape[0] * values.shape[1], *values.shape[2:])


@dataclass(frozen=True)
class Window:
    dae: Dae
    tableau: Tableau
    y: Array
    z: Array
    times: Array
    step_sizes: Array
    """Both are `(steps, 1)`."""

    def __len__(self) -> int:
        return len(self.times)

    def head(self, steps: int) -> "Window":
        return replace(self, times=self.times[:steps], step_sizes=self.step_sizes[:steps])

    def guess(self) -> Array:
        xp, first = (
            self.dae.be.xp,
            Stages(self.dae, self.tableau, self.y, self.z, self.times[0], self.step_sizes[0]),
        )
        return xp.tile(xp.concat([first.guess(), self.y], axis=1)[:, None], (1, len(self), 1))

    def ends(self, unknowns: Array) -> tuple[Array, Array]:
        """y and z after each step."""
        split = unknowns.shape[2] - self.y.shape[1]
        return unknowns[..., split:], unknowns[..., split - self.z.shape[1] : split]

    def starts(self, unknowns: Array) -> list[Array]:
        pairs = zip((self.y, self.z), self.ends(unknowns[:, :-1]), strict=True)
        return [self.dae.be.xp.concat([first[:, None], later], axis=1) for first, later in pairs]

    def stages(self, unknowns: Array) -> Stages:
        """All steps as one batch, each from where the one before it ends."""
        clock = (
            self.dae.be.xp.tile(values[:, 0], (len(self.y),)) for values in (self.times, self.step_sizes)
        )
        return Stages(self.dae, self.tableau, *map(each_step, self.starts(unknowns)), *clock)

    def residual(self, unknowns: Array) -> Array:
        return step_residual(self.stages(unknowns), each_step(unknowns)).reshape(unknowns.shape)


def step_residual(stages: Stages, unknowns: Array) -> Array:
    """The stage equations, and those of the new y."""
    width = stages.y.shape[2]
    u, end = unknowns[:, :-width], unknowns[:, -width:]
    missed = stages.endpoint(*stages.unpack(u))[:, 0] - end
    return stages.be.xp.concat([stages.residual(u), missed], axis=1)


def _apply(matrices: Array, vectors: Array) -> Array:
    return vectors @ matrices.mT if matrices.ndim == 2 else (matrices @ vectors[..., None])[..., 0]


def _steps(matrices: Array, chosen: slice) -> Array:
    return matrices if matrices.ndim == 2 else matrices[:, chosen]


class WindowInverse:
    """Block substitution from an inverse of minus each step's stage Jacobian.

    That is one matrix for all, or `(batch, steps)` of them. The recurrence of y from step to step is summed
    by recursive doubling (Kogge and Stone 1973), so the number of array operations grows with log(steps).
    """

    def __init__(self, window: Window, inverses: Array) -> None:
        self.be, self.window, self.inverses = window.dae.be, window, inverses
        tableau, n, width = window.tableau, window.y.shape[1], inverses.shape[-1]
        count = len(tableau.b)
        weights: Array = np.eye(count)[-1] if tableau.ends_on_last_stage else tableau.endpoint_weights
        endpoint = np.pad(np.kron(weights, np.eye(n)), [(0, 0), (0, width - count * n)])
        self.endpoint = self.be.constant(endpoint, inverses)
        self.response = sum(inverses[..., j * n : (j + 1) * n] for j in range(count))
        """Of u to the y that its step starts from."""
        self.propagator = self.endpoint @ self.response + (1 - weights.sum()) * self.be.eye(n, n, inverses)

    def head(self, steps: int) -> "WindowInverse":
        if steps == len(self.window):
            return self
        return WindowInverse(self.window.head(steps), _steps(self.inverses, slice(steps)))

    @cached_property
    def _spans(self) -> list[tuple[int, Array]]:
        """For 1, 2, 4, ... steps: the derivative of y after each step in y that many steps earlier."""
        spans = [(1, _steps(self.propagator, slice(1, None)))]
        while 2 * spans[-1][0] < len(self.window):
            span, product = spans[-1]
            spans.append((2 * span, _steps(product, slice(span, None)) @ _steps(product, slice(-span))))
        return spans

    def within_steps(self, residual: Array) -> Array:
        """The corrections of each step, were its start exact."""
        width = self.inverses.shape[-1]
        u = _apply(self.inverses, residual[..., :width])
        return self.be.xp.concat([u, residual[..., width:] + _apply(self.endpoint, u)], axis=2)

    def __call__(self, residual: Array) -> Array:
        correction, width = self.within_steps(residual), self.inverses.shape[-1]
        y = correction[..., width:]
        for span, product in self._spans:
            y[:, span:] += _apply(product, y[:, :-span])
        correction[:, 1:, :width] += _apply(_steps(self.response, slice(1, None)), y[:, :-1])
        return correction

    def transposed(self, residual: Array) -> Array:
        width = self.inverses.shape[-1]
        u, y = residual[..., :width], 1 * residual[..., width:]
        y[:, :-1] += _apply(_steps(self.response, slice(1, None)).mT, u[:, 1:])
        for span, product in self._spans:
            y[:, :-span] += _apply(product.mT, y[:, span:])
        return self.be.xp.concat([_apply(self.inverses.mT, u + y @ self.endpoint), y], axis=2)
