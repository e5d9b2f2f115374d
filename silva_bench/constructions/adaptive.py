"""Steps that each sample sizes for itself, with their derivatives, and the states at the output times.

The steps are taken in stretches of about the root of their budget. Reverse mode keeps only the start of each,
and takes it again.
"""

import math
from dataclasses import dataclass
from functools import partial

from silva_bench.backends import Array
from silva_bench.constructions.step_control import Entry, Progress, StepControl
from silva_bench.constructions.step_derivatives import block_length, differentiable_steps

CHECKPOINT_COST = 4
"""In entries of a stretch's record. The start of a stretch holds the tangent too, and a longer stretch spares
more solves their second run."""


@dataclass(frozen=True)
class March:
    """`times` and `stops` are those of `steps`, with their derivatives."""

    steps: StepControl
    times: Array
    stops: Array

    def _stages(self, blocks: int, y: Array, edges: Array, record: Entry) -> Array:
        """y at the stages of a stretch, `(attempts, batch, s, n)`, with its derivatives."""
        dae, radau, time = self.steps.dae, self.steps.radau, record.numbers[:, 0]
        be, xp = dae.be, dae.be.xp

        def block(y: Array, parts: tuple[Array, ...]) -> tuple[Array, tuple[Array]]:
            stage_y = be.cond(
                be.any_row(parts[-1].reshape(-1)),
                partial(differentiable_steps, dae, radau.polynomial, radau.solver, y, *parts),
                lambda: xp.broadcast_to(y[:, None], (*parts[2].shape[:3], radau.width)),
            )
            return stage_y[-1, :, -1], (stage_y,)

        clock = be.constant(self.steps.direction, y) * edges
        parts = clock[:-1], clock[1:], record.values[1:, :, 1:], time[1:] > time[:-1]
        split = tuple(part.reshape(blocks, -1, *part.shape[1:]) for part in parts)
        # A checkpoint for each block keeps JAX from saving all that the equations capture with every one.
        (stage_y,) = be.scan(lambda *arguments: be.checkpoint(block)(*arguments), y, split)[1]
        return stage_y.reshape(-1, *stage_y.shape[2:])

    def _covering_steps(self, ends: Array, row: Array) -> Array:
        """For each output and sample, the first attempt that reaches it, or else the last."""
        be, xp, count = self.steps.dae.be, self.steps.dae.be.xp, len(self.times)
        passed = xp.searchsorted(be.stop_gradient(self.times), be.stop_gradient(ends), side="right")
        # Shifting each sample's counts of outputs past those of the one before makes one sorted list of all.
        wanted = be.from_control(be.control.arange(count)[:, None], ends) + row * (count + 1)
        step = xp.searchsorted((passed + row * (count + 1)).T.reshape(-1), wanted, side="right")
        return xp.clip(step - row * len(ends), max=len(ends) - 1)

    def _outputs(self, blocks: int, y: Array, record: Entry) -> tuple[Array, Array]:
        """y after a stretch, and `(len(times), batch, n + m + 2)`: the outputs in it, with their reports."""
        be, xp, radau = self.steps.dae.be, self.steps.dae.be.xp, self.steps.radau
        # Under differentiation only the start and the stops move the grid.
        stop = be.from_control(record.numbers[:, 1].astype("int32"), y)
        edges = xp.where(stop >= 0, self.stops[stop], be.constant(record.numbers[:, 0], y))
        stage_y = self._stages(blocks, y, edges, record)
        all_y = xp.concat([xp.concat([y[None], stage_y[:-1, :, -1]])[:, :, None], stage_y], axis=2)
        values = xp.concat([all_y, record.values[1:, :, :, radau.width :]], axis=3)

        times, row = self.times[:, None], be.from_control(be.control.arange(len(y)), y)
        step, covered = self._covering_steps(edges[1:], row), (times > edges[0]) & (times <= edges[-1])
        start, end = edges[step, row], edges[step + 1, row]
        shares = xp.where(covered, times - start, 0) / xp.where(covered, end - start, 1)
        states = radau.polynomial.evaluate(
            be, xp.where(covered[..., None, None], values[step, row], 0), shares
        )
        reports = be.constant(record.numbers[1:, 2:], y).mT[step, row]
        return stage_y[-1, :, -1], xp.concat([states, xp.where(covered[..., None], reports, 0)], axis=2)

    def run(self, y: Array, z: Array) -> tuple[Progress, Array]:
        """How each sample ended, and the outputs as `_outputs` gives them: zero where none was reached."""
        steps, be = self.steps, self.steps.dae.be
        state, root = (
            be.stop_gradient(be.xp.concat([y, z], axis=1)),
            math.isqrt(CHECKPOINT_COST * steps.max_steps),
        )
        blocks = math.ceil(root / block_length(steps.radau.solver, state))
        length = blocks * math.ceil(root / blocks)
        take, give = partial(steps.stretch, length), partial(self._outputs, blocks)
        start = be.detached(lambda: steps.begin(state))
        nothing = be.zeros((len(self.times), len(y), state.shape[1] + 2), y)
        return be.accumulate(steps.runs, take, give, start, y, nothing, math.ceil(steps.max_steps / length))
