"""Published stiff problems, each with a graded grid on which Radau IIA of order 5 gives 7 correct digits."""

from dataclasses import dataclass

import numpy as np

from silva_problems.daes import DaeProblem, Equations, Params
from silva_problems.registry import Array, Namespace, Problem, register
from silva_reference import published


@dataclass(frozen=True, kw_only=True, eq=False)
class PublishedProblem(Problem):
    dae: DaeProblem
    times: np.ndarray
    end_values: tuple[float, ...]
    constructions = ("dae",)


def _akzo_nobel(xp: Namespace, params: Params, t: Array, y: Array, z: Array) -> Array:
    root = xp.sqrt(y[1])
    r1, r2, r3 = 18.7 * y[0] ** 4 * root, 0.58 * y[2] * y[3], 0.58 / 34.4 * y[0] * y[4]
    r4, r5 = 0.09 * y[0] * y[3] ** 2, 0.42 * z[0] ** 2 * root
    inflow = 3.3 * (0.9 / 737 - y[1])
    return xp.stack(
        [r2 - 2 * r1 - r3 - r4, inflow - r1 / 2 - r4 - r5 / 2, r1 - r2 + r3, r3 - r2 - 2 * r4, r2 - r3 + r5]
    )


def _akzo_equilibrium(xp: Namespace, params: Params, t: Array, y: Array, z: Array) -> Array:
    return 115.83 * y[0] * y[3] - z


def _rober(xp: Namespace, params: Params, t: Array, y: Array, z: Array) -> Array:
    # Computed once, so that its rounding error cancels in the slow variable y1 + y2.
    exchange = 0.04 * y[0] - 1e4 * y[1] * z[0]
    return xp.stack([-exchange, exchange - 3e7 * y[1] ** 2])


def _rober_mass(xp: Namespace, params: Params, t: Array, y: Array, z: Array) -> Array:
    return y[0] + y[1] + z - 1


def _hires(xp: Namespace, params: Params, t: Array, y: Array, z: Array) -> Array:
    linear, supply, binding = params
    return linear @ y + supply + binding * y[5] * y[7]


HIRES_RATES = {
    "linear": np.array(
        [
            [-1.71, 0.43, 8.32, 0, 0, 0, 0, 0],
            [1.71, -8.75, 0, 0, 0, 0, 0, 0],
            [0, 0, -10.03, 0.43, 0.035, 0, 0, 0],
            [0, 8.32, 1.71, -1.12, 0, 0, 0, 0],
            [0, 0, 0, 0, -1.745, 0.43, 0.43, 0],
            [0, 0, 0, 0.69, 1.71, -0.43, 0.69, 0],
            [0, 0, 0, 0, 0, 0, -1.81, 0],
            [0, 0, 0, 0, 0, 0, 1.81, 0],
        ]
    ),
    "supply": np.array([0.0007, 0, 0, 0, 0, 0, 0, 0]),
    "binding": np.array([0, 0, 0, 0, 0, -280.0, 280, -280]),
}
SUSCEPTANCE, V1, V2 = 10.0, 1.02, 1.05


def _swing(xp: Namespace, params: Params, t: Array, y: Array, z: Array) -> Array:
    w1, w2, d2, d3 = (y[index] for index in range(4))
    transfer = SUSCEPTANCE * V2 * z[0] * xp.sin(d2 - d3)
    generator = SUSCEPTANCE * V1 * V2 * xp.sin(d2) + transfer - 2
    load = SUSCEPTANCE * V1 * z[0] * xp.sin(d3) - transfer + 3
    return xp.stack(
        [
            (generator + load - 0.05 * w1) / 0.052,
            -(generator + 0.05 * w2) / 0.0531,
            w2 - w1,
            -w1 - load / 0.005,
        ]
    )


def _reactive_power(xp: Namespace, params: Params, t: Array, y: Array, z: Array) -> Array:
    return SUSCEPTANCE * (V1 * xp.cos(y[3]) + V2 * xp.cos(y[3] - y[2]) - 2 * z) - 0.1 / z


def _graded(first_step: float, *stretches: tuple[str, float, int]) -> np.ndarray:
    """Stretches (spacing, end, steps) after one first step; the spacing is "even" or "geometric"."""
    times = [0.0, first_step]
    for spacing, end, steps in stretches:
        times.extend((np.linspace if spacing == "even" else np.geomspace)(times[-1], end, steps + 1)[1:])
    return np.array(times)


def _publish(dae: DaeProblem, end_values: tuple[float, ...], times: np.ndarray) -> None:
    register(
        PublishedProblem(name=dae.name, summary=dae.summary, dae=dae, times=times, end_values=end_values)
    )


_publish(
    DaeProblem(
        name="akzo-nobel",
        summary="the Akzo Nobel reactor, 5 + 1 states; published values at t = 180",
        equations=Equations(_akzo_nobel, _akzo_equilibrium),
        differential=(0.444, 0.00123, 0.0, 0.007, 0.0),
        algebraic=(0.35999964,),
    ),
    published.AKZO_NOBEL,
    _graded(0.05, ("geometric", 20, 31), ("even", 180, 32)),
)
_publish(
    DaeProblem(
        name="hires",
        summary="HIRES plant photomorphogenesis, 8 states; published values at t = 321.8122",
        equations=Equations(_hires),
        parameters=HIRES_RATES,
        differential=(1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0057),
    ),
    published.HIRES,
    _graded(0.04, ("geometric", 20, 55), ("even", 260, 40), ("even", 321.8122, 100)),
)
_publish(
    DaeProblem(
        name="rober",
        summary="Robertson's kinetics, 2 + 1 states; published values at t = 1e11",
        equations=Equations(_rober, _rober_mass),
        differential=(1.0, 0.0),
        algebraic=(0.0,),
    ),
    published.ROBER,
    _graded(1e-4, ("geometric", 1e7, 79), ("geometric", 1e11, 40)),
)
_publish(
    DaeProblem(
        name="power-network",
        summary="the three-bus power network of DAE-PINN, 4 + 1 states; a tight SciPy solve at t = 8",
        equations=Equations(_swing, _reactive_power),
        differential=(0.0, 0.0, 0.1, 0.1),
        algebraic=(1.02758635317235,),
    ),
    published.POWER_NETWORK,
    _graded(2e-5, ("geometric", 0.02, 39), ("even", 8, 2800)),
)
