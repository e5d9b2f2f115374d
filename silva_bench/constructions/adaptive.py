"""Radau steps that each sample sizes for itself, and the states that they give at the output times.

The steps are taken in stretches that reverse mode computes again, so it keeps only the start of each.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from silva_bench.backends import Array
from silva_bench.constructions.algebraic import solve_constraint
from silva_bench.constructions.radau import Radau, collocation
from silva_bench.constructions.stages import Dae, Stages, inside
from silva_bench.solvers.continuation import stand_in
from silva_bench.solvers.criteria import epsilon
from silva_bench.solvers.roots import largest
from silva_bench.solvers.status import CONVERGED, MAX_ITER, NON_FINITE, SINGULAR, STALLED

FIRST_STEP = 1e-5
"""As a share of the span. Rejections soon shorten it, and five steps make up for its being too short."""
SHORTEST_STEP = 8
"""In units of eps |t|: the nodes of a shorter step cannot be told apart."""
STRETCH_TO_STOP = 1.05
"""A step this close to the next stop goes all the way, so that no sliver is left."""
SMALLEST_TREND_ERROR = 0.01
"""Smaller errors are mostly chance, and say nothing about a trend."""


class Control(NamedTuple):
    """What step control knows of each sample. It has no derivatives, and its times rise."""

    time: Array
    step_size: Array
    values: Array
    """At the nodes of the last accepted step."""
    last_size: Array
    last_error: Array
    peaks: Array
    restarts: Array
    """Whether z has to be solved for: at the start, and after a jump."""
    status: Array
    """`MAX_ITER` while the sample runs."""
    accepted: Array
    rejected: Array


class _Step(NamedTuple):
    taken: Array
    u: Array
    stop: Array
    """The index of the stop that the step ends on, or -1."""
    report: Array
    """The stage residual and the iterations, in two columns."""


@dataclass(frozen=True)
class March:
    dae: Dae
    radau: Radau
    direction: Array
    times: Array
    """The output times, multiplied by the direction so that they rise."""
    stops: Array
    """The jumps and the end, likewise."""
    max_steps: int

    def _stages(self, y: Array, z: Array, time: Array, step_size: Array) -> Stages:
        return Stages(self.dae, self.radau.tableau, y, z, self.direction * time, self.direction * step_size)

    def _outputs_until(self, time: Array) -> Array:
        return self.dae.be.xp.searchsorted(self.dae.be.stop_gradient(self.times), time, side="right")

    def _restarted(self, at: Control, width: int) -> Control:
        be, rows = self.dae.be, at.restarts & (at.status == MAX_ITER)
        y, z, status = at.values[:, -1, :width], at.values[:, -1, width:], at.status
        if z.shape[1]:
            time = self.direction * (at.time + inside(be, at.time, at.step_size))
            found = solve_constraint(self.radau.solver, self.dae, time, y, z, rows)
            z = be.select(rows, found.x, z)
            failure = be.control.where(found.status == NON_FINITE, NON_FINITE, SINGULAR)
            status = be.control.where(rows & ~found.converged, failure, status).astype("int32")
        level = be.xp.broadcast_to(be.xp.concat([y, z], axis=1)[:, None], at.values.shape)
        return at._replace(values=be.select(rows, level, at.values), status=status, restarts=rows & False)

    def _attempt(self, at: Control, width: int) -> tuple[Control, _Step]:
        be, xp, control, eps = self.dae.be, self.dae.be.xp, self.dae.be.control, epsilon(self.dae.be, at.time)
        at = be.cond(at.restarts.any(), lambda: self._restarted(at, width), lambda: at)
        running, state = at.status == MAX_ITER, at.values[:, -1]
        index = xp.clip(xp.searchsorted(self.stops, at.time, side="right"), max=len(self.stops) - 1)
        stop = self.stops[index]
        arrives = at.time + STRETCH_TO_STOP * at.step_size >= stop
        end = xp.where(arrives, stop, at.time + at.step_size)
        size, peaks = end - at.time, xp.maximum(at.peaks, abs(state))
        following = self.times[xp.clip(self._outputs_until(at.time), max=len(self.times) - 1)]

        stages, stretch = self._stages(state[:, :width], state[:, width:], at.time, size), size / at.last_size
        tried = self.radau.attempt(stages, at.values, stretch, peaks, running, be.to_control(following < end))
        taken, arrives = running & (tried.error <= 1), be.to_control(arrives)
        factor = self.radau.step_factor(be, tried.error, at.last_error, be.to_control(stretch))
        step_size = size * be.constant(factor, size)
        resting = self.radau.resting_step(be, size, self.times[-1] - self.times[0])
        step_size = be.select(taken & tried.rests, xp.minimum(step_size, resting), step_size)
        # A step that a stop has cut short says nothing against the size that was planned.
        step_size = be.select(taken & arrives, xp.maximum(step_size, at.step_size), step_size)
        time = be.select(taken, end, at.time)
        shortest = SHORTEST_STEP * eps * abs(time) + xp.finfo(time.dtype).smallest_normal / eps
        vanished = ~taken & be.to_control(size <= 2 * shortest)
        status = control.where(taken & be.to_control(end >= self.times[-1]), CONVERGED, at.status)
        failure = control.where(tried.solve.status == NON_FINITE, NON_FINITE, STALLED)
        after = Control(
            time=time,
            step_size=xp.maximum(step_size, shortest),
            values=be.select(taken, tried.values, at.values),
            last_size=be.select(taken, size, at.last_size),
            last_error=control.where(
                taken, control.maximum(tried.error, SMALLEST_TREND_ERROR) * ~arrives, at.last_error
            ),
            peaks=peaks,
            restarts=taken & arrives & (status == MAX_ITER),
            status=control.where(running & vanished, failure, status).astype("int32"),
            accepted=at.accepted + taken,
            rejected=at.rejected + (running & ~taken),
        )
        report = [be.constant(v, size) for v in (largest(be, tried.solve.residual), tried.solve.iterations)]
        ended_on = control.where(taken & arrives, be.to_control(index), -1).astype("int32")
        return after, _Step(taken, tried.solve.x, ended_on, xp.stack(report, axis=1))

    def _runs(self, at: Control) -> Array:
        return ((at.status == MAX_ITER) & (at.accepted + at.rejected < self.max_steps)).any()

    def _differentiable(self, y: Array, time: Array, end: Array, step: _Step) -> Array:
        """The stage values Y of the steps that were taken, with their derivatives. Other rows stay at y."""
        be, count = self.dae.be, len(self.radau.tableau.c)
        still = be.xp.stack([y] * count, axis=1)

        def attached() -> Array:
            z = step.u[:, y.shape[1] : step.u.shape[1] // count]
            sound = self._stages(y, z, time, end - time).on_rows(partial(stand_in, be, ~step.taken))
            u = self.radau.solver.attach(sound, stand_in(be, ~step.taken, step.u))
            return be.select(step.taken, sound.unpack(u)[0], still)

        return be.cond(step.taken.any(), attached, lambda: still)

    def _advance(
        self, carry: tuple[Control, Array, Array], _: Array
    ) -> tuple[tuple[Control, Array, Array], tuple]:
        """One attempt. The grid is held fixed under differentiation, but for the start and the stops."""
        be, xp = self.dae.be, self.dae.be.xp
        at, y, time = carry

        def idle() -> tuple[Control, _Step]:
            u = be.zeros((len(y), (at.values.shape[1] - 1) * at.values.shape[2]), y)
            return at, _Step(at.restarts & False, u, 0 * at.accepted - 1, be.zeros((len(y), 2), y))

        after, step = be.detached(
            lambda: be.cond(self._runs(at), lambda: self._attempt(at, y.shape[1]), idle)
        )
        end = be.select(step.stop >= 0, self.stops[be.from_control(step.stop, y)], after.time)
        end = be.select(step.taken, end, time)
        stage_y = be.checkpoint(self._differentiable)(y, time, end, step)
        differential = xp.concat([y[:, None], stage_y], axis=1)
        values = xp.concat([differential, after.values[..., y.shape[1] :]], axis=2)
        return (after, stage_y[:, -1], end), (time, end, values, step.report)

    def _stretch(self, length: int, carry: tuple[Control, Array, Array]) -> tuple[tuple, Array]:
        """Also returns `(len(times), batch, n + m + 2)`: the outputs that it passes, with their reports."""
        be, xp, y = self.dae.be, self.dae.be.xp, carry[1]
        rows, count, first = len(y), len(self.times), self._outputs_until(carry[0].time)
        carry, (starts, ends, values, reports) = be.scan(self._advance, carry, (be.zeros((length,), y),))
        outputs, row = (
            be.from_control(be.control.arange(count)[:, None], y),
            be.from_control(be.control.arange(rows), y),
        )
        passed = self._outputs_until(be.stop_gradient(ends))
        # Shifting each sample's counts past those of the one before makes one sorted list of them all.
        keys = (passed + row * (count + 1)).T.reshape(-1)
        step = xp.clip(
            xp.searchsorted(keys, outputs + row * (count + 1), side="right") - row * length, max=length - 1
        )
        covered = (outputs >= first) & (outputs < passed[-1])
        elapsed = xp.where(covered, self.times[:, None] - starts[step, row], 0)
        shares = elapsed / xp.where(covered, (ends - starts)[step, row], 1)
        states = collocation(self.radau.tableau).evaluate(
            be, xp.where(covered[..., None, None], values[step, row], 0), shares
        )
        return carry, xp.concat([states, xp.where(covered[..., None], reports[step, row], 0)], axis=2)

    def run(self, y: Array, z: Array) -> tuple[Control, Array]:
        """How each sample ended, and the outputs as `_stretch` gives them: zero where none was reached."""
        be, xp, control, rows = self.dae.be, self.dae.be.xp, self.dae.be.control, len(y)
        time = xp.broadcast_to(self.times[0], (rows,))

        def begin() -> Control:
            state, count = xp.concat([y, z], axis=1), control.zeros(rows, dtype="int32")
            size = xp.maximum(
                FIRST_STEP * (self.times[-1] - time), SHORTEST_STEP**2 * epsilon(be, y) * abs(time)
            )
            values = xp.stack([state] * (len(self.radau.tableau.c) + 1), axis=1)
            finite = be.to_control(xp.all(xp.isfinite(state), axis=1))
            status = control.where(finite, MAX_ITER, NON_FINITE).astype("int32")
            no_error = control.zeros_like(be.to_control(size))
            return Control(
                time + 0, size, values, size, no_error, xp.zeros_like(state), finite, status, count, count
            )

        length = math.isqrt(self.max_steps - 1) + 1
        nothing = be.zeros((len(self.times), rows, y.shape[1] + z.shape[1] + 2), y)

        def stretch(carry: tuple, outputs: Array) -> tuple[tuple, Array]:
            def more() -> tuple[tuple, Array]:
                after, passed = self._stretch(length, carry)
                return after, outputs + passed

            return be.cond(self._runs(carry[0]), more, lambda: (carry, outputs))

        start = (be.detached(begin), y, time), nothing
        carry, outputs = be.repeat(
            -(-self.max_steps // length), lambda both: be.checkpoint(stretch)(*both), start
        )
        return carry[0], outputs
