"""Rollouts of nonlinear index-1 DAEs with learned parameters. `width` counts the unknowns, y and z together."""

from dataclasses import dataclass

import numpy as np
from silva_reference.tableaux import tableau

from silva_bench.measuring.workloads.base import NUMPY, Array, Arrays, Ops, Workload, iterate


@dataclass(frozen=True, kw_only=True)
class Rollout(Workload):
    """The loss is the mean square of the whole trajectory after the start, y and z."""

    construction = "dae"
    tableau: str = "radau-iia-3"
    steps: int = 20
    step_size: float = 0.05

    @property
    def times(self) -> np.ndarray:
        return self.step_size * np.arange(self.steps + 1)

    def dynamics(self, ops: Ops, y: Array, z: Array, arrays: Arrays) -> Array:
        raise NotImplementedError

    def constraint(self, ops: Ops, y: Array, z: Array, arrays: Arrays) -> Array:
        raise NotImplementedError

    def stiff_part(self, arrays: Arrays) -> tuple[Array, Array]:
        """Eigenvalues and orthonormal eigenvectors of the linear part of the dynamics in y."""
        raise NotImplementedError

    def objective(self, differential: Array, algebraic: Array) -> Array:
        return ((differential**2).sum() + (algebraic**2).sum()) / (self.steps * self.batch)

    def reference_loss(self, arrays: Arrays) -> Array:
        method, h = tableau(self.tableau), self.step_size
        rates, modes = self.stiff_part(arrays)
        # Solving the stiff linear part exactly, mode by mode, lets plain iteration do the rest.
        inverse = np.linalg.inv(np.eye(len(method.b)) - h * rates[:, None, None] * method.a)
        y, z = arrays["y0"], arrays["z0"]
        n, trajectory = y.shape[-1], []

        def improve(stages: Array) -> Array:
            ys, zs = stages[..., :n], stages[..., n:]
            defect = y + h * np.tensordot(method.a, self.dynamics(NUMPY, ys, zs, arrays), 1) - ys
            ys = ys + np.einsum("nij,jbn->ibn", inverse, defect @ modes) @ modes.T
            return np.concatenate([ys, zs - self.constraint(NUMPY, ys, zs, arrays)], -1)

        for _ in range(self.steps):
            stages = iterate(improve, np.stack([np.concatenate([y, z], -1)] * len(method.b)))
            # This equals y + h b.f(stages), without multiplying the stages' rounding by the stiffness.
            y = y + np.tensordot(np.linalg.solve(method.a.T, method.b), stages[..., :n] - y, 1)
            z = self._consistent(y, z, arrays)
            trajectory.append((y, z))
        return self.objective(*map(np.stack, zip(*trajectory, strict=True)))

    def _consistent(self, y: Array, z: Array, arrays: Arrays) -> Array:
        return iterate(lambda z: z - self.constraint(NUMPY, y, z, arrays), z)

    def _with_start(self, parameters: Arrays, inputs: Arrays, y0: Array, algebraic: int) -> Arrays:
        z0 = self._consistent(y0, np.zeros((self.batch, algebraic)), parameters | inputs)
        return inputs | {"y0": y0, "z0": z0, "times": self.times}


@dataclass(frozen=True, kw_only=True)
class NeuralRollout(Rollout):
    """y' = -rate y + phi(Ay + Bz), with rates from 1 to `stiffness`, and 0 = z - phi(Cy + Dz)."""

    activation: str = "tanh"
    stiffness: int = 2

    @property
    def name(self) -> str:
        return f"{self.activation}{'-stiff' if self.stiffness > 100 else ''}-{self.tableau}"

    def draw(self, random: np.random.Generator) -> tuple[Arrays, Arrays]:
        n = self.width // 2
        parameters = {name: random.normal(size=(n, n)) / np.sqrt(n) for name in "ABCD"}
        parameters["D"] *= 0.5 / np.linalg.norm(parameters["D"], 2)
        inputs = {"rate": np.geomspace(1, self.stiffness, n)}
        return parameters, self._with_start(parameters, inputs, random.normal(size=(self.batch, n)), n)

    def dynamics(self, ops: Ops, y: Array, z: Array, arrays: Arrays) -> Array:
        return self._layer(ops, y, z, arrays["A"], arrays["B"]) - arrays["rate"] * y

    def constraint(self, ops: Ops, y: Array, z: Array, arrays: Arrays) -> Array:
        return z - self._layer(ops, y, z, arrays["C"], arrays["D"])

    def stiff_part(self, arrays: Arrays) -> tuple[Array, Array]:
        return -arrays["rate"], np.eye(len(arrays["rate"]))

    def _layer(self, ops: Ops, y: Array, z: Array, from_y: Array, from_z: Array) -> Array:
        return getattr(ops.xp, self.activation)(ops.linear(y, from_y) + ops.linear(z, from_z))
