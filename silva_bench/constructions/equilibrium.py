"""The equilibrium z = f(z) as one differentiable operation."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from silva_bench.backends import Array, Backend, Map
from silva_bench.constructions.backward import adjoint_policy
from silva_bench.constructions.config import SolverConfig
from silva_bench.constructions.layout import NestedLayout
from silva_bench.solvers.fixed_point import Hints, judge_fixed_point, solve_fixed_point
from silva_bench.solvers.resuming import resumable, resumable_linear
from silva_bench.solvers.status import Outcome, no_rows, precision_advice, publish

Refine = Callable[[Map, Array, Outcome], tuple[Array, Outcome]]
"""Improves on a solve, given its map, its answer and its outcome, all on rows."""

REMEDY = "Check the inputs, make the map more contractive, raise max_iter, or try solver='newton'."


class EquilibriumResult(NamedTuple):
    """After `z`, one value per row, or a scalar for a coupled system."""

    z: Any
    converged: Array
    status: Array
    residual: Array
    iterations: Array
    inverse_rank: Array = None


def solve_equilibrium(
    be: Backend, f: Callable[[Any], Any], z0: Any, config: SolverConfig | None = None
) -> EquilibriumResult:
    """Solve `z = f(z)` from `z0`. Every array that `f` captures gets its gradient."""
    return find_equilibrium(be, f, z0, config or SolverConfig())[0]


def find_equilibrium(
    be: Backend, f: Callable[[Any], Any], z0: Any, config: SolverConfig, refine: Refine | None = None
) -> tuple[EquilibriumResult, Hints]:
    """Also returns what serves further linear solves at that point."""
    layout = NestedLayout(be, "z0", z0, config.anderson_batch_dims)
    start = layout.flatten()
    on_rows = layout.on_rows("the transition's value", f)
    step = be.user_function(on_rows, start)
    options = config.forward_options(be.rounding_unit(layout.leaves[0], lambda: on_rows(start * 1)))
    supervisor = config.supervisor("forward", precision_advice(be, options.rounding_unit, start) + REMEDY)
    if not len(start):
        z, outcome, hints = step(start), no_rows(be), Hints()
    elif config.backward_mode == "unrolled":
        hints, alpha = Hints(), config.alpha
        z = be.repeat(config.max_iter, step if alpha == 1 else lambda z: z + alpha * (step(z) - z), start)
        outcome = be.detached(lambda: judge_fixed_point(be, step, start, z, options))
        z = supervisor.review(be, z, outcome)
    else:
        z, outcome, hints = be.detached(lambda: solve_fixed_point(be, step, be.stop_gradient(start), options))
        if refine is not None:
            z, outcome = be.detached(partial(refine, step, z, outcome))
        z = supervisor.review(be, z, outcome)
        z = resumable(be, step, z, config.alpha)
        recorded: list[Array] = []
        adjoint = adjoint_policy(be, config, options.rounding_unit, hints)
        adjoint = resumable_linear(be, adjoint, config.alpha, approximate=config.backward_mode != "implicit")
        root, z = z, be.implicit(step, z, adjoint, fixed_point=True, inspect=recorded.append)
        if recorded:
            outcome = supervisor.confirm(be, root, recorded[0] - root, outcome, options.rounding_unit)
    rank = hints.inverse and be.from_control(hints.inverse.rank.reshape(layout.batch_shape), z)
    return EquilibriumResult(layout.restore(z), *publish(be, outcome, z, layout.batch_shape), rank), hints
