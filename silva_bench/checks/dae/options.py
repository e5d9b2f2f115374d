"""Solver options change the route and never the answer."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from silva_bench.checks import modes
from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.dae.instance import STEP_SIZE, Y, one_step
from silva_bench.checks.dae.probes import PROPORTIONAL
from silva_bench.checks.growth import memory_growth
from silva_bench.constructions.stage_solver import DENSE_LINEAR_THRESHOLD
from silva_bench.records import Record
from silva_bench.subjects.modes import MATRIX_FREE
from silva_problems.dae_fields import reaction_diffusion_dae
from silva_problems.daes import matrix_dae

ALGEBRAIC_WIDTH = 2
GRID_POINTS = 110


def _slows_newton(context: CheckContext, **option: float) -> Iterator[Record]:
    plain, slowed = one_step(context, PROPORTIONAL, 0.5), one_step(context, PROPORTIONAL, 0.5, **option)
    yield from slowed.judge()
    if "iterations" in slowed.result:
        before, after = np.max(plain.evaluate()["iterations"]), np.max(slowed.result["iterations"])
        fields = {"expected": f"more than {before}", "observed": str(after)}
        yield context.holds("iterations", after > before, "the option is ignored", **fields)


@check("damping", "dae_step", options=("damping",), slow=True)
def damping(context: CheckContext) -> Iterator[Record]:
    """Damping costs iterations, and changes neither the step nor its gradient."""
    yield from _slows_newton(context, damping=0.7)


@check("ridge", "dae_step", options=("ridge",), slow=True)
def ridge(context: CheckContext) -> Iterator[Record]:
    """A ridge costs iterations, and changes neither the step nor its gradient."""
    yield from _slows_newton(context, ridge=0.05)


@check("wide", "dae_step", problems=("manufactured-dae",), slow=True)
def wide(context: CheckContext) -> Iterator[Record]:
    """Step and gradient just below and just above the size at which `auto` turns to GMRES."""
    stages = context.mode.method.stages
    widest_dense = (DENSE_LINEAR_THRESHOLD - ALGEBRAIC_WIDTH) // stages - ALGEBRAIC_WIDTH
    for side, width in (("below", widest_dense), ("above", widest_dense + ALGEBRAIC_WIDTH + 1)):
        instance = one_step(context, matrix_dae(context.rng, width, ALGEBRAIC_WIDTH), 0.5)
        yield from instance.judge(side, [name for name in instance.judged() if name in (Y, STEP_SIZE, "D")])


@check("method-of-lines", "dae_step", problems=("reaction-diffusion",), slow=True, costly=True)
def method_of_lines(context: CheckContext) -> Iterator[Record]:
    """Step and gradient on 110 weakly coupled grid points, where a solver may keep only the diagonal."""
    instance = one_step(context, reaction_diffusion_dae(GRID_POINTS, diffusion=GRID_POINTS**-2), 0.1)
    yield from instance.judge(names=["D", "k", "the boundary values"])


@check(
    "matrix-free-memory",
    "dae_step",
    problems=("reaction-diffusion",),
    modes=modes.has(MATRIX_FREE),
    slow=True,
)
def matrix_free_memory(context: CheckContext) -> Iterator[Record]:
    """In a matrix-free mode, the memory of a step and its gradient is linear in the width."""

    def gradient_at(points: int) -> partial:
        # Scaled so that the stage matrix has the same condition at every width.
        instance = one_step(context, reaction_diffusion_dae(points, diffusion=points**-2), 0.1)
        return partial(instance.differentiate, np.ones((2, points + ALGEBRAIC_WIDTH)))

    yield memory_growth(context, "4 times the width", gradient_at(100), gradient_at(400), 4, 1)
