"""Stiff ODEs with parameters, for timing. Each is scaled so that one tolerance suits all its entries.

The small ones are from Hairer and Wanner, Solving Ordinary Differential Equations II,
sections IV.1 and IV.10. Their rates get factors of 1, so that one gradient's entries are comparable.
"""

from collections.abc import Callable

import numpy as np

from silva_problems.dae_published import HIRES_RATES
from silva_problems.registry import Array, Namespace, constant, register
from silva_problems.sized_layers import Drawn, SizedLayer

Params = tuple[Array, ...]
OUTPUTS = 11


def _robertson(xp: Namespace, params: Params, t: Array, y: Array) -> Array:
    """The second species is in units of 1e-4."""
    (k,) = params
    exchange, loss = 0.04 * k[0] * y[0] - k[1] * y[1] * y[2], 0.3 * k[2] * y[1] ** 2
    return xp.stack([-exchange, 1e4 * (exchange - loss), loss])


def _hires(xp: Namespace, params: Params, t: Array, y: Array) -> Array:
    linear, supply, binding = (constant(xp, rates, y) for rates in HIRES_RATES.values())
    return linear @ (params[0] * y) + supply + binding * (params[1] * y[5] * y[7])


def _van_der_pol(xp: Namespace, params: Params, t: Array, y: Array) -> Array:
    (k,) = params
    return xp.stack([y[1], 1e4 * k[0] * ((k[1] - y[0] ** 2) * y[1] - y[0])])


def _oregonator(xp: Namespace, params: Params, t: Array, y: Array) -> Array:
    """Cells on a ring, which exchange the third species. The three are in units of 1e3, 1e2 and 1e3."""
    (k,), cells = params, xp.reshape(y, (3, -1))
    a, b, c = 1e3 * cells[0], 1e2 * cells[1], 1e3 * cells[2]
    first, second = 77.27 * (b + a * (1 - 8.375e-6 * a - b)), (c - (1 + a) * b) / 77.27
    third = 0.161 * k[2] * (a - c) + 0.1 * k[3] * (xp.roll(c, 1) - c)
    return xp.concat([k[0] * first / 1e3, k[1] * second / 1e2, third / 1e3])


def _draw_oregonator(rng: np.random.Generator, width: int, batch: int) -> Drawn:
    y0 = np.array([[1e-3], [2e-2], [3e-3]]) * rng.uniform(0.9, 1.1, (3, max(width // 3, 1)))
    return {"rates": np.ones(4), "y0": y0.ravel()}, {"times": np.linspace(0, 60, OUTPUTS)}


def _allen_cahn(xp: Namespace, params: Params, t: Array, u: Array) -> Array:
    diffusion, growth = params
    curvature = u.shape[0] ** 2 * (xp.roll(u, 1) - 2 * u + xp.roll(u, -1))
    return 0.01 * diffusion * curvature + growth * u * (1 - u * u)


def _draw_allen_cahn(rng: np.random.Generator, width: int, batch: int) -> Drawn:
    x = 2 * np.pi * np.arange(width) / width
    params = {"diffusion": np.ones(1), "growth": rng.uniform(0.9, 1.1, width)}
    return params | {"y0": 0.1 + 0.6 * np.sin(x) + 0.2 * np.cos(3 * x)}, {
        "times": np.linspace(0, 20, OUTPUTS)
    }


def _relaxing_network(xp: Namespace, params: Params, t: Array, y: Array) -> Array:
    weights, drive, log_rates = params
    return xp.exp(log_rates) * (xp.tanh(weights @ y + drive * xp.sin(t)) - y)


def _draw_network(rng: np.random.Generator, width: int, batch: int) -> Drawn:
    params = {
        "weights": rng.normal(size=(width, width)) / (2 * np.sqrt(width)),
        "drive": rng.normal(size=width),
        "log_rates": np.linspace(0, np.log(1e4), width),
    }
    return params | {"y0": rng.normal(size=width)}, {"times": np.linspace(0, 5, OUTPUTS)}


def _at(start: list[float], times: np.ndarray, **factors: int) -> Callable[..., Drawn]:
    params = {name: np.ones(count) for name, count in factors.items()} | {"y0": np.array(start, float)}
    return lambda rng, width, batch: (params, {"times": times})


for _name, _summary, _equation, _draw in (
    (
        "robertson",
        "Robertson's kinetics to t = 1e5, 3 states",
        _robertson,
        _at([1, 0, 0], np.r_[0, np.logspace(-4, 5, OUTPUTS - 1)], rates=3),
    ),
    (
        "hires",
        "HIRES plant photomorphogenesis, 8 states",
        _hires,
        _at([1, 0, 0, 0, 0, 0, 0, 0.0057], np.linspace(0, 321.8122, OUTPUTS), rates=8, binding=1),
    ),
    (
        "van-der-pol",
        "one period of Van der Pol at stiffness 1e4",
        _van_der_pol,
        _at([2, 0], np.linspace(0, 2, OUTPUTS), factors=2),
    ),
    ("oregonator", "one firing of a ring of Oregonators; any multiple of 3", _oregonator, _draw_oregonator),
    ("allen-cahn", "the Allen-Cahn equation on a ring; any size", _allen_cahn, _draw_allen_cahn),
    ("relaxing", "a driven network with rates from 1 to 1e4; any size", _relaxing_network, _draw_network),
):
    register(
        SizedLayer(name=f"ode-{_name}", summary=_summary, construction="ode", equation=_equation, draw=_draw)
    )
