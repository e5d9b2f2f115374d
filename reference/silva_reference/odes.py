"""Solutions of initial-value problems that start at t = 0, as (times, components) arrays."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from silva_reference.implicit import newton


def linear(matrix: Sequence[Sequence[float]], start: Sequence[float], times: np.ndarray) -> np.ndarray:
    from scipy.linalg import expm

    return expm(np.reshape(times, (-1, 1, 1)) * np.asarray(matrix)) @ np.asarray(start)


def reaction_diffusion_modes(
    diffusion: float, decay: float, start: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """Rates and amplitudes for the three-point Laplacian with zero ends, whose eigenvectors are sines."""
    cells = len(start) + 1
    index = np.arange(1, cells)
    modes = np.sqrt(2 / cells) * np.sin(np.pi * np.outer(index, index) / cells)
    rates = -4 * diffusion * cells**2 * np.sin(np.pi * index / (2 * cells)) ** 2 - decay
    return rates, (modes @ np.asarray(start))[:, None] * modes


def sum_of_exponentials(rates: np.ndarray, amplitudes: np.ndarray, times: np.ndarray) -> np.ndarray:
    return np.exp(np.outer(times, rates)) @ amplitudes


def integrate(
    dynamics: Callable[[float, np.ndarray], np.ndarray], start: Sequence[float], times: np.ndarray
) -> np.ndarray:
    """A non-stiff problem with no closed form, to about 12 digits."""
    from scipy.integrate import solve_ivp

    times = np.ravel(times)
    solved = solve_ivp(dynamics, (0, times.max()), start, "DOP853", dense_output=True, rtol=1e-13, atol=1e-15)
    return solved.sol(times).T


def radau_steps(
    dynamics: Callable[..., np.ndarray],
    constraint: Callable[..., np.ndarray] | None,
    start: Sequence[float],
    guess: Sequence[float],
    span: np.ndarray,
    rtol: float,
    atol: float,
) -> int:
    """Those that SciPy's Radau accepts. It solves only ODEs, so the constraint is solved inside the rate."""
    from scipy.integrate import solve_ivp

    z = np.array(guess)

    def rate(t: float, y: np.ndarray) -> np.ndarray:
        nonlocal z
        if constraint:
            z = newton(partial(constraint, t, y), z)
        return dynamics(t, y, z)

    return len(solve_ivp(rate, span, start, "Radau", rtol=rtol, atol=atol).t) - 1
