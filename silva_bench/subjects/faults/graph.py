"""A plain graph equilibrium on torch, and faults in it."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from silva_bench.subjects.faults import control, plant_class
from silva_bench.subjects.faults.newton import Newton, Residual, row_jacobians


class Graph(Newton):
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

        def residual(flat: Tensor) -> Tensor:
            z = flat.reshape(source.shape)
            fields = z, self.gather(z, edge_index, conductance), self.gather(z, edge_index, velocity)
            terms = zip(scales, fields, ("reaction", "diffusion", "advection"), strict=True)
            total = source + sum(scale * field @ weights[name].T for scale, field, name in terms)
            return flat - activation(total).reshape(1, -1)

        root = self.root(residual, torch.zeros_like(source).reshape(1, -1), **limits)
        output = root.value.reshape(source.shape) @ weights["readout"].T + weights["readout_bias"]
        return {"output": output, "converged": root.converged}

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
class AdjointUntransposed(Graph):
    """The adjoint is solved with the Jacobian, not its transpose."""

    corrections = 1

    def correct(self, residual: Residual, point: Tensor, inverse: Any) -> Tensor:
        wrong = row_jacobians(residual, point).detach()[0].inverse()
        return super().correct(residual, point, lambda value: value @ wrong)
