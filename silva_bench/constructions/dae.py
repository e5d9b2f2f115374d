"""The implicit Runge-Kutta step for index-1 DAEs y' = f(y, z), 0 = g(y, z), and its rollout."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from silva_bench.backends import Array, Backend, Map
from silva_bench.constructions.algebraic import INDEX_REMEDY, algebraic_state, loses_index
from silva_bench.constructions.marching import Carry, Scan, march
from silva_bench.constructions.stage_chord import StageChord, prepare_chord
from silva_bench.constructions.stage_guess import better_guess
from silva_bench.constructions.stage_solver import STAGE_REMEDY, StageSolver
from silva_bench.constructions.stages import Dae, Field, Stages, inside
from silva_bench.constructions.tableaux import Tableau
from silva_bench.constructions.times import as_grid, as_number, rounded
from silva_bench.constructions.window_march import WindowMarch, prefers_newton, tries_windows
from silva_bench.solvers.continuation import Found, stand_in
from silva_bench.solvers.criteria import epsilon
from silva_bench.solvers.status import CONVERGED, MAX_ITER, SINGULAR, Outcome, Supervisor, publish


class DAEStepResult(NamedTuple):
    """From `constraint` on, one value per sample. Both residuals are largest absolute entries."""

    differential: Array
    algebraic: Array
    stage_differential: Array
    stage_algebraic: Array
    constraint: Array
    converged: Array
    status: Array
    residual: Array
    iterations: Array


class DAERollout(NamedTuple):
    """States are `(len(times), batch, n)`; the reports are `(len(times) - 1, batch)`."""

    differential: Array
    algebraic: Array
    constraint: Array
    converged: Array
    status: Array
    residual: Array
    iterations: Array


@dataclass(frozen=True)
class Integrator:
    tableau: Tableau
    solver: StageSolver

    def _differentiable(
        self,
        stages: Stages,
        u: Array,
        lost: Array,
        chord: StageChord | None,
        chord_steps: Array,
        inspect: Map,
    ) -> tuple[Array, Array, Array]:
        """The stage values, every z and the new y."""
        be = stages.be

        def states(stages: Stages, u: Array) -> tuple[Array, Array, Array]:
            stage_y, all_z = stages.unpack(u)
            return stage_y, all_z, stages.endpoint(stage_y, all_z)[:, 0]

        if self.solver.on_failure == "raise":
            return states(stages, self.solver.attach(stages, u, chord, chord_steps, inspect))

        sound = stages.on_rows(partial(stand_in, be, lost))
        attached = states(
            sound, self.solver.attach(sound, stand_in(be, lost, u), chord, chord_steps, inspect)
        )
        pairs = zip(be.detached(lambda: states(stages, u)), attached, strict=True)
        stage_y, all_z, y = (be.select(lost, *pair) for pair in pairs)
        return stage_y, all_z, y

    def _march(
        self, dae: Dae, y: Array, z: Array, times: Array, step_sizes: Array, keep_stages: bool
    ) -> DAEStepResult:
        """Every field has a leading axis of steps."""
        be, xp, solver, rows = dae.be, dae.be.xp, self.solver, len(y)
        kept, width = len(self.tableau.b) * keep_stages, z.shape[1]
        if not rows:
            return _no_samples(be, y, z, len(times), kept)
        times, step_sizes = times[:, None], step_sizes[:, None]
        z = be.stop_gradient(z)
        if width:
            z = be.detached(
                lambda: better_guess(solver, dae, times[0] + inside(be, times[0], step_sizes[0]), y, z)
            )
        first = Stages(dae, self.tableau, y, z, times[0], step_sizes[0])
        unknowns = first.guess().shape[1]
        in_windows = tries_windows(solver, first, len(times))
        by_chord = solver.tries_chord(unknowns, rows * len(times))
        by_chord &= not (in_windows and prefers_newton(solver, rows, unknowns))
        chord, chord_steps = prepare_chord(first) if by_chord else (None, None)
        supervisor = solver.supervisor("stage", STAGE_REMEDY)

        def advance(carry: Carry, interval: tuple[Array, ...]) -> tuple[Carry, tuple[Array, ...]]:
            time, step_size, wanted = interval
            stages = Stages(dae, self.tableau, carry.y, carry.z, time, step_size)
            alive = (carry.failure == CONVERGED) & be.to_control(wanted)

            def solve() -> tuple[Found, Outcome, Array, Array, Array]:
                fixed = stages.on_rows(be.stop_gradient)
                peaks = xp.maximum(carry.y_peak, abs(carry.y)), xp.maximum(carry.z_peak, abs(carry.z))
                found, chord_steps = solver.solve(fixed, fixed.pack(*peaks), alive, chord, carry.chord_steps)
                found = found._replace(status=be.control.where(alive, found.status, carry.failure))
                return found, found.outcome(be), chord_steps, *peaks

            found, outcome, chord_steps, *peaks = be.detached(solve)
            u = supervisor.review(be, found.x, outcome)
            # A row that only ran out of iterations goes on, as fixed-budget training needs.
            lost = (found.status != CONVERGED) & (found.status != MAX_ITER)
            recorded: list[Array] = []
            stage_y, all_z, y = self._differentiable(stages, u, lost, chord, chord_steps, recorded.append)
            if recorded:
                outcome = supervisor.confirm(be, u, recorded[0], outcome, epsilon(be, u))
            failure = outcome.status * (outcome.status != MAX_ITER)
            violation = xp.max(abs(found.residual[:, -width:]), axis=1) if width else be.zeros((rows,), y)
            report = violation, *publish(be, outcome, u, (rows,))
            after = Carry(y, be.stop_gradient(all_z[:, -1]), peaks[0], peaks[1], failure, chord_steps)
            return after, (y, all_z[:, -1], stage_y[:, :kept], all_z[:, :kept], *report)

        start = Carry(
            y, z, xp.zeros_like(y), xp.zeros_like(z), be.control.zeros(rows, dtype="int32"), chord_steps
        )
        scan: Scan = partial(be.scan, advance)
        if in_windows:
            scan = WindowMarch(solver, first, chord and chord.matrix, scan).scan
        path = DAEStepResult(*march(be, scan, start, times, step_sizes))
        if not width:
            return path
        end = times[-1] + step_sizes[-1] - inside(be, times[-1], step_sizes[-1])
        return self._check_index(dae, path, end, path.differential[-2] if len(times) > 1 else y, unknowns)

    def _check_index(
        self, dae: Dae, path: DAEStepResult, time: Array, before: Array, unknowns: int
    ) -> DAEStepResult:
        """The stages have a root at a higher index too, and on a fold, where a rollout would stick."""
        be, xp, dense = dae.be, dae.be.xp, self.solver.is_dense(unknowns)
        y, z = path.differential[-1], path.algebraic[-1]
        singular = be.detached(lambda: loses_index(dae, time, y, z, xp.maximum(abs(y), abs(before)), dense))
        status, residual, iterations = (
            be.to_control(a[-1]) for a in (path.status, path.residual, path.iterations)
        )
        verdict = (singular & (status == CONVERGED)).astype("int32") * SINGULAR
        supervisor = Supervisor("stage", INDEX_REMEDY, self.solver.on_failure)
        one = supervisor.review(be, be.constant(1.0, y), Outcome(verdict, residual, iterations))
        status = xp.concat([path.status[:-1], be.from_control(status + verdict, y)[None]])
        return path._replace(
            differential=path.differential * one,
            algebraic=path.algebraic * one,
            converged=status == CONVERGED,
            status=status,
        )

    def step(
        self,
        be: Backend,
        y: Array,
        z: Array,
        step_size: Any,
        dynamics: Field,
        constraint: Field | None,
        time: Any,
    ) -> DAEStepResult:
        dae = Dae.of(be, dynamics, constraint, time is not None)
        z = algebraic_state(dae, y, z)
        length = be.constant(as_number(be, "step_size", step_size), y)
        start = be.zeros((1,), y) if time is None else rounded(be, as_number(be, "time", time), length, y)
        return DAEStepResult(*(field[0] for field in self._march(dae, y, z, start, length, keep_stages=True)))

    def rollout(
        self,
        be: Backend,
        y: Array,
        z: Array,
        times: Any,
        dynamics: Field,
        constraint: Field | None,
        time_dependent: bool,
    ) -> DAERollout:
        dae = Dae.of(be, dynamics, constraint, time_dependent)
        z = algebraic_state(dae, y, z)
        grid = as_grid(be, "times", times)
        lengths = be.constant(grid[1:] - grid[:-1], y)
        starts = rounded(be, grid[:-1], lengths, y) if time_dependent else be.zeros(lengths.shape, y)
        ys, zs, _, _, *reports = self._march(dae, y, z, starts, lengths, keep_stages=False)
        return DAERollout(be.xp.concat([y[None], ys]), be.xp.concat([z[None], zs]), *reports)


def _no_samples(be: Backend, y: Array, z: Array, steps: int, stages: int) -> DAEStepResult:
    def spread(state: Array, *axes: int) -> Array:
        return state.reshape(steps, 0, *axes, state.shape[1])

    nothing = be.zeros((steps, 0), y)
    count = be.xp.astype(nothing, be.xp.int32)
    states = spread(y), spread(z), spread(y, stages), spread(z, stages)
    return DAEStepResult(*states, nothing, count == CONVERGED, count, nothing, count)
