"""A DAE problem put to a subject, as one step or as a rollout."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from silva_bench.checks.context import CheckContext
from silva_bench.checks.dae.elimination import SCALAR_ODE, without_constraint
from silva_bench.checks.failures import NotOffered
from silva_bench.checks.instance import Blocks, Instance
from silva_bench.frameworks import Array
from silva_bench.subjects.dae_signatures import PURE_ODE, TIME_GRADIENT
from silva_bench.subjects.modes import NO_CONSTRAINTS
from silva_problems.daes import SCALAR, DaeProblem, Equations, Field
from silva_problems.registry import numpy_namespace
from silva_reference.implicit import newton

NEWTON_BUDGET = 50
Y, Z, TIME, STEP_SIZE, TIMES = "the start", "the algebraic guess", "the time", "the step size", "the times"


def _call(
    xp: Any, function: Any, inputs: Blocks, fixed: tuple, *, equations: Equations, **options: Any
) -> Any:
    state = [value for name, value in inputs.items() if name in (Y, Z, TIME, STEP_SIZE, TIMES)]
    params = tuple(inputs.values())[len(state) :]
    constraint = equations.constraint and partial(equations.constraint, xp)
    result = function(partial(equations.dynamics, xp), constraint, params, *state, **options)
    states = xp.concat([result["differential"], result["algebraic"]], axis=-1)
    return states[1:] if TIMES in inputs else states, result


@cache
def _clock_stopped(equations: Equations) -> Equations:
    """For a subject that has no time to pass."""

    def at_zero(field: Field) -> Field:
        return lambda xp, params, t, y, z: field(xp, params, xp.zeros_like(y[0]), y, z)

    return Equations(at_zero(equations.dynamics), equations.constraint and at_zero(equations.constraint))


def _as_offered(context: CheckContext, problem: DaeProblem) -> DaeProblem:
    """The problem in a form that the subject can take."""
    if problem.time_dependent and not context.offers("time_dependent"):
        raise NotOffered("time_dependent")
    if not problem.algebraic and PURE_ODE in context.subject.lacks:
        raise NotOffered(PURE_ODE)
    if problem.algebraic and NO_CONSTRAINTS in context.mode.traits:
        return without_constraint(problem)
    return problem


def consistent(problem: DaeProblem, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """The rows `y`, and the z that satisfies the constraint at t = 0 for each."""
    y = np.reshape(y, (-1, len(problem.differential))).astype(float)
    if problem.equations.constraint is None:
        return y, y[:, :0]
    constraint = partial(
        problem.equations.constraint, numpy_namespace(), tuple(problem.parameters.values()), 0.0
    )
    return y, np.array([newton(partial(constraint, row), np.array(problem.algebraic)) for row in y])


class DaeSteps(Instance):
    """`when` is (time, step size) for a step, and the time grid for a rollout."""

    value_name = "state"
    by_row = True

    def __init__(
        self, context: CheckContext, problem: DaeProblem, y: Any, z: Any, when: Any, **options: Any
    ) -> None:
        problem = _as_offered(context, problem)
        z = np.asarray(z)[:, : len(problem.algebraic)]
        # Scalar problems always get the time, so that they all share one compilation.
        timed = context.offers("time_dependent") and (
            problem.time_dependent or problem.equations in (SCALAR, SCALAR_ODE)
        )
        equations = problem.equations if timed else _clock_stopped(problem.equations)
        self.method = replace(equations.reference("backward-euler"), tableau=context.mode.method.coefficients)
        self.parameters = list(problem.parameters)
        if context.check.function == "dae_rollout":
            model, clock, self.solves_in_series = self.method.rollout, {TIMES: when}, len(when) - 1
        else:
            model, clock = self.method.step, dict(zip((TIME, STEP_SIZE), when, strict=True))  # type: ignore[assignment]
        options = {"max_iter": NEWTON_BUDGET} | ({"time_dependent": True} if timed else {}) | options
        inputs = {Y: y, Z: z, **clock, **problem.parameters}
        super().__init__(context, _call, model, inputs, equations=equations, **options)

    def judged(self) -> list[str]:
        skipped = (TIME, STEP_SIZE, TIMES) if TIME_GRADIENT in self.context.subject.lacks else ()
        return [name for name in super().judged() if name not in skipped]

    def suspects(self, cotangent: np.ndarray, names: Iterable[str]) -> dict[str, Blocks]:
        on_y = cotangent * (np.arange(cotangent.shape[-1]) < self.inputs[Y].shape[-1])
        ridge = self.settings.get("ridge", 0.0)

        def ridged(inverse: np.ndarray) -> np.ndarray:
            return np.linalg.solve(np.eye(len(inverse)) + ridge * inverse, inverse)

        return super().suspects(cotangent, names) | {
            "the algebraic state carries no gradient": self.reference.gradient(on_y, names),
            "the ridge leaks into the gradient": self.reference.gradient(cotangent, names, ridged),
        }

    def violations(self, times: Any, states: np.ndarray) -> np.ndarray:
        """The constraint at `states` (len(times), batch, n + m)."""
        params, width = [self.inputs[name] for name in self.parameters], self.inputs[Y].shape[-1]
        return np.array(
            [
                [self.method.constraint(params, t, row[:width], row[width:]) for row in rows]
                for t, rows in zip(times, states, strict=True)
            ]
        )


def one_step(
    context: CheckContext, problem: DaeProblem, step_size: float, y: Array = None, **options: Any
) -> DaeSteps:
    """From two consistent starts: the problem's own and a smaller one, unless `y` gives them."""
    starts = np.outer([1.0, 0.75], problem.differential) if y is None else y
    return DaeSteps(context, problem, *consistent(problem, starts), (0.0, step_size), **options)
