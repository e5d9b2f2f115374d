"""Routes that must agree: dense and matrix-free over a searched space of DAEs, and the two backends."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext, has_twin
from silva_bench.checks.dae.instance import DaeSteps, consistent, one_step
from silva_bench.checks.dae.probes import EVERY_MODE, PARABOLA
from silva_bench.checks.search import search
from silva_bench.checks.summaries import worst
from silva_bench.records import Record
from silva_bench.subjects import Subject, load_subject
from silva_problems.daes import matrix_dae

# (batch, n, m)
SHAPES = [(2, 3, 2), (1, 1, 1), (1, 2, 3), (4, 5, 1)]


def _longest_step(matrices: Mapping[str, Any]) -> float:
    """Beyond this, the stage equations of a growing system may have no root near the start."""
    a, b, c, d = (matrices[name] for name in "ABCD")
    growth = np.linalg.eigvals(a - b @ np.linalg.solve(d, c)).real.max()
    return 0.1 / growth if growth > 0 else np.inf


@check("dense-equals-matrix-free", "dae_step", options=("linear_solver",), slow=True, thorough="longer")
def dense_equals_matrix_free(context: CheckContext) -> Iterator[Record]:
    """Both linear solvers give the reference's step and gradient, over searched DAEs, steps and starts."""
    choices: dict[str, Any] = {
        "shape": SHAPES if context.thorough or not context.subject.compiles else SHAPES[:1],
        "step_size": [0.1, 1e-6, 0.5, 1.0],
        "size": [1.0, 0.0, 2.0] + [1e-6] * context.subject.relative,
        "coupled": [False, True],
        "draw": range(8),
    }

    def judge(
        shape: tuple[int, int, int], step_size: float, size: float, coupled: bool, draw: int
    ) -> Iterator[Record]:
        context.rng = np.random.default_rng([context.case.seed, draw])
        problem = matrix_dae(context.rng, *shape[1:])
        problem = replace(problem, parameters={**problem.parameters, "B": coupled * problem.parameters["B"]})
        y, z = consistent(problem, size * context.rng.uniform(-1, 1, shape[:2]))
        starts = y, z * bool(size)
        step_size = min(step_size, _longest_step(problem.parameters))
        dense, free = (
            DaeSteps(context, problem, *starts, (0.0, step_size), linear_solver=solver)
            for solver in ("dense", "gmres")
        )
        yield from free.judge("gmres")
        result = dense.differentiate(free.cotangent)
        yield context.compare(
            "dense against gmres", result["output"], free.result["output"], 2 * free.bound()
        )
        gradients, judged = (
            result["gradients"],
            {name: free.result["gradients"][name] for name in free.judged()},
        )
        yield from context.compare_blocks(
            "dense against gmres: gradient", gradients, judged, 2 * free.bound(1)
        )

    yield search(context, choices, judge)


def _shares_a_mode_with_torch(subject: Subject) -> bool:
    return (
        has_twin(subject)
        and subject.modes_of("dae_step").keys() <= load_subject("torch").modes_of("dae_step").keys()
    )


@check("backends-agree", "dae_step", subjects=_shares_a_mode_with_torch, **EVERY_MODE)
def backends_agree(context: CheckContext) -> Iterator[Record]:
    """JAX against our torch backend: one nonlinear step and its gradient."""
    instance = one_step(context, PARABOLA, 0.5)
    here = instance.differentiate()
    with context.twin() as twin:
        there = one_step(twin, PARABOLA, 0.5).differentiate(instance.cotangent)
    yield context.compare("state", here["output"], there["output"], 2 * instance.bound(), by_row=True)
    yield worst(
        context.compare_blocks("gradient", here["gradients"], there["gradients"], 2 * instance.bound(1))
    )
