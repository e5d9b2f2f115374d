"""A better start for the algebraic state, since a poor one drives the first step with false slopes.

Newton's method with a halving line search. It only proposes, so it is loose and has no test of branches.
"""

from typing import NamedTuple

from silva_bench.backends import Array
from silva_bench.constructions.stage_solver import StageSolver
from silva_bench.constructions.stages import Dae
from silva_bench.solvers.criteria import tolerance
from silva_bench.solvers.driver import column
from silva_bench.solvers.root_newton import FORCING, NO_PROGRESS, SETBACKS
from silva_bench.solvers.roots import Root, entry_sizes, largest, largest_each

CLOSE_ENOUGH = 1e-3
"""A start that meets the constraint to this share of its terms is on its branch already."""
SHORTEST_STEP = 2.0**-12
"""This share of a step is taken even uphill: the residual has a minimum nearby, which is no root."""


class _Search(NamedTuple):
    z: Array
    direction: Array
    length: Array
    defect: Array
    """The largest residual of the equations that are not close enough."""
    setbacks: Array
    trials: Array

    @property
    def running(self) -> Array:
        return (self.defect > 0) & (self.setbacks <= SETBACKS)


def better_guess(solver: StageSolver, dae: Dae, time: Array, y: Array, z: Array) -> Array:
    """`z` itself in the rows where it is close enough, or where no better one is found."""
    be, xp, control, constraint = dae.be, dae.be.xp, dae.be.control, dae.constraint_at(time, y)
    root = Root(be, lambda z: -constraint(z), tolerance(be, solver.tol, z), abs(z))
    linear = solver.linear(solver.is_dense(z.shape[1]))

    def advance(at: _Search) -> _Search:
        trial = at.z + column(be, at.length, z) * at.direction
        residual = root.residual(trial)
        defect = largest(
            be, xp.where(abs(residual) <= CLOSE_ENOUGH * root.terms(trial, residual, 1), 0, residual)
        )
        taken = at.running & (
            (defect < at.defect) | ((at.length <= SHORTEST_STEP) & control.isfinite(defect))
        )

        def newton() -> tuple[Array, Array, Array]:
            step = linear.solve(be, root.residual, linear.factor(be, root.residual, trial), residual, FORCING)
            step, sizes = xp.where(xp.isfinite(step), step, residual), entry_sizes(be, trial, z)
            now, before = largest_each(be, step / sizes, at.direction / sizes)
            # Terms vanish at a root of zero, and miss constants that cancel, but the steps die out there.
            left = control.where(now < CLOSE_ENOUGH**2, 0, defect)
            return be.select(taken, step, at.direction), left, (now >= NO_PROGRESS * before) & (at.trials > 0)

        direction, defect, creeps = be.cond(
            be.any_row(taken & (defect > 0)), newton, lambda: (at.direction, defect, taken & False)
        )
        setbacks = at.setbacks + ((taken & creeps & (defect > 0)) | (~taken & (at.length <= SHORTEST_STEP)))
        return _Search(
            be.select(taken, trial, at.z),
            direction,
            control.where(taken, 1, at.length / 2),
            control.where(taken, defect, at.defect),
            setbacks,
            at.trials + 1,
        )

    # The first trial is `z` itself.
    zero, count = be.to_control(xp.zeros_like(z[:, 0])), control.zeros(len(z), dtype="int32")
    start = _Search(z, xp.zeros_like(z), zero, zero + control.inf, count, control.asarray(0, "int32"))
    end = be.while_loop(lambda at: be.any_row(at.running) & (at.trials <= solver.max_iter), advance, start)
    return be.select(end.defect > 0, z, end.z)
