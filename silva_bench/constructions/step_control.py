"""Which step each sample tries next, and what becomes of it. Nothing here has derivatives, and times rise."""

from dataclasses import dataclass
from typing import NamedTuple

from silva_bench.backends import Array, Backend
from silva_bench.constructions.algebraic import solve_constraint
from silva_bench.constructions.radau import Plan, Radau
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
ON_A_JUMP = -MAX_ITER
"""The status of a running sample that has to start again."""
SMALLEST_TREND_ERROR = 0.01
"""Smaller errors are mostly chance, and say nothing about a trend."""


class Progress(NamedTuple):
    """Of each sample. Control values are stacked, since a compiled loop pays for each array it carries."""

    values: Array
    """y and z at the start and the stages of the last accepted step."""
    tangent: Array
    """The same of the probe tangent."""
    peaks: Array
    """The largest that each entry of the tangent has been."""
    clock: Array
    """The time, the size of the next step, and the size and error of the last."""
    counts: Array
    """The status, the index of the stop that the sample is on or -1, and the accepted and rejected steps."""

    @property
    def time(self) -> Array:
        return self.clock[0]

    @property
    def status(self) -> Array:
        """`MAX_ITER` while the sample runs."""
        return self.counts[0]


class Entry(NamedTuple):
    """Where an attempt left each sample."""

    values: Array
    numbers: Array
    """Control values: the time, the index of its stop, and the attempt's residual and iterations."""


