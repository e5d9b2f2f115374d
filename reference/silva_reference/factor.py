"""The factor z = bend(Wz + U bend(x) + b), with bend(a) = a + curvature (tanh a - a), on one sample."""

from dataclasses import dataclass

import numpy as np

from silva_reference.implicit import Solve, newton

Belief = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Factor:
    w: np.ndarray
    u: np.ndarray
    b: np.ndarray
    curvature: np.ndarray

    def _bend(self, a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return a + self.curvature * (np.tanh(a) - a), 1 - self.curvature * np.tanh(a) ** 2

    def linearise(self, x: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The residual z - cell, and its Jacobians in x and in z."""
        bent, inner = self._bend(x)
        cell, outer = self._bend(self.w @ z + self.u @ bent + self.b)
        return z - cell, -outer[:, None] * self.u * inner, np.eye(len(z)) - outer[:, None] * self.w

    def state(self, solve: Solve, x: np.ndarray) -> np.ndarray:
        return solve(lambda z: self.linearise(x, z)[0], np.zeros(len(self.w)))

    def input(self, solve: Solve, z: np.ndarray, regularization: float = 0.0) -> np.ndarray:
        """The minimiser of |r|^2/2 + regularization |x|^2/2; the least in norm if there are many."""
        equations, unknowns = self.u.shape

        def stationarity(x: np.ndarray) -> np.ndarray:
            residual, in_x, _ = self.linearise(x, z)
            return in_x.T @ residual + regularization * x

        def lagrange_conditions(both: np.ndarray) -> np.ndarray:
            x, multipliers = np.split(both, [unknowns])
            residual, in_x, _ = self.linearise(x, z)
            return np.concatenate([x + in_x.T @ multipliers, residual])

        if regularization or equations > unknowns:
            return solve(stationarity, np.zeros(unknowns))
        if equations < unknowns:
            return solve(lagrange_conditions, np.zeros(unknowns + equations))[:unknowns]
        return solve(lambda x: self.linearise(x, z)[0], np.zeros(unknowns))

    def sensitivity(self, x: np.ndarray, z: np.ndarray, unknown: str) -> np.ndarray:
        _, in_x, in_z = self.linearise(x, z)
        return -np.linalg.solve(*((in_z, in_x) if unknown == "state" else (in_x, in_z)))

    def beliefs(self, on_input: Belief, on_state: Belief) -> dict[str, Belief]:
        """Both beliefs pushed through, the state's message about x, and the posterior on x."""
        (x, x_spread), (z, z_spread) = on_input, on_state
        image, source = self.state(newton, x), self.input(newton, z)
        forward, backward = self.sensitivity(x, image, "state"), self.sensitivity(source, z, "input")
        weighted = np.linalg.solve(z_spread, forward).T
        pushed = forward @ x_spread @ forward.T
        # The Kalman form: another route to the posterior than adding precisions.
        gain = np.linalg.solve(pushed + z_spread, forward @ x_spread).T
        return {
            "to_state": (image, pushed),
            "to_input": (source, backward @ z_spread @ backward.T),
            "message": (weighted @ forward, weighted @ (z - image + forward @ x)),
            "posterior": (x + gain @ (z - image), x_spread - gain @ forward @ x_spread),
        }

    def free_energy(self, on_input: Belief, on_state: Belief) -> float:
        (x, x_spread), (z, z_spread) = on_input, on_state
        residual, in_x, in_z = self.linearise(x, z)
        variance = np.trace(in_x @ x_spread @ in_x.T + in_z @ z_spread @ in_z.T)
        return (residual @ residual + variance) / 2 - entropy(x_spread) - entropy(z_spread)


def entropy(covariance: np.ndarray) -> float:
    return float(np.sum(np.log(2 * np.pi * np.e * np.linalg.eigvalsh(covariance))) / 2)
