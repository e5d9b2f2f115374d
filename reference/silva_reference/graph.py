"""The convection-diffusion graph equilibrium, by dense node-by-node matrices."""

from collections.abc import Mapping

import numpy as np

from silva_reference.implicit import Function, Solve


def mean_difference(edges: np.ndarray, values: np.ndarray, nodes: int) -> np.ndarray:
    """The matrix whose row j is the mean of value * (Z_i - Z_j) over the edges i -> j."""
    senders, receivers = np.eye(nodes)[edges]
    degrees = np.maximum(receivers.sum(axis=0), 1)
    return (receivers / degrees).T @ (values[:, None] * (senders - receivers))


def equilibrium(
    solve: Solve,
    inputs: Mapping[str, np.ndarray],
    edges: np.ndarray,
    scales: tuple[float, float, float],
    activation: Function,
) -> np.ndarray:
    """The readout. `inputs` holds x, the layers' weights and, if there are any, the edge values."""
    x, ones = inputs["x"], np.ones(edges.shape[1])
    laplacian = mean_difference(edges, inputs.get("edge_weight", ones), len(x))
    upwind = -mean_difference(edges, inputs.get("edge_velocity", 0 * ones), len(x))
    source = x @ inputs["source"].T + inputs["source_bias"]
    reaction, diffusion, advection = scales

    def residual(z: np.ndarray) -> np.ndarray:
        return z - activation(
            source
            + reaction * z @ inputs["reaction"].T
            + diffusion * laplacian @ z @ inputs["diffusion"].T
            - advection * upwind @ z @ inputs["advection"].T
        )

    return solve(residual, activation(source)) @ inputs["readout"].T + inputs["readout_bias"]
