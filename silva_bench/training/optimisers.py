"""Library optimisers over a flat NumPy vector. Each calls `watch(weights)` once per step."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import scipy.optimize

Vector = np.ndarray
Watch = Callable[[Vector], None]

# Adam's rate falls along a cosine to this share of the first.
FINAL_RATE = 0.01


def least_squares(evaluate: Callable[[Vector], Any], start: Vector, steps: int, watch: Watch) -> Vector:
    """`evaluate` gives the residuals and their Jacobian; a step to NaN residuals is retried shorter."""
    last: dict[bytes, Any] = {}

    def both(weights: Vector) -> Any:
        if weights.tobytes() not in last:
            last.clear()
            last[weights.tobytes()] = evaluate(weights)
        return last[weights.tobytes()]

    def jacobian(weights: Vector) -> np.ndarray:
        watch(weights)
        return both(weights)[1]

    if not all(np.isfinite(part).all() for part in both(start)):
        return start
    return scipy.optimize.least_squares(
        lambda weights: both(weights)[0], start, jacobian, max_nfev=steps, ftol=None, xtol=1e-15, gtol=None
    ).x


def bfgs(evaluate: Callable[[Vector], Any], start: Vector, steps: int, watch: Watch) -> Vector:
    """`evaluate` gives the loss and its gradient."""

    def finite(weights: Vector) -> Any:
        loss, gradient = evaluate(weights)
        return (float(loss), gradient) if np.isfinite(loss) else (np.inf, np.zeros_like(weights))

    options = {"maxiter": steps, "gtol": 0.0}
    return scipy.optimize.minimize(finite, start, jac=True, method="BFGS", callback=watch, options=options).x


def adam(
    backend: str, gradient: Callable[[Vector], Vector], start: Vector, steps: int, rate: float, watch: Watch
) -> Vector:
    """The backend's own Adam. It stops early at a gradient that is not finite."""
    update = {"torch": _torch_adam, "jax": _optax_adam}[backend](start, steps, rate)
    weights = start
    for _ in range(steps):
        found = gradient(weights)
        if not np.isfinite(found).all():
            break
        weights = update(found)
        watch(weights)
    return weights


def _torch_adam(start: Vector, steps: int, rate: float) -> Callable[[Vector], Vector]:
    import torch

    weights = torch.tensor(start)
    optimiser = torch.optim.Adam([weights], rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps, FINAL_RATE * rate)

    def update(gradient: Vector) -> Vector:
        weights.grad = torch.tensor(gradient)
        optimiser.step()
        schedule.step()
        return weights.numpy().copy()

    return update


def _optax_adam(start: Vector, steps: int, rate: float) -> Callable[[Vector], Vector]:
    initialise, step = _optax_programs(steps, rate)
    weights, state = start, initialise(start)

    def update(gradient: Vector) -> Vector:
        nonlocal weights, state
        weights, state = step(weights, state, gradient)
        return np.asarray(weights, float)

    return update


@cache
def _optax_programs(steps: int, rate: float) -> tuple[Any, Any]:
    import jax
    import optax

    optimiser = optax.adam(optax.cosine_decay_schedule(rate, steps, FINAL_RATE))

    def step(weights: Any, state: Any, gradient: Any) -> Any:
        change, state = optimiser.update(gradient, state)
        return optax.apply_updates(weights, change), state

    return optimiser.init, jax.jit(step)
