"""Small models with what real ones have, as `(xp, params, t, y, z[, args])` for one sample, and solutions.

Each solution is `(len(times), batch, entries)`, y before z, and accepts complex arrays.
"""

import numpy as np

from silva_problems.registry import Array, Namespace, constant

Params = tuple[Array, ...]


def valve_dynamics(xp: Namespace, params: Params, t: Array, y: dict, z: tuple, size: Array) -> dict:
    """A tank drains into another through a valve, which opens twice as wide at a jump."""
    return {"tank": -z[0], "sump": [z[0][0] / 2]}


def valve_constraint(xp: Namespace, params: Params, t: Array, y: dict, z: tuple, size: Array) -> tuple:
    rate, jump = params
    flow = rate * size * (2 + t) * y["tank"] * (1 + (t >= jump[0]))
    return (z[0] + z[0] ** 3 - flow - flow**3,)


def valve_solution(rate: Array, jump: Array, tank: Array, sizes: Array, times: Array) -> Array:
    """An output on the jump belongs to the piece before it. The sump starts empty."""
    t, falling = times[:, None], times[-1].real < times[0].real
    wide = (t.real >= jump.real) if falling else (t.real > jump.real)
    opened = (2 + t) ** 2 / 2 + wide * ((2 + t) ** 2 - (2 + jump) ** 2) / 2
    level = tank[:, 0] * np.exp(-rate * sizes * (opened - opened[0]))
    return np.stack([level, (tank[:, 0] - level) / 2, rate * sizes * (2 + t) * level * (1 + wide)], axis=2)


# Three circuit equations in mixed coordinates, one of them in units of 1e-12.
TO_MODES = np.array([[1.0, 0.5, -0.25], [-0.5, 1.0, 0.5], [0.25, 0.0, 2.0]])
TO_EQUATIONS = np.array([[2.0, 1.0, 0.5], [-1e-12, 3e-12, 1e-12], [0.5, -1.0, 1.0]])


def circuit_mass(last: float) -> np.ndarray:
    return TO_EQUATIONS @ np.diag([1.0, 1.0, last]) @ TO_MODES


def circuit_dynamics(xp: Namespace, params: Params, t: Array, y: Array, z: Array) -> Array:
    """Two modes decay. The last one follows the first with a lag, which is its entry of the mass."""
    (rates,), modes = params, constant(xp, TO_MODES, y) @ y
    return constant(xp, TO_EQUATIONS, y) @ xp.stack([-rates[0] * modes[0], -z[0], modes[0] - modes[2]])


def circuit_constraint(xp: Namespace, params: Params, t: Array, y: Array, z: Array) -> Array:
    return z - params[0][1] * (constant(xp, TO_MODES, y) @ y)[1]


def circuit_solution(lag: float, rates: Array, y0: Array, times: Array) -> Array:
    t, (first, second, last) = (times - times[0])[:, None], TO_MODES @ y0.T
    driving, other = first * np.exp(-rates[0] * t), second * np.exp(-rates[1] * t)
    gain = 1 / (1 - lag * rates[0])
    following = gain * driving + ((last - gain * first) * np.exp(-t / lag) if lag else 0)
    y = np.stack([driving, other, following], axis=2) @ np.linalg.inv(TO_MODES).T
    return np.concatenate([y, rates[1] * other[..., None]], axis=2)


SWING, FORCING = 30.0, 40.0


def resting_dynamics(xp: Namespace, params: Params, t: Array, y: Array, z: Array) -> Array:
    """A slow decay beside an oscillator, and an input with the amplitude `params[0]`."""
    return xp.stack([-y[0] / 8, SWING * y[2], -SWING * y[1], params[0][0] * xp.cos(FORCING * t)])


def resting_solution(amplitude: Array, y0: Array, times: Array) -> Array:
    t, (slow, x, v, driven) = times[:, None], y0.T
    cos, sin = np.cos(SWING * t), np.sin(SWING * t)
    driven = driven + amplitude * np.sin(FORCING * t) / FORCING
    return np.stack([slow * np.exp(-t / 8), x * cos + v * sin, v * cos - x * sin, driven], axis=2)


def tracking_dynamics(xp: Namespace, params: Params, t: Array, y: Array, z: Array) -> Array:
    """Prothero and Robinson's problem, whose solution is sin t at any stiffness."""
    return params[0] * (xp.sin(t) - y) + xp.cos(t)


def tracking_solution(stiffness: Array, y0: Array, times: Array) -> Array:
    return np.sin(times)[:, None, None] + 0 * y0


def fold_dynamics(xp: Namespace, params: Params, t: Array, y: Array, z: Array, pull: Array) -> Array:
    return -params[0] * pull[:1] + 0 * y


def fold_constraint(xp: Namespace, params: Params, t: Array, y: Array, z: Array, pull: Array) -> Array:
    """z = sqrt(y), which ends as y reaches 0. If `pull[1]` is 0 it does not determine z."""
    return pull[1] * z * z - y
