"""The linear solve and the further layers, each under a squared-error loss or its own."""

from dataclasses import dataclass
from functools import partial

from silva_bench.frameworks import Array
from silva_bench.measuring.workloads.base import Named, Params, Solve, Workload, solution_of, squared_error
from silva_problems.registry import Namespace

GRAPH_SCALES = (0.05, 0.1, 0.1)
MIRROR_STEP = 0.1


@dataclass(frozen=True)
class LinearSolve(Workload):
    function = "linear_solve"

    def loss(self, xp: Namespace, solve: Solve, params: Params, inputs: Named) -> Array:
        return squared_error(
            solution_of(solve(partial(self.equations.equation, xp), params, params[-1])), inputs
        )


@dataclass(frozen=True)
class Factor(Workload):
    function = "factor_solve"
    condition = 4.0

    unknown: str = "state"
    method: str = "root"

    @property
    def name(self) -> str:
        return f"{self.unknown}-{self.method.replace('_', '-')}"

    def loss(self, xp: Namespace, solve: Solve, params: Params, inputs: Named) -> Array:
        arguments = partial(self.equations.equation, xp), params, params[-1], inputs["start"]
        solution = solve(*arguments, unknown=self.unknown, method=self.method, regularization=0.0)
        return squared_error(solution["value"], inputs)


@dataclass(frozen=True)
class Graph(Workload):
    """`batch` counts the nodes."""

    function = "graph_equilibrium"

    def loss(self, xp: Namespace, solve: Solve, params: Params, inputs: Named) -> Array:
        solution = solve(
            dict(zip(self._drawn[0], params, strict=True)),
            inputs["x"],
            inputs["edge_index"],
            edge_weight=inputs["edge_weight"],
            edge_velocity=inputs["edge_velocity"],
            scales=GRAPH_SCALES,
            activation=partial(self.equations.equation, xp),
        )
        return squared_error(solution["output"], inputs)


@dataclass(frozen=True)
class Mirror(Workload):
    function = "mirror_equilibrium"
    condition = 1 / MIRROR_STEP

    def loss(self, xp: Namespace, solve: Solve, params: Params, inputs: Named) -> Array:
        regularizer = partial(self.equations.equation, xp)
        solution = solve(
            inputs["operator"], params[-1], regularizer, params, inputs["start"], step_size=MIRROR_STEP
        )
        return squared_error(solution["output"], inputs)


@dataclass(frozen=True)
class Adversarial(Workload):
    function = "adversarial_loss"

    def loss(self, xp: Namespace, solve: Solve, params: Params, inputs: Named) -> Array:
        discriminator = partial(self.equations.equation, xp)
        terms = solve(discriminator, params, inputs["residual"], reference=None, instance_noise=0.0)
        return terms["generator"] + terms["discriminator"]
