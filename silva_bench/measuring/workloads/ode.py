"""An initial-value problem, under the mean square of its trajectory. It has one row."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from silva_bench.checks.ode.instance import BUDGET, LOCAL_ERRORS, reverse_mode
from silva_bench.checks.problems import forms_of
from silva_bench.frameworks import Array
from silva_bench.measuring.workloads.base import Named, Params, Solve, Workload, solution_of
from silva_bench.subjects import Mode, Subject
from silva_problems import OdeProblem
from silva_problems.registry import Namespace
from silva_problems.sized_layers import SizedLayer

OUTPUTS = 11


@dataclass(frozen=True)
class Ode(Workload):
    """The start is the last parameter, and of an `OdeProblem` the only one."""

    function = "ode_solve"
    # As in the gate, each integration adds up this many local errors.
    condition = LOCAL_ERRORS

    @cached_property
    def equations(self) -> Any:
        return next(form for form in forms_of(self.problem) if isinstance(form, OdeProblem | SizedLayer))

    def ample_iterations(self, tol: float) -> int:
        return BUDGET

    def modes(self, subject: Subject) -> dict[str, Mode]:
        return {name: mode for name, mode in super().modes(subject).items() if reverse_mode(mode)}

    def draw(self, rng: np.random.Generator) -> tuple[Named, Named]:
        if isinstance(ode := self.equations, OdeProblem):
            times = np.array(ode.times or np.linspace(*ode.span, OUTPUTS), float)
            return {"y0": np.array(ode.initial_state, float)}, {"times": times}
        return super().draw(rng)

    def loss(self, xp: Namespace, solve: Solve, params: Params, inputs: Named) -> Array:
        def without_parameters(params: Params, t: Array, y: Array) -> Array:
            return self.equations.dynamics(xp, xp.reshape(t, (1,)), y)

        sized = isinstance(self.equations, SizedLayer)
        dynamics = partial(self.equations.equation, xp) if sized else without_parameters
        return (solution_of(solve(dynamics, params[:-1], params[-1], inputs["times"]))[1:] ** 2).mean()
