"""Calling `physics_loss`, with or without a gradient."""

from functools import partial
from typing import Any

import numpy as np

from silva_bench.checks.answers import AMPLE, Solve
from silva_bench.frameworks import Array, Arrays
from silva_reference.physics import TERMS

Outputs = dict[str, Any]
# Unequal and not 1, so that a weight left out or put on the wrong term shows in the total.
PHYSICS_WEIGHT = 0.7
JACOBIAN_WEIGHT = 0.3


def inputs_for(
    times: np.ndarray, width: int, initial_time: float, initial_state: Any
) -> dict[str, np.ndarray]:
    return {
        "times": np.reshape(times, (-1, 1)),
        "z0": np.zeros((len(times), width)),
        "initial_time": np.full((1, 1), float(initial_time)),
        "initial_state": np.array([initial_state], dtype=float),
    }


def evaluate(
    arrays: Arrays,
    loss: Solve,
    params: Any,
    inputs: dict[str, Array],
    *,
    transition: Any,
    readout: Any,
    dynamics: Any,
    **settings: Any,
) -> Outputs:
    settings = (
        {"physics_weight": PHYSICS_WEIGHT, "jacobian_weight": 0.0, "max_iter": AMPLE} | settings | inputs
    )
    transition, readout, dynamics = (partial(each, arrays.xp) for each in (transition, readout, dynamics))
    return dict(loss(transition, readout, params, settings.pop("times"), dynamics, **settings))


def differentiate(
    arrays: Arrays, loss: Solve, params: Any, inputs: dict[str, Array], mix: Array, **settings: Any
) -> Outputs:
    """The gradient of `TERMS` weighted by `mix`, an input so that all terms share a compilation."""

    def terms(*params: Array) -> tuple[Array, Outputs]:
        outputs = evaluate(arrays, loss, params, inputs, **settings)
        present = [outputs.get(term, 0 * outputs["total"]) for term in TERMS]
        return arrays.xp.stack([arrays.xp.reshape(term, ()) for term in present]), outputs

    outputs, gradients = arrays.pullback(terms, params, mix)
    return outputs | {"gradients": gradients}


def only(term: str) -> np.ndarray:
    return np.eye(len(TERMS))[TERMS.index(term)]
