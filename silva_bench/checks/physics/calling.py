"""A physics loss. Its output is the vector of its `TERMS`, so that their gradients share a compilation."""

from functools import partial
from typing import Any

import numpy as np

from silva_bench.checks.answers import AMPLE
from silva_bench.checks.instance import Blocks, Result
from silva_bench.frameworks import Array
from silva_reference.physics import TERMS

# Unequal and not 1, so that a weight left out or put on the wrong term shows in the total.
PHYSICS_WEIGHT = 0.7
JACOBIAN_WEIGHT = 0.3


def collocation(times: np.ndarray, width: int, initial_time: float, initial_state: Any) -> Blocks:
    """The arrays that a loss takes besides its parameters."""
    return {
        "times": np.reshape(times, (-1, 1)),
        "z0": np.zeros((len(times), width)),
        "initial_time": np.full((1, 1), float(initial_time)),
        "initial_state": np.array([initial_state], dtype=float),
    }


def call_loss(
    xp: Any,
    loss: Any,
    inputs: Blocks,
    fixed: Blocks,
    *,
    transition: Any,
    readout: Any,
    dynamics: Any,
    **settings: Any,
) -> tuple[Array, Result]:
    settings = (
        {"physics_weight": PHYSICS_WEIGHT, "jacobian_weight": 0.0, "max_iter": AMPLE} | settings | fixed
    )
    transition, readout, dynamics = (partial(each, xp) for each in (transition, readout, dynamics))
    result = dict(
        loss(transition, readout, tuple(inputs.values()), settings.pop("times"), dynamics, **settings)
    )
    terms = [result.get(term, 0 * result["total"]) for term in TERMS]
    return xp.stack([xp.reshape(term, ()) for term in terms]), result


def only(term: str) -> np.ndarray:
    """The cotangent that picks one term."""
    return np.eye(len(TERMS))[TERMS.index(term)]
