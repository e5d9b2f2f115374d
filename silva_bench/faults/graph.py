"""A plain graph equilibrium on torch, and faults in it."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from silva_bench.faults import control, plant_class
from silva_bench.faults.fixed_point import MissingTranspose
from silva_bench.faults.plain import Plain


class Graph(Plain):
    default_velocity = 0.0

    def graph_equilibrium(
        self,
        weights: Mapping[str, Tensor],
        x: Tensor,
        edge_index: Tensor,
        *,
        edge_weight: Tensor | None,
        edge_velocity: Tensor | None,
        scales: tuple[float, float, float],
        activation: Callable[[Tensor], Tensor],
        **limits: Any,
    ) -> dict[str, Tensor]:
        source, ones = x @ weights["source"].T + weights["source_bias"], x.new_ones(edge_index.shape[1])
        conductance = ones if edge_weight is None else edge_weight
        velocity = self.default_velocity * ones if edge_velocity is None else edge_velocity
        matrices = weights["reaction"], weights["diffusion"], weights["advection"]

        def transition(params: tuple[Tensor, ...], flat: Tensor) -> Tensor:
            source, conductance, velocity, *matrices = params
            z = flat.reshape(source.shape)
            fields = z, self.gather(z, edge_index, conductance), self.gather(z, edge_index, velocity)
            terms = zip(scales, fields, matrices, strict=True)
            return activation(source + sum(scale * field @ w.T for scale, field, w in terms)).reshape(1, -1)

        params, start = (source, conductance, velocity, *matrices), source.new_zeros(1, source.numel())
        z, converged, _ = self.fixed_point(transition, params, start, **limits)
        output = z.reshape(source.shape) @ weights["readout"].T + weights["readout_bias"]
        return {"output": output, "converged": converged}

    def gather(self, z: Tensor, edges: Tensor, values: Tensor) -> Tensor:
        senders, receivers = edges
        total = torch.zeros_like(z).index_add(0, receivers, values[:, None] * (z[senders] - z[receivers]))
        return total / self.degrees(edges, len(z)).clamp(min=1)[:, None]

    def degrees(self, edges: Tensor, nodes: int) -> Tensor:
        return torch.bincount(edges[1], minlength=nodes)


control("plain-graph", graph_equilibrium=Graph().graph_equilibrium, relative=True, strict=True)


@plant_class("graph-out-degree", "graph_equilibrium")
class OutDegree(Graph):
    """Messages are averaged by the out-degree, which is right only on undirected graphs."""

    def degrees(self, edges: Tensor, nodes: int) -> Tensor:
        return torch.bincount(edges[0], minlength=nodes)


@plant_class("graph-edge-values-detached", "graph_equilibrium")
class EdgeValuesDetached(Graph):
    """Edge weights and velocities are treated as constants."""

    def gather(self, z: Tensor, edges: Tensor, values: Tensor) -> Tensor:
        return super().gather(z, edges, values.detach())


@plant_class("graph-default-velocity", "graph_equilibrium")
class DefaultVelocity(Graph):
    """Missing velocities default to one, as missing weights do."""

    default_velocity = 1.0


@plant_class("graph-adjoint-untransposed", "graph_equilibrium")
class AdjointUntransposed(MissingTranspose, Graph):
    """The adjoint is solved with the Jacobian, not its transpose."""


@plant_class("graph-dense-adjacency", "graph_equilibrium")
class DenseAdjacency(Graph):
    """Messages go through a matrix with an entry for every pair of nodes."""

    def gather(self, z: Tensor, edges: Tensor, values: Tensor) -> Tensor:
        senders, receivers = edges
        adjacency = z.new_zeros(len(z), len(z)).index_put((receivers, senders), values, accumulate=True)
        total = adjacency @ z - adjacency.sum(1, keepdim=True) * z
        return total / self.degrees(edges, len(z)).clamp(min=1)[:, None]
