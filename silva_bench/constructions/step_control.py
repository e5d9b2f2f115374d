"""Which step each sample tries next, and what becomes of it. Nothing here has derivatives, and times rise."""

from dataclasses import dataclass
from typing import NamedTuple

from silva_bench.backends import Array
from silva_bench.constructions.algebraic import solve_constraint
from silva_bench.constructions.radau import Radau
from silva_bench.constructions.stages import Dae, inside
from silva_bench.solvers.criteria import epsilon
from silva_bench.solvers.roots import largest
from silva_bench.solvers.status import CONVERGED, MAX_ITER, NON_FINITE, SINGULAR, STALLED

FIRST_STEP = 1e-5
"""As a share of the span. Rejections soon shorten it, and five steps make up for its being too short."""
SHORTEST_STEP = 8
"""In units of eps |t|: the nodes of a shorter step cannot be told apart."""
SHORTEST_PROBED = 16
"""Times the shortest step. Where the Jacobian jumps the tangent has a kink, which must not stop the state."""
STRETCH_TO_STOP = 1.05
"""A step this close to the next stop goes all the way, so that no sliver is left."""
OUTPUT_GAP = 1
"""In steps. A step ends on an output that is this far from the next, since it is of a higher order there."""
SMALLEST_TREND_ERROR = 0.01
"""Smaller errors are mostly chance, and say nothing about a trend."""


class Progress(NamedTuple):
    """Of each sample. From `time` on, control values."""

    values: Array
    """y and z at the start and the stages of the last accepted step."""
    tangent: Array
    """The same of the probe tangent."""
    peaks: Array
    """The largest that each entry of the tangent has been."""
    time: Array
    stop: Array
    """The index of the stop that the sample is on, or -1."""
    step_size: Array
    last_size: Array
    last_error: Array
    restarts: Array
    """Whether it has just passed a jump."""
    status: Array
    """`MAX_ITER` while the sample runs."""
    accepted: Array
    rejected: Array


class Entry(NamedTuple):
    """Where an attempt left each sample. From `time` on, control values."""

    values: Array
    time: Array
    stop: Array
    residual: Array
    iterations: Array


