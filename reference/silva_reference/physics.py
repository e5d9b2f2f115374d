"""The physics loss of z = tanh(t source + bias + outer tanh(inner z + inner_bias)), read out through sin(z).

Jacobians are written out, so that every term is an analytic function of the parameters and its
gradient is one complex step away.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from silva_reference.complex_step import Inputs
from silva_reference.fixed_points import find_root, solve_rows

TERMS = ("initial", "residual", "jacobian", "total")


def _linearise(params: Inputs, z: np.ndarray, t: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """f, df/dz and df/dt."""
    source, bias, inner, inner_bias, outer = params[:5]
    hidden = np.tanh(z @ inner.T + inner_bias)
    value = np.tanh(t * source + bias + hidden @ outer.T)
    slope = 1 - value**2
    return value, slope[:, :, None] * (outer * (1 - hidden**2)[:, None, :]) @ inner, slope * source


@dataclass(frozen=True, kw_only=True)
class PhysicsLoss:
    params: Inputs
    dynamics: Callable[[np.ndarray, np.ndarray], np.ndarray]
    times: np.ndarray
    initial_time: np.ndarray
    initial_state: np.ndarray
    probes: np.ndarray
    physics_weight: float
    jacobian_weight: float

    @cached_property
    def _all_times(self) -> np.ndarray:
        return np.concatenate([self.initial_time, self.times])

    @cached_property
    def root(self) -> np.ndarray:
        """At the initial time, then at each collocation time."""
        start = np.zeros((len(self._all_times), len(self.params[0])))
        return find_root(lambda params, z: _linearise(params, z, self._all_times)[0], self.params, start)

    @cached_property
    def _inverse(self) -> np.ndarray:
        jacobian = _linearise(self.params, self.root, self._all_times)[1]
        return np.linalg.inv(np.eye(self.root.shape[1]) - jacobian)

    @property
    def condition(self) -> float:
        return float(np.linalg.norm(self._inverse, 2, axis=(1, 2)).max())

    @property
    def uncancelled_rate(self) -> float:
        """The size of the time derivative if nothing cancelled in the readout."""
        in_time = _linearise(self.params, self.root, self._all_times)[2]
        state_rate = np.einsum("mij,mj->mi", self._inverse, in_time)[1:]
        return float(np.linalg.norm(self.params[5], 2) * np.linalg.norm(state_rate))

    def evaluate(self, params: Inputs, through_root: str = "implicit") -> dict[str, np.ndarray]:
        """Everything at parameters a complex step away from `self.params`.

        `through_root` is how z* follows them: "implicit", "jfb" (one application of f), "detached", or
        "prediction only" (implicitly, but detached in the time derivative and the Jacobian term).
        """
        change = _linearise(params, self.root, self._all_times)[0] - self.root
        newton_step = np.einsum("mij,mj->mi", self._inverse, change)
        z = self.root + {"jfb": change, "detached": 0}.get(through_root, newton_step)
        linearised_at = (self.root if through_root == "prediction only" else z)[1:]
        _, jacobian, in_time = _linearise(params, linearised_at, self.times)
        readout, readout_bias = params[5:]
        output = np.sin(z) @ readout.T + readout_bias
        rate = (np.cos(linearised_at) * solve_rows(np.eye(z.shape[1]) - jacobian, in_time)) @ readout.T
        initial = np.sum((output[:1] - self.initial_state) ** 2)
        residual = np.sum((rate - self.dynamics(self.times, output[1:])) ** 2, axis=-1).mean()
        penalty = np.sum(np.einsum("mji,smj->smi", jacobian, self.probes) ** 2, axis=-1).mean()
        return {
            "prediction": output[1:],
            "time_derivative": rate,
            "initial": initial,
            "residual": residual,
            "jacobian": penalty,
            "total": initial + self.physics_weight * residual + self.jacobian_weight * penalty,
        }
