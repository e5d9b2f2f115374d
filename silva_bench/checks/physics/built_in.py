"""The transition and readout that a physics-informed layer has when it is given none."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from silva_bench.checks.answers import AMPLE
from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.instance import Blocks, Instance
from silva_bench.records import Record
from silva_reference.implicit import Solve

STATE, HIDDEN, OUTPUTS, POINTS = 3, 4, 2, 3
# Not the default, so that it must be passed on.
STATE_SCALE = 0.3
SHAPES = {
    "source": (STATE, 1),
    "inner": (HIDDEN, STATE),
    "outer": (STATE, HIDDEN),
    "readout": (OUTPUTS, STATE),
}


def _call(xp: Any, function: Any, inputs: Blocks, fixed: tuple, **settings: Any) -> Any:
    weights = {name: value for name, value in inputs.items() if name != "times"}
    result = function(weights, inputs["times"], state_scale=STATE_SCALE, max_iter=AMPLE, **settings)
    return xp.concat([result["prediction"], result["time_derivative"]], axis=1), result


def _model(solve: Solve, *inputs: np.ndarray) -> np.ndarray:
    source, source_bias, inner, inner_bias, outer, outer_bias, readout, readout_bias, times = inputs

    def at(time: np.ndarray) -> np.ndarray:
        def transition(z: np.ndarray) -> np.ndarray:
            mixed = outer @ np.tanh(inner @ z + inner_bias) + outer_bias
            return np.tanh(source @ time + source_bias + STATE_SCALE * mixed)

        z = solve(lambda z: z - transition(z), np.zeros(STATE))
        slope, hidden_slope = 1 - z**2, 1 - np.tanh(inner @ z + inner_bias) ** 2
        jacobian = STATE_SCALE * slope[:, None] * (outer * hidden_slope) @ inner
        rate = np.linalg.solve(np.eye(STATE) - jacobian, slope * source[:, 0])
        return np.concatenate([readout @ z + readout_bias, readout @ rate])

    return np.array([at(time) for time in times])


@check("built-in-layers", "physics_prediction")
def built_in_layers(context: CheckContext) -> Iterator[Record]:
    """The built-in transition and readout: prediction, time derivative, and their gradient in each weight."""
    inputs = {}
    for name, shape in SHAPES.items():
        inputs[name] = context.rng.uniform(-0.8, 0.8, shape)
        inputs[f"{name}_bias"] = context.rng.uniform(-0.5, 0.5, shape[0])
    instance = Instance(context, _call, _model, inputs | {"times": context.rng.uniform(0, 1, (POINTS, 1))})
    result = instance.differentiate()
    yield context.compare(
        "prediction and time derivative", result["output"], instance.expected_output, instance.bound(1)
    )
    yield from instance.judge_gradient("gradient", result, order=2)
