"""An exception that passed through the subject may be the problem's: its equations may work in NumPy only."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from silva_bench.checks.context import CheckContext
from silva_bench.checks.failures import describe, trace_of
from silva_bench.frameworks import Array
from silva_bench.records import Record, Verdict
from silva_problems import DaeProblem, FixedPointProblem, OdeProblem
from silva_problems.layers import GraphProblem

Call = tuple[Callable[..., Array], list]
"""One of a problem's equations, and arguments for it."""


def _calls(context: CheckContext) -> list[Call]:
    problem, xp = context.problem, context.arrays.xp
    match problem:
        case FixedPointProblem():
            params, start = problem.draw(context.rng)
            return [(lambda z, *params: problem.transition(xp, params, z), [start, *params.values()])]
        case DaeProblem():
            point = [0.0, problem.differential, problem.algebraic, *problem.parameters.values()]
            fields = filter(None, (problem.equations.dynamics, problem.equations.constraint))
            return [(lambda t, y, z, *params, f=f: f(xp, params, t, y, z), point) for f in fields]
        case OdeProblem():
            point = [problem.span[:1], problem.initial_state]
            in_rows = [[part] * 3 for part in point]
            return [
                (partial(problem.dynamics, xp), in_rows if context.case.construction == "physics" else point)
            ]
        case GraphProblem():
            return [(partial(problem.activation, xp), [np.ones((3, 2))])]
    return []


def _differentiate(context: CheckContext, equation: Callable[..., Array], arguments: list) -> None:
    """As a subject would, but with no subject."""
    arrays = context.arrays

    def total(*inputs: Array) -> tuple[Array, tuple]:
        # The first input keeps a graph, even if the equation is a constant.
        return arrays.xp.sum(equation(*inputs)) + arrays.xp.sum(inputs[0]), ()

    program = partial(arrays.pullback, total)
    inputs = arrays.native((tuple(np.asarray(argument, float) for argument in arguments), np.ones(())))
    arrays.numpy((arrays.compile(program) if context.subject.jit else program)(*inputs))


def blame_problem(context: CheckContext, records: list[Record]) -> list[Record]:
    """`records`, with each exception as an `error` if the equations also raise when no subject calls them."""
    if not any("raised" in record.details for record in records):
        return records
    try:
        for call in _calls(context):
            _differentiate(context, *call)
    except Exception as error:
        message = (
            f"the problem's equations raise under {context.case.backend}, so the subject is not judged: "
            f"{describe(error)}. Write them with the functions of `xp`, and with no `if` on a value"
        )
        blamed = partial(replace, verdict=Verdict.ERROR, message=message, details=trace_of(error))
        return [blamed(record) if "raised" in record.details else record for record in records]
    return records
