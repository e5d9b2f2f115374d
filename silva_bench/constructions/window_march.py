"""Which steps of a rollout are solved together in windows, and which one at a time."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from silva_bench.backends import Array
from silva_bench.constructions.marching import Carry, Scan
from silva_bench.constructions.stage_solver import STAGE_REMEDY, StageSolver
from silva_bench.constructions.stages import Stages
from silva_bench.constructions.window import Window, each_step
from silva_bench.constructions.window_solver import attach_window, solve_window
from silva_bench.solvers.auto.chord_constants import (
    DIAGONAL_FROM,
    LONGEST_WINDOW,
    NEWTON_FIRST_ENTRIES,
    SHORTEST_WINDOW,
    WINDOW_ENTRIES,
    WINDOW_MATRIX_ENTRIES,
)
from silva_bench.solvers.criteria import epsilon
from silva_bench.solvers.roots import largest
from silva_bench.solvers.status import CONVERGED, Outcome, publish


def tries_windows(solver: StageSolver, first: Stages, steps: int) -> bool:
    """A compiled loop has no overhead to save."""
    tableau = first.tableau
    linear_end = tableau.ends_on_last_stage or tableau.endpoint_weights is not None
    return first.be.is_eager and solver.is_plain and linear_end and steps >= SHORTEST_WINDOW


def prefers_newton(solver: StageSolver, rows: int, width: int) -> bool:
    return solver.is_dense(width) and rows * width**2 <= NEWTON_FIRST_ENTRIES


@dataclass(frozen=True)
class WindowMarch:
    solver: StageSolver
    first: Stages
    shared: Array
    """The chord's dense inverse, if there is one."""
    one_by_one: Scan

    def _longest(self, by_chord: bool) -> int:
        rows, width = self.first.guess().shape
        if by_chord:
            return min(LONGEST_WINDOW, WINDOW_ENTRIES // (rows * width)) * (width <= DIAGONAL_FROM)
        return min(LONGEST_WINDOW, WINDOW_MATRIX_ENTRIES // (rows * width**2)) * self.solver.is_dense(width)

    def scan(self, carry: Carry, inputs: tuple[Array, ...]) -> tuple[Carry, Any]:
        """Windows grow while they are solved whole, and shrink if not. Newton follows where chords fail."""
        be, count, wanted = self.first.be, len(inputs[0]), int(inputs[2].sum())
        by_chord = self.shared is not None and bool(carry.chord_steps)
        size, pause, done, pieces = self._longest(by_chord), 1, 0, []
        while done < count:
            left, taken = wanted - done, None
            if min(size, left) >= SHORTEST_WINDOW and (carry.failure == CONVERGED).all():
                # Of even lengths, so that no short rest is left.
                steps = -(-left // -(-left // size))
                taken = self._take(carry, inputs[0][done:][:steps], inputs[1][done:][:steps], by_chord)
                solved = len(taken[1][0]) if taken else 0
                size = min(2 * size, self._longest(by_chord)) if solved == steps else max(solved, steps // 3)
            elif by_chord and self._longest(True) >= SHORTEST_WINDOW <= self._longest(False):
                by_chord, size = False, self._longest(False)
            else:
                taken = self.one_by_one(carry, tuple(array[done : done + pause] for array in inputs))
                size, pause = min(2 * SHORTEST_WINDOW, self._longest(by_chord)), 2 * pause
            if taken:
                carry, done = taken[0], done + len(taken[1][0])
                pieces.append(taken[1])
        return carry, tuple(be.xp.concat(column) for column in zip(*pieces, strict=True))

    def _take(
        self, carry: Carry, times: Array, step_sizes: Array, by_chord: bool
    ) -> tuple[Carry, Any] | None:
        solver, be, xp = self.solver, self.first.be, self.first.be.xp
        window = Window(self.first.dae, self.first.tableau, carry.y, carry.z, times, step_sizes)
        fixed, peaks = replace(window, y=be.stop_gradient(carry.y)), [carry.y_peak, carry.z_peak]
        solved = be.detached(lambda: solve_window(solver, fixed, peaks, self.shared if by_chord else None))
        if solved is None:
            return None
        window = window.head(solved.unknowns.shape[1])
        recorded: list[Array] = []
        unknowns = attach_window(solver, window, solved, recorded.append)

        x, residual = each_step(solved.unknowns), each_step(solved.residual)[:, : -carry.y.shape[1]]
        count = np.zeros(len(x), "int32")
        outcome = Outcome(count + CONVERGED, largest(be, residual), count + solved.iterations)
        supervisor = solver.supervisor("stage", STAGE_REMEDY)
        if recorded:
            quiet = replace(supervisor, on_failure="ignore", monitor=None)
            if quiet.confirm(be, x, recorded[0].reshape(x.shape), outcome, epsilon(be, x)).status.any():
                return None
        outcome = Outcome(*(field.reshape(len(unknowns), -1).T for field in outcome))
        for report in zip(*outcome, strict=True) if solver.monitor else ():
            supervisor.review(be, x, Outcome(*report))

        y, z = (states.swapaxes(0, 1) for states in window.ends(unknowns))
        missed = abs(window.ends(solved.residual)[1]).swapaxes(0, 1)
        violation = xp.max(missed, axis=2) if z.shape[2] else be.zeros(y.shape[:2], y)
        y_peak, z_peak = window.ends(solved.typical[:, -1:])
        after = carry._replace(y=y[-1], z=be.stop_gradient(z[-1]), y_peak=y_peak[:, 0], z_peak=z_peak[:, 0])
        no_stages = (be.zeros((*states.shape[:2], 0, states.shape[2]), y) for states in (y, z))
        return after, (y, z, *no_stages, violation, *publish(be, outcome, y, outcome.status.shape))
