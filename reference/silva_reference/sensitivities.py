"""The solution of y' = f(params, t, y) and its exact derivatives, from the variational equations.

Each derivative S of the state obeys S' = f_y S + f_p, whose right side is one complex step of f. The
derivatives in the times are closed forms: f at each output, and minus the transported f at the start.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from silva_reference.complex_step import STEP

Dynamics = Callable[[tuple[np.ndarray, ...], np.ndarray, np.ndarray], np.ndarray]
# About ten digits are left at the outputs. With less, rounding in a stiff right side stalls LSODA.
TOLERANCE = 1e-12


class Flow:
    """The states at `times`, from `start` at the first, as a function of (*params, start, times)."""

    def __init__(
        self, dynamics: Dynamics, params: Sequence[np.ndarray], start: np.ndarray, times: np.ndarray
    ) -> None:
        self.dynamics, self.params, self.start, self.times = dynamics, tuple(params), start, times

    def _integrate(
        self, rate: Callable[[np.ndarray, np.ndarray], np.ndarray], start: np.ndarray
    ) -> np.ndarray:
        from scipy.integrate import solve_ivp

        solved = solve_ivp(
            lambda t, state: rate(np.asarray(t), state.reshape(start.shape)).ravel(),
            self.times[[0, -1]],
            start.ravel(),
            "LSODA",
            self.times,
            rtol=TOLERANCE,
            atol=TOLERANCE / 10,
        )
        if not solved.success:
            raise ArithmeticError(f"the reference could not integrate this problem: {solved.message}")
        return solved.y.T.reshape(len(self.times), *start.shape)

    @cached_property
    def states(self) -> np.ndarray:
        return self._integrate(lambda t, y: self.dynamics(self.params, t, y), self.start)

    @cached_property
    def jacobians(self) -> list[np.ndarray]:
        """For each input, shaped (*input.shape, len(times), n)."""
        inputs = [*self.params, self.start]
        edges = np.cumsum([block.size for block in inputs])

        def split(flat: np.ndarray) -> list[np.ndarray]:
            parts = zip(np.split(flat, edges[:-1]), inputs, strict=True)
            return [part.reshape(block.shape + flat.shape[1:]) for part, block in parts]

        units, point = np.eye(edges[-1]), np.concatenate([block.ravel() for block in inputs])
        moved = [tuple(split(point + 1j * STEP * unit)[:-1]) for unit in units]

        def rate(t: np.ndarray, state: np.ndarray) -> np.ndarray:
            points = zip(moved, state[0] + 1j * STEP * state[1:], strict=True)
            rates = np.array([self.dynamics(params, t, y) for params, y in points])
            return np.vstack([rates[0].real, rates.imag / STEP])

        solved = self._integrate(rate, np.vstack([self.start, units[:, -self.start.size :]]))
        blocks = split(solved[:, 1:].swapaxes(0, 1))
        rates = [
            self.dynamics(self.params, np.asarray(t), y)
            for t, y in zip(self.times, solved[:, 0], strict=True)
        ]
        in_times = np.eye(len(rates))[:, :, None] * rates
        in_times[0] -= np.tensordot(rates[0], blocks[-1], 1)
        return [*blocks, in_times]

    @property
    def condition(self) -> float:
        """The most that a unit change of the start moves one of the states."""
        return float(np.linalg.norm(self.jacobians[-2], 2, axis=(0, 2)).max())

    def gradient(self, cotangent: np.ndarray) -> list[np.ndarray]:
        """Of <cotangent, states>, in each input."""
        return [np.tensordot(block, cotangent, 2) for block in self.jacobians]

    def tangent(self, direction: Sequence[np.ndarray]) -> np.ndarray:
        """Of the states, as the first inputs move along `direction`."""
        pairs = zip(direction, self.jacobians, strict=False)
        return np.sum([np.tensordot(along, block, along.ndim) for along, block in pairs], axis=0)
