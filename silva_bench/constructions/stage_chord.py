"""What the steps of one rollout share: an approximate inverse of the stage Jacobian, and cheap equations."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from silva_bench.backends import Array, Map
from silva_bench.backends.base import Replay
from silva_bench.constructions.stage_branch import on_constraint, outgrows_step
from silva_bench.constructions.stages import Stages
from silva_bench.solvers.auto.chord import contracts
from silva_bench.solvers.auto.chord_constants import DIAGONAL_FROM, DIAGONAL_RATE, SAMPLED_WIDTH, SAMPLES
from silva_bench.solvers.dense import jacobians
from silva_bench.solvers.refinement import FIRST_RUN

Inverse = Callable[[bool, Array], Array]
"""`inverse(transposed, rows)` applies an approximate inverse of minus the Jacobian to each row."""


class StageChord(NamedTuple):
    inverse: Inverse
    preconditioner: Inverse
    """For GMRES, once chord steps have given up: `inverse` if it contracted at the start, else nothing."""
    residual: Callable[[], Replay]
    """Recorded when first asked for. It takes `Stages.arguments` and the guess."""
    matrix: Array
    """The inverse itself, unless a diagonal one is used."""


def _dense_inverse(first: Stages) -> tuple[Array, Array]:
    be = first.be
    few = SAMPLES if first.y.shape[2] + first.z.shape[2] <= SAMPLED_WIDTH else 1
    samples = first.on_rows(lambda states: states[:few])
    mean = -be.xp.mean(jacobians(be, samples.residual, samples.guess()), axis=0)
    return be.inverse(mean), ~outgrows_step(first, on_constraint(first, mean[None]), np.ones(1, bool))[0]


def _apply_dense(inverse: Array, transposed: bool, rows: Array) -> Array:
    return rows @ (inverse if transposed else inverse.mT)


def _diagonal_inverse(first: Stages) -> tuple[tuple[Array, Array], Array]:
    """From the diagonals of df/dy and dg/dz: an `(s, s, n)` block for each y, and a number for each Z."""
    be, xp, dae = first.be, first.be.xp, first.dae
    y, z, time = first.y[:1], first.z[:1], first.time + first.step_size / 2

    def diagonal(function: Map, point: Array) -> Array:
        return xp.linalg.diagonal(jacobians(be, function, point[0])[0])

    rates = first.step_size * diagonal(lambda y: dae.slopes(time[None], y[None], z)[0], y)
    blocks = be.eye(first.count, first.count, y) - rates[:, None, None] * first.a
    blocks = xp.permute_dims(be.inverse(blocks), (1, 2, 0))
    scales = z[0, 0] if dae.constraint is None else 1 / diagonal(dae.constraint_at(time, y[0]), z)
    return (blocks, xp.tile(scales, (len(first.nodes),))), be.to_control(
        xp.max(rates) < first.tableau.growth_limit
    )


def _apply_diagonal(first: Stages, blocks: Array, scales: Array, transposed: bool, rows: Array) -> Array:
    split = first.differential_size
    stages = rows[:, :split].reshape(len(rows), first.count, -1)
    differential = first.be.mix(blocks.swapaxes(0, 1) if transposed else blocks, stages)
    return first.be.xp.concat([differential.reshape(len(rows), -1), rows[:, split:] * scales], axis=1)


def prepare_chord(first: Stages) -> tuple[StageChord, Array]:
    """Also the number of chord steps to take first: 0 unless the inverse is valid for every row.

    It is valid if the steps contract and no mode outgrows the step: then no root that repels attracts them.
    """
    be, guess = first.be, first.guess()
    width = guess.shape[1]

    def choose() -> tuple[Array, Array, Array, tuple[Array, Array] | None]:
        pullback = be.vjp(first.residual, guess)[1]

        def dense() -> tuple[Array, Array]:
            matrix, regular = _dense_inverse(first)
            return matrix, regular & contracts(be, pullback, guess, partial(_apply_dense, matrix, True))

        if width <= DIAGONAL_FROM:
            return *dense(), None, None
        diagonal, regular = _diagonal_inverse(first)
        fast = regular & contracts(
            be, pullback, guess, partial(_apply_diagonal, first, *diagonal, True), DIAGONAL_RATE
        )
        return *be.cond(fast, lambda: (be.zeros((width, width), guess), np.True_), dense), fast, diagonal

    matrix, valid, is_diagonal, diagonal = be.detached(choose)

    def inverse(transposed: bool, rows: Array) -> Array:
        dense = partial(_apply_dense, matrix, transposed, rows)
        if diagonal is None:
            return dense()
        return be.cond(is_diagonal, partial(_apply_diagonal, first, *diagonal, transposed, rows), dense)

    def equations(y: Array, time: Array, step_size: Array, u: Array) -> Array:
        return Stages(first.dae, first.tableau, y, first.z[:, 0], time, step_size).residual(u)

    chord = StageChord(
        inverse,
        lambda transposed, rows: be.cond(valid, lambda: inverse(transposed, rows), lambda: rows),
        cache(lambda: be.replay(equations, *first.arguments, guess)),
        matrix,
    )
    return chord, be.control.where(valid, FIRST_RUN, 0).astype("int32")
