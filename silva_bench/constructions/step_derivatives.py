"""Derivatives of a block of steps that have been taken: together they are one root of one set of equations.

The equations of all its steps are evaluated and differentiated in one batch. Their Jacobian is block
bidiagonal, so its solve is a sweep over the steps.
"""

from functools import partial

import numpy as np

from silva_bench.backends import Array, Backend, Map
from silva_bench.constructions.collocation import Collocation, field
from silva_bench.constructions.linear import transpose
from silva_bench.constructions.radau_linear import is_dense, preconditioner
from silva_bench.constructions.stage_solver import ADJOINT_REMEDY, StageSolver
from silva_bench.constructions.stages import Dae, inside
from silva_bench.solvers.continuation import stand_in
from silva_bench.solvers.criteria import tolerance
from silva_bench.solvers.gmres import gmres
from silva_bench.solvers.status import NON_FINITE, Outcome

LONGEST_BLOCK = 32
"""Longer blocks save little more dispatch, and leave more of the last one empty."""
BLOCK_ENTRIES = 2**15
"""Of the Jacobians of a block. From here on arithmetic outweighs dispatch."""


def block_length(solver: StageSolver, state: Array) -> int:
    """GMRES takes the steps one by one."""
    rows, width = state.shape
    return min(max(BLOCK_ENTRIES // (rows * width**2), 1), LONGEST_BLOCK) if is_dense(solver, state) else 1


def _stage_jacobians(be: Backend, product: Map, like: Array, own: Array, transposed: bool) -> Array:
    """H J at every stage of `like`, or its transpose. `own` is what the increments add to each diagonal."""
    xp, (rows, steps, count, width) = be.xp, like.shape
    identity = be.eye(width, width, like)
    units = xp.broadcast_to(identity[:, None, None], (width, rows, steps * count, width))
    units = units.reshape(width, rows, -1)
    # JAX traces the forward product even for a gradient, and cannot vmap that of a `custom_vjp`.
    (columns,) = (
        [be.vmap(product)(units)]
        if transposed
        else be.scan(lambda _, unit: (None, (product(*unit),)), None, (units,))[1]
    )
    return (
        xp.permute_dims(columns.reshape(width, *like.shape), (2, 1, 3, 4, 0))
        + own[:, None, :, None] * identity
    )


def _sweep(
    be: Backend, polynomial: Collocation, mask: Array, product: Map, rhs: Array, transposed: bool
) -> Array:
    """Solve `rhs + product(x) = 0` step by step, for `rhs` of shape `(batch, steps, s, n + m)`."""
    xp, (rows, steps, count, width) = be.xp, rhs.shape
    # A step's residual has `source` times its start, which is `target` of the stages of the step before.
    slopes, source, target = polynomial.slopes, polynomial.slopes.sum(axis=1), np.eye(count)[-1]
    if transposed:
        slopes, source, target = slopes.T, target, source
    linked = np.arange(steps) != (steps - 1 if transposed else 0)
    own = slopes.sum(axis=1) - np.outer(linked, source) * target.sum()
    blocks = _stage_jacobians(be, product, rhs, be.constant(own[..., None], rhs) * mask, transposed)
    coupling = be.constant(slopes[:, None, :, None], rhs) * (mask * be.eye(width, width, rhs))[:, None]
    diagonal = be.eye(count, count, rhs)[:, None, :, None]
    source, target = be.constant(source[:, None], rhs) * mask, be.constant(target[None], rhs)

    def solve(passed: Array, step: tuple[Array, Array]) -> tuple[Array, tuple[Array]]:
        matrices = (coupling - diagonal * step[0][:, :, :, None]).reshape(rows, count * width, -1)
        found = be.lu_solve(be.lu_factor(matrices), (step[1] + source * passed).reshape(rows, -1))
        return be.mix(target, found.reshape(rows, count, width)), (found,)

    def ordered(array: Array) -> Array:
        return xp.flip(array, axis=0) if transposed else array

    inputs = ordered(blocks), ordered(xp.permute_dims(rhs, (1, 0, 2, 3)))
    (found,) = be.scan(solve, be.zeros((rows, 1, width), rhs), inputs)[1]
    return xp.permute_dims(ordered(found), (1, 0, 2)).reshape(rows, -1)


def differentiable_steps(
    dae: Dae,
    polynomial: Collocation,
    solver: StageSolver,
    y: Array,
    starts: Array,
    ends: Array,
    stages: Array,
    taken: Array,
) -> Array:
    """y at the `stages`, `(steps, batch, s, n + m)`, with its derivatives.

    They are those in the start `y`, the times of the steps and all that the equations capture. A step that
    was not `taken` stays where the one before ended.
    """
    be, xp, (steps, rows, count, size), width = dae.be, dae.be.xp, stages.shape, y.shape[1]
    stages = xp.permute_dims(stages, (1, 0, 2, 3))
    mask, slopes = be.constant(np.arange(size) < width, y), be.constant(polynomial.slopes, y)
    idle = ~taken.T.reshape(-1)
    sound = partial(stand_in, be, idle)
    starts, lengths = sound(starts.T.reshape(-1)), sound((ends - starts).T.reshape(-1))
    inward = inside(be, starts, lengths)[:, None] * be.constant(polynomial.nodes == 1, y)
    times = starts[:, None] + (lengths[:, None] * be.constant(polynomial.nodes, y) - inward)
    scales = lengths[:, None, None] * mask + (1 - mask)
    every_step = dae.on_rows(lambda arg: sound(xp.repeat(arg, steps, axis=0)))
    first = xp.concat([y, be.zeros((rows, size - width), y)], axis=1)[:, None]

    def residual(flat: Array) -> Array:
        values = flat.reshape(stages.shape)
        increments = values - xp.concat([first, values[:, :-1, -1]], axis=1)[:, :, None]
        points = values.reshape(-1, count, size)
        driven = be.select(idle, (mask - 1) * points, scales * field(every_step, width, times, sound(points)))
        return (driven - mask * be.mix(slopes, increments.reshape(points.shape))).reshape(rows, -1)

    def adjoint(product: Map, rhs: Array, transposed: bool) -> Array:
        if is_dense(solver, stages):
            found = _sweep(be, polynomial, mask, product, rhs.reshape(stages.shape), transposed)
            # A sum is not finite if any of its terms is not.
            defect = be.to_control(0 * xp.sum(found, axis=1))
            status = (defect != 0).astype("int32") * NON_FINITE
            outcome = Outcome(status, defect, 0 * status + 1)
        else:
            approximate = preconditioner(be, polynomial, solver, width)
            settings = tolerance(be, solver.tol, rhs), solver.linear_max_iter, solver.linear_restart
            approximate = transpose(be, approximate, rhs) if transposed else approximate
            found, outcome = gmres(be, lambda v: -product(v), rhs, *settings, approximate)
        return solver.supervisor("adjoint", ADJOINT_REMEDY).review(be, found, outcome)

    attached = be.implicit(residual, stages.reshape(rows, -1), adjoint, fixed_point=False)
    return xp.permute_dims(attached.reshape(stages.shape)[..., :width], (1, 0, 2, 3))
