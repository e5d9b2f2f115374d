"""Steps that each sample sizes for itself, with their derivatives, and the states at the output times.

The steps are taken in stretches that reverse mode computes again, so it keeps only the start of each. A
stretch is made of blocks, each of which is first taken and then given its derivatives.
"""

import math
from dataclasses import dataclass
from functools import partial

from silva_bench.backends import Array
from silva_bench.constructions.step_control import Progress, StepControl
from silva_bench.constructions.step_derivatives import block_length, differentiable_steps

_Carry = tuple[Progress, Array]
"""Also y, with its derivatives."""


@dataclass(frozen=True)
class March:
    """`times` and `stops` are those of `steps`, with their derivatives."""

    steps: StepControl
    times: Array
    stops: Array

    def _block(self, length: int, carry: _Carry) -> tuple[_Carry, tuple[Array, ...]]:
        """The start, end, values and report of each attempt. Only the start and the stops move the grid."""
        dae, radau, (at, y) = self.steps.dae, self.steps.radau, carry
        be, xp = dae.be, dae.be.xp
        after, record = be.detached(lambda: self.steps.block(at, length))
        time, stop = record.numbers[:, 0], be.from_control(record.numbers[:, 1].astype("int32"), y)
        edges = xp.where(stop >= 0, self.stops[stop], be.constant(time, y))
        taken, values = (time[1:] > time[:-1]).T, record.values[1:]
        stages = xp.permute_dims(values[:, :, 1:], (1, 0, 2, 3))
        clock = be.constant(self.steps.direction, y) * edges.T
        stage_y = differentiable_steps(dae, radau.polynomial, radau.solver, y, clock, stages, taken)
        stage_y = xp.permute_dims(stage_y, (1, 0, 2, 3))
        start_y = xp.concat([y[None], stage_y[:-1, :, -1]])
        values = xp.concat(
            [xp.concat([start_y[:, :, None], stage_y], axis=2), values[..., radau.width :]], axis=3
        )
        report = be.constant(record.numbers[1:, 2:], y).mT
        return (after, stage_y[-1, :, -1]), (edges[:-1], edges[1:], values, report)

    def _blocks(self, count: int, length: int, carry: _Carry) -> tuple[_Carry, list[Array]]:
        be = self.steps.dae.be

        def advance(carry: _Carry, _: tuple[Array]) -> tuple[_Carry, tuple[Array, ...]]:
            at, y = carry

            def idle() -> tuple[_Carry, tuple[Array, ...]]:
                time = be.xp.broadcast_to(be.constant(at.time, y), (length, len(y)))
                values, report = (be.zeros((length, *shape), y) for shape in (at.values.shape, (len(y), 2)))
                return carry, (time, time, values, report)

            return be.cond(self.steps.runs(at), partial(self._block, length, carry), idle)

        carry, parts = be.scan(advance, carry, (be.zeros((count,), carry[1]),))
        return carry, [part.reshape(count * length, *part.shape[2:]) for part in parts]

    def _stretch(self, count: int, length: int, carry: _Carry) -> tuple[_Carry, Array]:
        """Also returns `(len(times), batch, n + m + 2)`: the outputs that it passes, with their reports."""
        be, xp, y = self.steps.dae.be, self.steps.dae.be.xp, carry[1]
        carry, (starts, ends, values, reports) = self._blocks(count, length, carry)
        times, row = self.times[:, None], be.from_control(be.control.arange(len(y)), y)
        # Shifting each sample's counts of outputs past those of the one before makes one sorted list of all.
        passed, outputs = (
            xp.searchsorted(*map(be.stop_gradient, (self.times, ends)), side="right"),
            len(times),
        )
        wanted = be.from_control(be.control.arange(outputs)[:, None], y) + row * (outputs + 1)
        step = xp.searchsorted((passed + row * (outputs + 1)).T.reshape(-1), wanted, side="right")
        step = xp.clip(step - row * len(ends), max=len(ends) - 1)
        covered = (times > starts[0]) & (times <= ends[-1])
        shares = xp.where(covered, times - starts[step, row], 0) / xp.where(
            covered, (ends - starts)[step, row], 1
        )
        states = self.steps.radau.polynomial.evaluate(
            be, xp.where(covered[..., None, None], values[step, row], 0), shares
        )
        return carry, xp.concat([states, xp.where(covered[..., None], reports[step, row], 0)], axis=2)

    def run(self, y: Array, z: Array) -> tuple[Progress, Array]:
        """How each sample ended, and the outputs as `_stretch` gives them: zero where none was reached."""
        steps, be = self.steps, self.steps.dae.be
        state = be.xp.concat([y, z], axis=1)
        length = min(block_length(steps.radau.solver, state), math.isqrt(steps.max_steps))
        count = math.isqrt(steps.max_steps // length)
        stretch = be.checkpoint(partial(self._stretch, count, length))

        def advance(both: tuple[_Carry, Array]) -> tuple[_Carry, Array]:
            def more() -> tuple[_Carry, Array]:
                after, passed = stretch(both[0])
                return after, both[1] + passed

            return be.cond(steps.runs(both[0][0]), more, lambda: both)

        start = be.detached(lambda: steps.begin(be.stop_gradient(state)))
        nothing = be.zeros((len(self.times), len(y), state.shape[1] + 2), y)
        (end, _), outputs = be.repeat(
            -(-steps.max_steps // (count * length)), be.checkpoint(advance), ((start, y), nothing)
        )
        return end, outputs
