"""Integration to a tolerance: its arguments, the algebraic states at the output times, and its result."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from silva_bench.backends import Array, Backend
from silva_bench.constructions.adaptive import March
from silva_bench.constructions.algebraic import algebraic_state, loses_index, solve_constraint
from silva_bench.constructions.collocation import collocation
from silva_bench.constructions.radau import Radau
from silva_bench.constructions.stage_solver import StageSolver
from silva_bench.constructions.stages import Dae, inside
from silva_bench.constructions.state_forms import flattened, without_mass
from silva_bench.constructions.step_control import StepControl
from silva_bench.constructions.tableaux import Tableau, named_tableau
from silva_bench.constructions.times import as_grid, rounded
from silva_bench.constructions.validation import require_count, require_number, require_that
from silva_bench.errors import InputError
from silva_bench.solvers.continuation import stand_in
from silva_bench.solvers.criteria import epsilon
from silva_bench.solvers.roots import TIGHTEST, largest
from silva_bench.solvers.status import CONVERGED, MAX_ITER, NON_FINITE, SINGULAR, STALLED, Outcome, Supervisor

MAX_STEPS = 10_000
ATOL_SHARE = 1e-3
"""By default the tolerance is absolute below this share of the start, or of 1 if that is smaller."""
CLOCK_STEPS = 100
"""The times must resolve at least this many steps across the span."""

_CAUSES = {
    MAX_ITER: "max_steps ran out. Raise it, or loosen rtol and atol",
    STALLED: "the step size vanished. The solution blows up or meets an impasse there, an input "
    "switches at a time that is not in jumps, or the tolerance is too tight for the dtype",
    NON_FINITE: "the state or the equations are NaN or infinite there",
    SINGULAR: "the constraint does not determine z. Give a better z0, or lower the index to 1",
}


class DAESolution(NamedTuple):
    """States are `(len(times), batch, ...)`, the reports `(len(times) - 1, batch)`, and the rest `(batch,)`.

    `residual` and `iterations` are those of the step that passed each output.
    """

    differential: Any
    algebraic: Any
    constraint: Array
    converged: Array
    status: Array
    residual: Array
    iterations: Array
    accepted_steps: Array
    rejected_steps: Array
    time_reached: Array


class _Watch(Supervisor):
    """Its outcomes hold the time reached and the steps tried."""

    def _describe(self, status: Array, time: Array, steps: Array) -> str:
        failed = np.flatnonzero(status != CONVERGED)
        row = failed[0]
        return (
            f"the integration failed in {len(failed)} of {len(status)} rows. Row {row} reached "
            f"t = {time[row]:.9g} in {steps[row]} steps: {_CAUSES[int(status[row])]}."
        )


@dataclass(frozen=True)
class Integration:
    """The settings of one call of `integrate`, which documents them."""

    tableau: Tableau
    solver: StageSolver
    rtol: float | None
    atol: float | None
    max_steps: int

    def __post_init__(self) -> None:
        require_count("max_steps", self.max_steps)
        if self.rtol is not None:
            require_number("rtol", self.rtol, positive=True, most=1)
        if self.atol is not None:
            require_number("atol", self.atol, positive=True)

    def _radau(self, dae: Dae, y: Array, z: Array) -> Radau:
        be, chosen = dae.be, self.tableau.name.startswith("radau-iia")
        eps = epsilon(be, y)
        rtol = self.rtol or (1e-6 if eps < 1e-10 else 1e-4)
        if rtol < TIGHTEST * eps:
            raise InputError(f"rtol must be at least {TIGHTEST * eps:.1g} in {y.dtype}, not {rtol:g}")
        size = be.xp.max(abs(be.stop_gradient(y)), axis=1, keepdims=True)
        unit = be.xp.where((size > 0) & (size < 1), size, 1)
        atol = ATOL_SHARE * rtol * unit if self.atol is None else be.xp.full_like(unit, self.atol)
        tableau = self.tableau if chosen else named_tableau("radau-iia-3")
        return Radau(dae, collocation(tableau), self.solver, y, z, rtol, atol, unit)

    def _march(self, dae: Dae, y: Array, z: Array, times: Any, jumps: Any) -> tuple[March, Array]:
        """Also the time from which the march counts: equations with no clock count from their start."""
        be, xp = dae.be, dae.be.xp
        grid = as_grid(be, "times", times)
        origin = 0 * grid[:1] if dae.time_dependent else grid[:1]
        span = be.constant(grid[-1:] - grid[:1], y)
        clock = rounded(be, grid - origin, span / CLOCK_STEPS, y)
        direction = xp.sign(be.stop_gradient(span))[0]
        rising = direction * clock
        ordered = xp.all(rising[1:] >= rising[:-1]) & (rising[-1] > rising[0]) & xp.all(xp.isfinite(rising))
        rising = require_that(
            be, rising, ordered, "times must be finite, in order, and end apart from their start"
        )
        first, last, switches = rising[:1], rising[-1:], rising[:0]
        if jumps is not None:
            switches = as_grid(be, "jumps", jumps, least=0)
            if be.is_array(switches) != be.is_array(origin):
                switches, origin = be.constant(switches, y), be.constant(origin, y)
            switches = direction * be.constant(switches - origin, y)
            switches = xp.sort(xp.where((switches > first) & (switches < last), switches, last))
        stops = xp.concat([first, switches, last])
        fixed = (
            be.to_control(direction),
            be.to_control(be.stop_gradient(rising)),
            be.to_control(be.stop_gradient(stops)),
        )
        steps = StepControl(dae, self._radau(dae, y, z), *fixed, self.max_steps)
        return March(steps, rising, stops), be.constant(origin, y)

    def _algebraic_outputs(
        self, march: March, y: Array, guess: Array, reached: Array
    ) -> tuple[Array, Array, Array]:
        """z on the constraint at every output, its violation, and whether the constraint determines it."""
        dae, solver, (count, rows, width) = march.steps.dae, self.solver, guess.shape
        be, xp = dae.be, dae.be.xp
        # An output on a jump belongs to the piece before it, and the start to the piece after it.
        span = march.times[-1:] - march.times[:1]
        gaps = xp.concat([span / CLOCK_STEPS, (march.times[:1] - march.times[1:]) / CLOCK_STEPS])
        clock = be.constant(march.steps.direction, y) * (march.times + inside(be, march.times, gaps))
        time = xp.broadcast_to(clock[:, None], (count, rows)).reshape(-1)
        dae = dae.on_rows(lambda values: xp.concat([values] * count))
        y, guess, reached = (
            y.reshape(count * rows, -1),
            guess.reshape(-1, width),
            be.to_control(reached).reshape(-1),
        )

        def solve() -> tuple[Array, Array, Array]:
            found = solve_constraint(solver, dae, time, y, guess, reached)
            singular = loses_index(dae, time, y, found.x, abs(y), solver.is_dense(width))
            return found.x, largest(be, found.residual), ~(found.converged & ~singular)

        z, violation, lost = be.detached(solve)
        sound = partial(stand_in, be, lost)
        constraint = dae.on_rows(sound).constraint_at(sound(time), sound(y))
        z = be.select(lost, z, solver.attach_root(be, lambda z: -constraint(z), sound(z)))
        reports = (be.from_control(values, y).reshape(count, rows) for values in (violation, ~lost))
        return z.reshape(count, rows, width), *reports

    def _solution(self, march: March, origin: Array, y: Array, z: Array) -> DAESolution:
        be, xp, width = march.steps.dae.be, march.steps.dae.be.xp, y.shape[1]
        end, outputs = march.run(y, z)
        at_start = (march.times <= march.times[0])[:, None, None]
        ys, zs = xp.where(at_start, y, outputs[..., :width]), xp.where(at_start, z, outputs[..., width:-2])
        time = be.constant(end.time, y)
        reached = march.times[:, None] <= time
        status = xp.where(reached, CONVERGED, be.from_control(abs(end.status), y))
        violation = xp.zeros_like(ys[..., 0])
        if z.shape[1]:
            zs, violation, determined = self._algebraic_outputs(march, ys, be.stop_gradient(zs), reached)
            status = xp.where(reached & ~determined, SINGULAR, status)
            time = xp.minimum(
                time, xp.min(xp.where(reached & ~determined, march.times[:, None], np.inf), axis=0)
            )
        time = be.stop_gradient(origin + be.constant(march.steps.direction, y) * time)
        outcome = Outcome(
            be.to_control(xp.max(status, axis=0)), be.to_control(time), end.counts[2:].sum(axis=0)
        )
        one = _Watch("integration", "", self.solver.on_failure).review(be, be.constant(1.0, y), outcome)
        ys, zs = (one * xp.where(reached[..., None], states, np.nan) for states in (ys, zs))
        status, reports = xp.astype(status[1:], xp.int32), be.stop_gradient(outputs[1:, :, -2:])
        accepted, rejected = be.from_control(end.counts[2:], y)
        iterations = xp.astype(reports[..., 1], xp.int32)
        return DAESolution(
            ys,
            zs,
            violation[1:],
            status == CONVERGED,
            status,
            reports[..., 0],
            iterations,
            accepted,
            rejected,
            time,
        )

    def __call__(
        self, dae: Dae, y0: Any, z0: Any, times: Any, mass: Any, jumps: Any, args: Any
    ) -> DAESolution:
        be = dae.be
        dae, y, z, nested = flattened(dae, y0, z0, args)
        z, restore = algebraic_state(dae, y, z), nested
        if mass is not None:
            given = mass if be.is_array(mass) and mass.dtype == be.xp.float32 else y
            dae, y, z, turned_back = without_mass(dae, y, z, mass, epsilon(be, given))

            def restore(y: Array, z: Array) -> tuple[Any, Any]:
                return nested(*turned_back(y, z))

        if len(y):
            solution = self._solution(*self._march(dae, y, z, times, jumps), y, z)
        else:
            solution = _no_samples(be, y, z, len(as_grid(be, "times", times)))
        differential, algebraic = restore(solution.differential, solution.algebraic)
        return solution._replace(differential=differential, algebraic=algebraic)


def _no_samples(be: Backend, y: Array, z: Array, outputs: int) -> DAESolution:
    nothing = be.zeros((outputs - 1, 0), y)
    count = be.xp.astype(nothing, be.xp.int32)
    ys, zs = (state.reshape(outputs, 0, state.shape[1]) for state in (y, z))
    return DAESolution(
        ys, zs, nothing, count == CONVERGED, count, nothing, count, count[0], count[0], nothing[0]
    )
