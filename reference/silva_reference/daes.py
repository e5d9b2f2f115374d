"""Exact solutions of DAEs that start at t = 0, as (times, components) arrays with y before z."""

import numpy as np

from silva_reference import odes


def linear(
    a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray, start: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """y' = Ay + Bz, 0 = Cy + Dz."""
    gain = -np.linalg.solve(d, c)
    y = odes.linear((a + b @ gain).tolist(), start.tolist(), times)
    return np.hstack([y, y @ gain.T])


def half_rate_decay(times: np.ndarray) -> np.ndarray:
    return np.outer(np.exp(-times / 2), [1.0, 0.5])


def circle(times: np.ndarray) -> np.ndarray:
    return np.column_stack([np.sin(times), np.cos(times)])


def kaps(times: np.ndarray) -> np.ndarray:
    return np.exp(np.outer(times, [-2.0, -1.0]))


def prothero_robinson(times: np.ndarray) -> np.ndarray:
    return np.outer(np.sin(times), [1.0, 1.0])


def fisher_wave(nodes: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The travelling wave of u_t = u_xx + u(1 - u) itself, not of a discretisation."""
    return (1 + np.exp(nodes / np.sqrt(6) - 5 * times[:, None] / 6)) ** -2.0
