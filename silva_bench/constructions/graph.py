"""A convection-diffusion-reaction equilibrium on a graph, in time and memory linear in the edges."""

import dataclasses
from typing import Any

from silva_bench.backends import Array, Backend, Map
from silva_bench.constructions.config import SolverConfig
from silva_bench.constructions.equilibrium import solve_equilibrium
from silva_bench.constructions.physics import PhysicsOutput
from silva_bench.constructions.validation import require_like, require_real, require_that
from silva_bench.errors import InputError


def _per_edge(be: Backend, name: str, values: Array, edges: int, like: Array) -> Array:
    if be.is_array(values) and values.ndim == 2:
        return require_like(be, name, values, like, (edges, 1))
    return require_like(be, name, values, like, (edges,))[:, None]


def convection_diffusion(
    be: Backend,
    layers: Any,
    x: Array,
    edge_index: Array,
    edge_weight: Array = None,
    edge_velocity: Array = None,
) -> Map:
    """The transition on one graph, with all that does not depend on the state worked out once.

    `layers` has the maps `source`, `reaction`, `diffusion`, `advection` and `activation`, and three scales.
    """
    xp, nodes = be.xp, len(x)
    if not be.is_array(edge_index) or edge_index.ndim != 2 or len(edge_index) != 2:
        raise InputError("edge_index must be an array of shape (2, edges)")
    if edge_index.dtype not in (xp.int32, xp.int64):
        raise InputError(f"edge_index must be int32 or int64, not {edge_index.dtype}")
    inside = (edge_index >= 0) & (edge_index < nodes)
    source = require_that(be, layers.source(x), inside, f"edge_index names a node outside 0 to {nodes - 1}")
    senders, receivers = edge_index[0], edge_index[1]
    edges = len(senders)
    degree = be.segment_sum(be.zeros((edges, 1), x) + 1, receivers, nodes)
    share = 1 / degree[receivers]
    weight = share if edge_weight is None else share * _per_edge(be, "edge_weight", edge_weight, edges, x)
    velocity = (
        None if edge_velocity is None else share * _per_edge(be, "edge_velocity", edge_velocity, edges, x)
    )

    def step(state: Array) -> Array:
        inflow = state[senders] - state[receivers]
        total = source + layers.reaction_scale * layers.reaction(state)
        total = total + layers.diffusion_scale * layers.diffusion(
            be.segment_sum(weight * inflow, receivers, nodes)
        )
        if velocity is not None:
            gradient = -be.segment_sum(velocity * inflow, receivers, nodes)
            total = total - layers.advection_scale * layers.advection(gradient)
        return layers.activation(total)

    return step


def solve_graph(
    be: Backend, model: Any, built_in: bool, x: Array, edge_index: Array, z0: Array, **edges: Array
) -> PhysicsOutput:
    require_real(be, "x", x, (None, model.in_dim))
    shape = (len(x), model.state_dim)
    z0 = be.zeros(shape, x) if z0 is None else require_like(be, "z0", z0, x, shape)

    def custom(state: Array) -> Array:
        return model.transition(state, x, edge_index, **edges)

    step = convection_diffusion(be, model.transition, x, edge_index, **edges) if built_in else custom
    result = solve_equilibrium(be, step, z0, model.config)
    return PhysicsOutput(model._read(result.z), result.z, result)


def graph_config(config: SolverConfig | None) -> SolverConfig:
    """Edges couple the nodes, so a graph is always one system."""
    return dataclasses.replace(config or SolverConfig(), anderson_batch_dims=0)
