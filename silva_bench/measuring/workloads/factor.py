"""A factor z = cell(z, x), solved for its state or for its input."""

from dataclasses import dataclass

import numpy as np

from silva_bench.measuring.workloads.base import (
    NUMPY,
    Array,
    Arrays,
    Ops,
    Solve,
    Workload,
    iterate,
    ring,
    ring_weights,
    squared_error,
)


@dataclass(frozen=True, kw_only=True)
class Factor(Workload):
    """The cell is tanh(ring(z) + x + ring(x)), so each side has exactly one solution given the other."""

    construction = "factor"
    unknown: str = "state"
    method: str = "root"

    @property
    def name(self) -> str:
        return f"{self.unknown}-{self.method.replace('_', '-')}"

    @property
    def condition(self) -> float:
        return 4.0

    def draw(self, random: np.random.Generator) -> tuple[Arrays, Arrays]:
        shape = (self.batch, self.width)
        parameters = {name: ring_weights(random, self.width, 0.5) for name in ("from_z", "from_x")}
        parameters["given"] = random.uniform(-0.5, 0.5, shape)
        return parameters, {"start": np.zeros(shape), "target": random.normal(size=shape)}

    def cell(self, ops: Ops, z: Array, x: Array, arrays: Arrays) -> Array:
        return ops.xp.tanh(ring(ops, arrays["from_z"], z) + x + ring(ops, arrays["from_x"], x))

    def loss(self, ops: Ops, solve: Solve, arrays: Arrays) -> Array:
        solution = solve(
            self.taking_params(self.cell, ops, arrays),
            self.params(arrays),
            arrays["given"],
            arrays["start"],
            unknown=self.unknown,
            method=self.method,
            regularization=0.0,
        )
        return squared_error(solution["value"], arrays)

    def reference_loss(self, arrays: Arrays) -> Array:
        given = arrays["given"]

        def step(value: Array) -> Array:
            if self.unknown == "state":
                return self.cell(NUMPY, value, given, arrays)
            return (
                np.arctanh(given)
                - ring(NUMPY, arrays["from_z"], given)
                - ring(NUMPY, arrays["from_x"], value)
            )

        return squared_error(iterate(step, arrays["start"]), arrays)
