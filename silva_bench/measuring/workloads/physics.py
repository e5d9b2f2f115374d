"""The physics loss of an ODE, on a registered network. `batch` counts the collocation points."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from silva_bench.checks.problems import load_problem
from silva_bench.frameworks import Array
from silva_bench.measuring.workloads.base import Named, Params, Solve, Workload
from silva_problems import OdeProblem
from silva_problems.registry import Namespace
from silva_problems.sized_layers import readout


@dataclass(frozen=True)
class Physics(Workload):
    function = "physics_loss"
    derivative_order = 2

    ode: str = ""
    """A registered name or `FILE.py:NAME`, which then names the workload. Without one it is van der Pol's."""

    @cached_property
    def _ode(self) -> OdeProblem:
        return load_problem(self.ode or "van-der-pol", OdeProblem)

    @property
    def name(self) -> str:
        return self._ode.name if self.ode else super().name

    @property
    def specs(self) -> tuple[str, ...]:
        return self.problem, self.ode

    def draw(self, rng: np.random.Generator) -> tuple[Named, Named]:
        state, times = self._ode.initial_state, np.linspace(*self._ode.span, self.batch)[:, None]
        params, inputs = self.equations.draw(rng, self.width, self.batch, len(state))
        initial = {"initial_time": times[:1], "initial_state": np.array([state], float)}
        return params, inputs | initial | {"times": times}

    def transition(self, xp: Namespace, params: Params, inputs: Named) -> Array:
        """One bare evaluation."""
        return self.equations.equation(xp, params, inputs["start"], inputs["times"])

    def loss(self, xp: Namespace, solve: Solve, params: Params, inputs: Named) -> Array:
        return solve(
            partial(self.equations.equation, xp),
            partial(readout, xp),
            params,
            inputs["times"],
            partial(self._ode.dynamics, xp),
            z0=inputs["start"],
            initial_time=inputs["initial_time"],
            initial_state=inputs["initial_state"],
            physics_weight=1.0,
            jacobian_weight=0.0,
        )["total"]