@dataclass(frozen=True)
class StepControl:
    """All but the first two are control values."""

    dae: Dae
    radau: Radau
    direction: Array
    times: Array
    """The output times, multiplied by the direction so that they rise."""
    stops: Array
    """The start, the jumps and the end, likewise."""
    max_steps: int

    def begin(self, state: Array) -> Progress:
        be, xp, control, probe = self.dae.be, self.dae.be.xp, self.dae.be.control, self.radau.probe
        time, count = control.full(len(state), self.times[0]), control.zeros(len(state), dtype="int32")
        size = control.maximum(
            FIRST_STEP * (self.times[-1] - time), SHORTEST_STEP**2 * epsilon(be, state) * abs(time)
        )
        tangent = probe.start if probe else state[:, :0]
        level = (xp.stack([start] * (self.radau.polynomial.count + 1), axis=1) for start in (state, tangent))
        finite = be.to_control(xp.all(xp.isfinite(state), axis=1))
        status = control.where(finite, MAX_ITER, NON_FINITE).astype("int32")
        values, tangents = level
        return Progress(
            values, tangents, abs(tangent), time, count, size, size, 0 * size, finite, status, count, count
        )

    def runs(self, at: Progress) -> Array:
        return ((at.status == MAX_ITER) & (at.accepted + at.rejected < self.max_steps)).any()

    def restarted(self, at: Progress) -> Progress:
        """z is solved for again, and the last step no longer predicts the next."""
        be, rows, width = self.dae.be, at.restarts, self.radau.width
        y, z, status = at.values[:, -1, :width], at.values[:, -1, width:], at.status
        if z.shape[1]:
            time, size = (be.constant(self.direction * value, y) for value in (at.time, at.step_size))
            found = solve_constraint(self.radau.solver, self.dae, time + inside(be, time, size), y, z, rows)
            z = be.select(rows, found.x, z)
            failure = be.control.where(found.status == NON_FINITE, NON_FINITE, SINGULAR)
            status = be.control.where(rows & ~found.converged, failure, status).astype("int32")
        level = be.xp.broadcast_to(be.xp.concat([y, z], axis=1)[:, None], at.values.shape)
        return at._replace(values=be.select(rows, level, at.values), status=status, restarts=rows & False)

    def _next(self, times: Array, time: Array) -> Array:
        """The index of the first of `times` after each `time`, or else the last."""
        return self.dae.be.control.searchsorted(times[:-1], time, side="right").astype("int32")

    def attempt(self, at: Progress) -> tuple[Progress, Entry]:
        be, xp, control, eps = (
            self.dae.be,
            self.dae.be.xp,
            self.dae.be.control,
            epsilon(self.dae.be, at.values),
        )
        if len(self.stops) > 2:
            at = be.cond(at.restarts.any(), lambda: self.restarted(at), lambda: at)
        running, stop = at.status == MAX_ITER, self._next(self.stops, at.time)
        following = self._next(self.times, at.time)
        output, later = self.times[following], self.times[control.minimum(following + 1, len(self.times) - 1)]
        apart = later - output >= OUTPUT_GAP * at.step_size
        target = control.where(apart, control.minimum(output, self.stops[stop]), self.stops[stop])
        lands = at.time + STRETCH_TO_STOP * at.step_size >= target
        end = control.where(lands, target, at.time + at.step_size)
        arrives = end == self.stops[stop]
        size = end - at.time
        shortest = SHORTEST_STEP * eps * abs(at.time) + control.finfo(size.dtype).smallest_normal / eps
        interpolates = output < end
        stretch, probed = size / at.last_size, size > SHORTEST_PROBED * shortest
        clock = self.direction * at.time, self.direction * size
        tried, tangent = self.radau.attempt(
            *clock, stretch, at.values, at.tangent, at.peaks, running, probed, interpolates
        )

        taken, residual = running & (tried.error <= 1), largest(be, tried.residual.reshape(len(size), -1))
        arrived, step_size = (
            taken & arrives,
            size * self.radau.step_factor(tried.error, at.last_error, stretch),
        )
        # A step that a stop has cut short says nothing against the size that was planned.
        step_size = control.maximum(step_size, control.where(taken & lands, at.step_size, shortest))
        finished, vanished = taken & (end >= self.times[-1]), running & ~taken & (size <= 2 * shortest)
        failure = control.where(control.isfinite(residual), STALLED, NON_FINITE)
        tangent = be.select(taken, tangent, at.tangent)
        last_error = control.maximum(tried.error, SMALLEST_TREND_ERROR) * ~lands
        after = Progress(
            values=be.select(taken, tried.values, at.values),
            tangent=tangent,
            peaks=xp.maximum(at.peaks, abs(tangent[:, -1])),
            time=control.where(taken, end, at.time),
            stop=control.where(taken, control.where(arrives, stop, -1), at.stop),
            step_size=step_size,
            last_size=control.where(taken, size, at.last_size),
            last_error=control.where(taken, last_error, at.last_error),
            restarts=arrived & ~finished,
            status=control.where(finished, CONVERGED, control.where(vanished, failure, at.status)).astype(
                "int32"
            ),
            accepted=at.accepted + taken,
            rejected=at.rejected + (running & ~taken),
        )
        return after, Entry(after.values, after.time, after.stop, residual, tried.iterations)

    def block(self, at: Progress, length: int) -> tuple[Progress, Entry]:
        """Up to `length` attempts. Their entries follow one for the start, and the last fills those left."""
        be, control = self.dae.be, self.dae.be.control

        def advance(state: tuple[Array, Progress, Entry]) -> tuple[Array, Progress, Entry]:
            slot, (after, entry) = state[0] + 1, self.attempt(state[1])
            return (
                slot,
                after,
                Entry(*(be.store(kept, slot, new) for kept, new in zip(state[2], entry, strict=True))),
            )

        repeated, first = (
            control.zeros(length + 1, dtype="int32"),
            Entry(at.values, at.time, at.stop, at.time, at.stop),
        )
        start = control.asarray(0, dtype="int32"), at, Entry(*(part[None][repeated] for part in first))
        used, at, record = be.while_loop(
            lambda state: (state[0] < length) & self.runs(state[1]), advance, start
        )
        slots = control.minimum(control.arange(length + 1), used)
        return at, Entry(*(part[slots] for part in record))
