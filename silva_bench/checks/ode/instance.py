"""An initial-value problem, put to `ode_solve` and to the variational equations."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from functools import cache, cached_property, lru_cache, partial
from itertools import count
from typing import Any, Self

import numpy as np

from silva_bench.checks import bounds
from silva_bench.checks.context import CheckContext
from silva_bench.checks.failures import NotOffered, Runaway
from silva_bench.checks.instance import Blocks, Instance, Result, converged
from silva_bench.frameworks import Array
from silva_bench.records import Record, Verdict
from silva_bench.subjects.modes import FORWARD_MODE_ONLY, NO_TIME_GRADIENT, Mode
from silva_problems.ode_families import forced, forced_oscillator
from silva_problems.registry import numpy_namespace
from silva_reference.implicit import difference_of_gradients
from silva_reference.sensitivities import Flow

Equation = Callable[..., Array]
# Uneven shares of the span. Nearly all problems have this many outputs, and so share compilations.
OUTPUTS = np.array([0.0, 0.13, 0.35, 0.5, 0.8, 1.0])
TIMES = 2 * OUTPUTS
# What adaptive solvers are asked for, and a budget in which one of second order reaches it.
TOLERANCE = 1e-6
BUDGET = 2**14
# A tolerance bounds one step's error, and an output's is the sum over the steps before it. Each order of
# derivative is one more integration, which sums those errors again.
LOCAL_ERRORS = 10
# Fixed steps are made this much shorter to see the error fall. Orders are whole numbers, hence the half.
REFINEMENT = 4
ORDER_SLACK = 0.5
# Divided by the order, the longer steps to an interval: enough for the order to show above rounding.
SUBSTEPS = 8
# Where a solver may never stop: 50 for each of 1,000 steps, with their Newton iterations and Jacobians.
EVALUATIONS = 50_000


def adaptive(mode: Mode) -> bool:
    return mode.order is None


def fixed_step(mode: Mode) -> bool:
    return mode.order is not None


def reverse_mode(mode: Mode) -> bool:
    return FORWARD_MODE_ONLY not in mode.traits


@cache
def _over(equation: Equation, xp: Any) -> Equation:
    """The same object each time, or a subject that compiles for itself would have to compile again."""
    return partial(equation, xp)


def _limited(dynamics: Equation, evaluations: int) -> Equation:
    calls = count(1)

    def limited(params: Any, t: Array, y: Array) -> Array:
        if next(calls) > evaluations:
            raise Runaway(f"it has not stopped after {evaluations:,} evaluations")
        return dynamics(params, t, y)

    return limited


def call_ode_solve(
    xp: Any,
    function: Any,
    inputs: Blocks,
    fixed: tuple,
    *,
    equation: Equation,
    substeps: int = 1,
    evaluations: int | None = None,
    **settings: Any,
) -> tuple[Array, Result]:
    """The subject gets `substeps` even intervals for each of ours, and at most `evaluations`."""
    arrays: list[Array] = [*inputs.values(), *fixed]
    *params, y0, times = arrays
    if substeps > 1:
        shares = [share / substeps for share in range(substeps)]
        inner = xp.stack([times[:-1] + share * (times[1:] - times[:-1]) for share in shares], axis=1)
        times = xp.concat([inner.reshape(-1), times[-1:]])
    dynamics = _over(equation, xp)
    returned = function(
        _limited(dynamics, evaluations) if evaluations else dynamics, tuple(params), y0, times, **settings
    )
    states, flag = returned if isinstance(returned, tuple) else (returned, True)
    return states[::substeps], {"converged": flag}


@lru_cache(maxsize=256)
def _flow(equation: Equation, *packed: tuple[bytes, tuple[int, ...]]) -> Flow:
    *params, y0, times = (np.frombuffer(data).reshape(shape) for data, shape in packed)
    return Flow(partial(equation, numpy_namespace()), params, y0, times)


def flow(equation: Equation, *inputs: np.ndarray) -> Flow:
    """Every mode and subject gets the same data, so a worker integrates each reference once."""
    return _flow(equation, *((block.tobytes(), block.shape) for block in inputs))


class InitialValueProblem(Instance):
    """y' = equation(xp, params, t, y), by default a forced oscillator.

    An adaptive solver is held to its tolerance. A fixed-step one is run twice, and with the shorter steps
    its error must have fallen as its order says.

    Args:
        context: the check that poses it.
        params: the equation's arrays, by name.
        y0: the state at `times[0]`.
        times: the outputs.
        equation: one of `silva_problems.ode_families`, or the like.
        in_times: whether derivatives are taken in the times too, if the mode has them.
        **settings: for `call_ode_solve`.
    """

    value_name = "states"
    error_before = 0.0
    """The error with longer fixed steps, once it is `calibrated`."""
    units: Mapping[str, float] = {}
    """Of the inputs that are far from 1, so that the blocks of a gradient can be compared."""

    def __init__(
        self,
        context: CheckContext,
        params: Mapping[str, Any] | None = None,
        y0: Any = None,
        times: np.ndarray = TIMES,
        *,
        equation: Equation = forced,
        in_times: bool = True,
        **settings: Any,
    ) -> None:
        usual_params, usual_start = forced_oscillator(context.rng)
        inputs = {**(params or usual_params), "y0": usual_start if y0 is None else y0}
        self.order, self.times = context.mode.order, context.rounded(times)
        usual: dict[str, Any] = {"equation": equation, "max_iter": BUDGET}
        if self.order:
            usual["substeps"] = REFINEMENT * max(1, round(SUBSTEPS / self.order))
        else:
            usual["tol"] = max(TOLERANCE, context.tol)
        if in_times and NO_TIME_GRADIENT not in context.mode.traits:
            super().__init__(context, call_ode_solve, None, inputs | {"times": times}, **usual | settings)
        else:
            super().__init__(context, call_ode_solve, None, inputs, (self.times,), **usual | settings)
        self.cotangent = self.draw(np.empty((len(times), len(self.inputs["y0"]))))
        self._direction = super().direction()

    def direction(self) -> Blocks:
        """The same one for both lengths of step."""
        return {name: along * self.units.get(name, 1.0) for name, along in self._direction.items()}

    def at_defaults(self) -> Self:
        super().at_defaults()
        if own := self.context.mode.default_tol:
            self.settings["tol"] = own[self.context.case.dtype]
        return self

    def with_settings(self, **settings: Any) -> Self:
        twin = copy(self)
        twin.settings = self.settings | settings
        return twin

    # The reference

    def _flow_at(self, inputs: Blocks) -> Flow:
        return flow(self.settings["equation"], *inputs.values(), *self.fixed)

    @cached_property
    def reference(self) -> Flow:
        return self._flow_at(self.inputs)

    @cached_property
    def expected_output(self) -> np.ndarray:  # type: ignore[override]
        return self.reference.states

    def _gradient_at(self, inputs: Blocks, cotangent: np.ndarray) -> Blocks:
        return dict(zip(inputs, self._flow_at(inputs).gradient(cotangent), strict=False))

    def expected_gradient(self, cotangent: np.ndarray, names: Iterable[str]) -> Blocks:
        gradient = self._gradient_at(self.inputs, cotangent)
        return self.comparable({name: gradient[name] for name in names})

    def comparable(self, gradients: Blocks) -> Blocks:
        return {name: block * self.units.get(name, 1.0) for name, block in gradients.items()}

    def expected_tangent(self, direction: Blocks) -> np.ndarray:
        return self.reference.tangent(list(direction.values()))

    def expected_hessian_product(self, cotangent: np.ndarray, direction: Blocks) -> Blocks:
        return difference_of_gradients(
            partial(self._gradient_at, cotangent=cotangent), self.inputs, direction
        )

    def suspects(self, cotangent: np.ndarray, names: Iterable[str]) -> dict[str, Blocks]:
        last = np.zeros_like(cotangent)
        last[-1] = cotangent[-1]
        return {"only the last output has a gradient": self.expected_gradient(last, names)}

    def bound(self, order: int = 0, tol: float | None = None) -> float:
        summed = LOCAL_ERRORS ** (order + 1) * (tol or self.settings["tol"])
        truncation = self.error_before / REFINEMENT ** ((self.order or 0) - ORDER_SLACK)
        # However bad the longer steps were, the shorter ones must come near the answer.
        return max(
            self.context.bound(self.condition, tol=summed), float(np.fmin(truncation, bounds.VACUOUS / 2))
        )

    # One against the other

    def judge_value(self, quantity: str, result: Result, tol: float | None = None) -> Record:
        """The tolerance is also absolute, so a state is held to its own size or to that of a row of ones."""
        observed, expected = converged(result)["output"], self.expected_output
        floor = float(np.sqrt(expected.shape[-1]))
        return self.context.compare(
            quantity, observed, expected, self.bound(tol=tol), by_row=True, floor=floor
        )

    def judge_solution(self, quantity: str = "", **settings: Any) -> Record:
        problem = self.with_settings(**settings)
        return problem.converging(lambda each: [each.judge_value(quantity, each.solve())])[0]

    def judge(self, label: str = "", names: Iterable[str] = (), scale: float = 1.0) -> Iterator[Record]:
        """The states and their gradient, or their tangent if the mode has nothing else."""
        if reverse_mode(self.context.mode):
            yield from self.converging(lambda each: Instance.judge(each, label, names, scale))
            return
        prefix = label and f"{label}: "
        yield self.judge_solution(prefix + self.value_name)
        yield replace(
            self.converging(lambda each: [each.judge_forward_mode()])[0], quantity=f"{prefix}tangent"
        )

    def calibrated(self, judge: Callable[[Self], Iterable[Record]]) -> Self:
        """For fixed steps, the largest error that `judge` finds with longer ones sets the bound."""
        if not self.order:
            return self
        longer = self.with_settings(substeps=self.settings["substeps"] // REFINEMENT)
        shorter = self.with_settings()
        shorter.error_before = float(np.max([record.error or 0.0 for record in judge(longer)]))
        return shorter

    def converging(self, judge: Callable[[Self], Iterable[Record]]) -> list[Record]:
        """`judge(self)`, under the bound that it calibrates."""
        problem = self.calibrated(judge)
        return [problem._with_order(record) for record in judge(problem)]

    def _with_order(self, record: Record) -> Record:
        if not self.order or record.verdict != Verdict.FAIL or record.error is None:
            return record
        change = f"shorter steps take the error from {self.error_before:.2g} to {record.error:.2g}"
        return replace(record, message=f"{record.message}: {change}, which is not order {self.order}")


def ordinary_problem(context: CheckContext) -> InitialValueProblem:
    """For the checks that every layer gets, some of which hand it NaN."""
    if not reverse_mode(context.mode):
        raise NotOffered("reverse mode")
    problem = InitialValueProblem(context, evaluations=EVALUATIONS)
    return problem.calibrated(Instance.judge)