def _entry(be: Backend, at: Progress, residual: Array, iterations: Array) -> Entry:
    numbers = at.time, at.counts[1], residual, iterations
    return Entry(at.values, be.control.stack([number.astype(at.time.dtype) for number in numbers]))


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
        time, zero = control.full(len(state), self.times[0]), control.zeros(len(state), dtype="int32")
        resolved = SHORTEST_STEP**2 * epsilon(be, state) * abs(time)
        size = control.maximum(FIRST_STEP * (self.times[-1] - time), resolved)
        tangent, points = probe.start if probe else state[:, :0], self.radau.polynomial.count + 1
        status = control.where(be.to_control(xp.all(xp.isfinite(state), axis=1)), ON_A_JUMP, NON_FINITE)
        start = Progress(
            values=xp.stack([state] * points, axis=1),
            tangent=xp.stack([tangent] * points, axis=1),
            peaks=abs(tangent),
            clock=control.stack([time, size, size, 0 * size]),
            counts=control.stack([status, zero, zero, zero]).astype("int32"),
        )
        return self._restarted(start)

    def runs(self, at: Progress) -> Array:
        status, _, accepted, rejected = at.counts
        return self.dae.be.any_row((abs(status) == MAX_ITER) & (accepted + rejected < self.max_steps))

    def _restarted(self, at: Progress) -> Progress:
        """z is solved for again, and the last step no longer predicts the next."""
        be, control, rows, width = self.dae.be, self.dae.be.control, at.status == ON_A_JUMP, self.radau.width
        y, z, status = at.values[:, -1, :width], at.values[:, -1, width:], MAX_ITER
        if z.shape[1]:
            time, size = be.constant(self.direction * at.clock[:2], y)
            found = solve_constraint(self.radau.solver, self.dae, time + inside(be, time, size), y, z, rows)
            z = be.select(rows, found.x, z)
            failure = control.where(found.status == NON_FINITE, NON_FINITE, SINGULAR)
            status = control.where(found.converged, status, failure)
        level = be.xp.broadcast_to(be.xp.concat([y, z], axis=1)[:, None], at.values.shape)
        counts = control.stack([control.where(rows, status, at.status), *at.counts[1:]]).astype("int32")
        return at._replace(values=be.select(rows, level, at.values), counts=counts)

    def _target(self, time: Array, step_size: Array) -> tuple[Array, Array, Array]:
        """The index of the next stop, the next output, and the time that a step should not pass.

        The end of a step is of a higher order than its inside, so it lands on outputs that are a step apart.
        """
        control, last = self.dae.be.control, len(self.times) - 1
        stop = (self.stops[:-1] <= time[:, None]).sum(axis=1)
        following = control.searchsorted(self.times[:-1], time, side="right")
        output = self.times[following]
        apart = self.times[control.minimum(following + 1, last)] - output >= step_size
        return stop, output, control.where(apart, control.minimum(output, self.stops[stop]), self.stops[stop])

    def _attempt(self, at: Progress) -> tuple[Progress, Entry]:
        be, xp, control = self.dae.be, self.dae.be.xp, self.dae.be.control
        if len(self.stops) > 2:
            at = be.cond(be.any_row(at.status == ON_A_JUMP), lambda: self._restarted(at), lambda: at)
        (time, planned, last_size, last_error), (status, on_stop, accepted, rejected) = at.clock, at.counts
        stop, output, target = self._target(time, planned)
        running, lands, eps = (
            status == MAX_ITER,
            time + STRETCH_TO_STOP * planned >= target,
            epsilon(be, at.values),
        )
        end = control.where(lands, target, time + planned)
        size, arrives = end - time, end == self.stops[stop]
        shortest = SHORTEST_STEP * eps * abs(time) + control.finfo(size.dtype).smallest_normal / eps
        plan = Plan(
            time=self.direction * time,
            size=self.direction * size,
            stretch=size / last_size,
            rows=running,
            probed=size > SHORTEST_PROBED * shortest,
            interpolates=running & (output < end),
        )
        tried = self.radau.attempt(plan, at.values, at.tangent, at.peaks)

        taken, residual = running & (tried.error <= 1), largest(be, tried.residual.reshape(len(size), -1))
        next_size = size * self.radau.step_factor(tried.error, last_error, plan.stretch)
        # A step that was cut short says nothing against the size that was planned.
        next_size = control.maximum(next_size, control.where(taken & lands, planned, shortest))
        if_taken = end, next_size, size, control.maximum(tried.error, SMALLEST_TREND_ERROR) * ~lands
        clock = control.where(
            taken, control.stack(if_taken), control.stack([time, next_size, last_size, last_error])
        )
        onward = control.where(end >= self.times[-1], CONVERGED, control.where(arrives, ON_A_JUMP, MAX_ITER))
        failure = control.where(control.isfinite(residual), STALLED, NON_FINITE)
        status = control.where(running & (size <= 2 * shortest), failure, status)
        counts = control.where(
            taken,
            control.stack([onward, control.where(arrives, stop, -1), accepted + 1, rejected]),
            control.stack([status, on_stop, accepted, rejected + running]),
        ).astype("int32")
        values, tangent = (
            be.select(taken, tried.values, at.values),
            be.select(taken, tried.tangent, at.tangent),
        )
        after = Progress(values, tangent, xp.maximum(at.peaks, abs(tangent[:, -1])), clock, counts)
        return after, _entry(be, after, residual, tried.iterations)

    def stretch(self, length: int, at: Progress) -> tuple[Progress, Entry]:
        """Up to `length` attempts. Their entries follow one for the start, and the last fills those left."""
        be, control = self.dae.be, self.dae.be.control

        def advance(state: tuple[Array, Progress, Entry]) -> tuple[Array, Progress, Entry]:
            slot, (after, entry) = state[0] + 1, self._attempt(state[1])
            return (
                slot,
                after,
                Entry(*(be.store(kept, slot, new) for kept, new in zip(state[2], entry, strict=True))),
            )

        repeated = control.zeros(length + 1, dtype="int32")
        record = Entry(*(part[None][repeated] for part in _entry(be, at, at.time, at.time)))
        used, at, record = be.while_loop(
            lambda state: (state[0] < length) & self.runs(state[1]), advance, (repeated[0], at, record)
        )
        slots = control.minimum(control.arange(length + 1), used)
        return at, Entry(*(part[slots] for part in record))
