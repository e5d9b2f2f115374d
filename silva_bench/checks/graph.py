"""The convection-diffusion graph equilibrium, against dense operators."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.growth import LOOSE, memory_growth
from silva_bench.checks.instance import Blocks, Instance
from silva_bench.frameworks.meters import Call
from silva_bench.records import DTYPES, Record
from silva_problems.layers import GraphProblem
from silva_problems.registry import numpy_namespace
from silva_reference import graph
from silva_reference.implicit import Solve

BUDGET = 500
EDGE_VALUES = ("edge_weight", "edge_velocity")


def _call(xp: Any, function: Any, inputs: Blocks, fixed: tuple, *, activation: Any, **options: Any) -> Any:
    weights = {name: value for name, value in inputs.items() if name not in ("x", *EDGE_VALUES)}
    options |= {name: inputs.get(name) for name in EDGE_VALUES}
    result = function(weights, inputs["x"], *fixed, activation=partial(activation, xp), **options)
    return result["output"], result


def _instance(context: CheckContext, problem: GraphProblem, inputs: Blocks, **static: Any) -> Instance:
    edges = np.array(problem.edges, int).reshape(-1, 2).T

    def model(solve: Solve, *values: np.ndarray) -> np.ndarray:
        named = dict(zip(inputs, values, strict=True))
        return graph.equilibrium(
            solve, named, edges, problem.scales, partial(problem.activation, numpy_namespace())
        )

    return Instance(
        context,
        _call,
        model,
        inputs,
        (edges,),
        scales=problem.scales,
        activation=problem.activation,
        max_iter=BUDGET,
        **static,
    )


def from_problem(context: CheckContext) -> Instance:
    return _instance(context, context.problem, context.problem.draw(context.rng))


@check("equilibrium", "graph_equilibrium", form=GraphProblem, dtypes=DTYPES, cross="cover")
def equilibrium(context: CheckContext) -> Iterator[Record]:
    """The readout, and its gradient in the features, every weight and the edge values."""
    yield from from_problem(context).judge()


@check("edge-defaults", "graph_equilibrium", form=GraphProblem, problems=("graph-tanh",))
def edge_defaults(context: CheckContext) -> Iterator[Record]:
    """Edges given no values have weight 1 and velocity 0, and a graph may have no edges at all."""
    inputs = {
        name: value for name, value in context.problem.draw(context.rng).items() if name not in EDGE_VALUES
    }
    for label, edges in (("no edge values", context.problem.edges), ("no edges", ())):
        instance = _instance(context, replace(context.problem, edges=edges), inputs)
        yield instance.judge_value(f"{label}: value", instance.solve())


def _copies(context: CheckContext, inputs: Blocks, count: int) -> Call:
    """Value and gradient on `count` unconnected copies of the graph, which contract as one copy does."""
    nodes = len(inputs["x"])
    edges = np.concatenate([np.array(context.problem.edges) + copy * nodes for copy in range(count)])
    tiled = {name: np.concatenate([inputs[name]] * count) for name in ("x", *EDGE_VALUES)}
    instance = _instance(context, replace(context.problem, edges=edges), inputs | tiled, tol=LOOSE)
    return partial(instance.differentiate, np.ones((count * nodes, len(inputs["readout"]))))


_memory_check = partial(check, function="graph_equilibrium", form=GraphProblem, problems=("graph-tanh",))


@_memory_check("memory-edges", backends=("torch",))
def memory_edges(context: CheckContext) -> Iterator[Record]:
    """Peak memory of value and gradient is linear in the edges: there is no dense adjacency or Jacobian."""
    inputs = context.problem.draw(context.rng)
    small, large = (_copies(context, inputs, count) for count in (32, 128))
    yield memory_growth(context, "4 times the edges", small, large, 4, power=1)


@_memory_check("memory-edges-compiled", backends=("jax",), thorough="only")
def memory_edges_compiled(context: CheckContext) -> Iterator[Record]:
    """The same on JAX, where it costs two compilations."""
    yield from memory_edges(context)
