"""Chord steps with one approximate inverse Jacobian that a whole batch, and a whole rollout, share.

The steps run unchecked on a cheap copy of the equations, as many as their observed rate says are left. The
real equations then judge each row, and a row that they do not accept is solved by Newton from its start.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from silva_bench.backends import Array, Backend, Map
from silva_bench.solvers.auto.chord_constants import PROBE_STEPS, REACH, STALL_RATE, STEP_LIMIT
from silva_bench.solvers.continuation import Found, inspect_move
from silva_bench.solvers.criteria import epsilon, probe_vector, ratio
from silva_bench.solvers.refinement import next_run
from silva_bench.solvers.roots import Root, entry_sizes, largest_each
from silva_bench.solvers.status import CONVERGED, MAX_ITER


class _Point(NamedTuple):
    x: Array
    residual: Array
    correction: Array


class _Progress(NamedTuple):
    point: _Point
    done: Array
    run: Array
    spent: Array
    enough: Array
    """The steps that would have served, by the last estimate."""


def step_limit(width: int, budget: int) -> int:
    return min(STEP_LIMIT + width, (budget + 1) // 2)


def _step(residual: Map, inverse: Map, at: _Point) -> _Point:
    x = at.x + at.correction
    value = residual(x)
    return _Point(x, value, inverse(value))


def settle(be: Backend, residual: Map, inverse: Map, start: Array) -> _Point:
    """After one step, which settles all that is linear. That would otherwise hide how far the rest goes."""
    zero = be.xp.zeros_like(start)
    return be.repeat(2, partial(_step, residual, inverse), _Point(start, zero, zero))


def is_far(be: Backend, settled: _Point, x: Array, typical: Array) -> Array:
    """Whether a root `x` is further than contracting steps go, so that it may lie on another branch."""
    sizes = entry_sizes(be, x, typical)
    rest, second = largest_each(be, (x - settled.x) / sizes, settled.correction / sizes)
    return ~(rest <= REACH * second + epsilon(be, x) ** 0.5)


def chord_root(
    root: Root, inverse: Map, copy: Map, start: Array, rows: Array, steps: Array, max_iter: int
) -> tuple[Found, Array]:
    """Solve the `rows` of `root`, whose residual `copy` computes too, starting with a run of `steps`.

    Also returns the steps for the next such solve: 0 once a row has been left unsolved.
    """
    be, control, limit = root.be, root.be.control, step_limit(start.shape[1], max_iter)
    cheap = replace(root, residual=copy)

    def advance(at: _Progress) -> _Progress:
        point = be.repeat(at.run, partial(_step, copy, inverse), at.point)
        point = _Point(*(be.select(at.done, *pair) for pair in zip(at.point, point, strict=True)))
        terms = cheap.terms(point.x, point.residual)
        if copy is not root.residual:
            point = _step(root.residual, inverse, point._replace(correction=0))
        sizes = entry_sizes(be, point.x, root.typical)
        lengths = largest_each(be, point.correction / sizes, at.point.correction / sizes)
        rate = ratio(be, *lengths) ** (1 / at.run.astype(lengths[0].dtype))
        error_ratio, at_floor = root.accuracy(point.x, point.residual, terms, point.correction, rate)
        stalled = ~at.done & ~(error_ratio <= 1) & at_floor & (rate > STALL_RATE)
        done = at.done | (error_ratio <= 1) | stalled

        needed = control.log(error_ratio) / -control.log(rate)
        # One step says too little to give up on, and so do steps among the noise.
        stuck = control.where((at.run == 1) | at_floor, 1, control.inf)
        unmet = control.where(rate < 1, control.fmax(needed, 0.5), stuck)
        # Negative where the run was longer than it had to be. Noise would lengthen it without end.
        spare = control.where(at.done | stalled, -2, control.fmax(control.fmin(needed, 0), -2))
        needed, noisy = be.across_rows(maxima=[control.where(done, spare, unmet), stalled])
        spent = at.spent + at.run
        run = next_run(be, control.where(needed <= limit, needed, 0), spent, limit)
        enough = control.where(noisy, steps, spent + control.ceil(control.fmin(needed, 0) + 0.3))
        return _Progress(point, done, run, spent, enough.astype("int32"))

    settled = settle(be, copy, inverse, start)
    first = _Progress(settled, ~rows, control.minimum(steps, limit), 0 * steps, steps)
    end = be.while_loop(lambda at: at.run > 0, advance, first)
    far = rows & end.done & is_far(be, settled, end.point.x, root.typical)
    found = end.done & ~inspect_move(be, lambda x: inverse(copy(x)), start, end.point.x, far)[0]
    status = control.where(found, CONVERGED, MAX_ITER).astype("int32")
    steps = control.where(~be.any_row(~end.done) & (steps > 0), control.clip(end.enough, 2, limit), 0)
    return Found(end.point.x, end.point.residual, status, (end.spent + 1) * rows), steps.astype("int32")


def contracts(be: Backend, pullback: Map, start: Array, transposed_inverse: Map, rate: float = 1.0) -> Array:
    """Whether chord steps shrink an error by `rate` at the start of every row, as one control flag."""
    probe = be.xp.broadcast_to(probe_vector(be, start), start.shape)

    def advance(errors: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        return *errors[1:], errors[2] + pullback(transposed_inverse(errors[2]))

    before, after = largest_each(be, *be.repeat(PROBE_STEPS, advance, (probe,) * 3)[::2])
    return ~be.any_row(~((after < rate**2 * before) | (after < 1e-3 * rate**PROBE_STEPS)))
