"""Checks of `dae_solve`: constraints, mass matrices, jumps, nested states, and samples that differ."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.instance import Blocks, Instance, Result
from silva_bench.checks.ode.instance import BUDGET, LOCAL_ERRORS, TOLERANCE
from silva_bench.checks.summaries import show, worst
from silva_bench.frameworks import Array
from silva_bench.records import DTYPES, Record
from silva_bench.subjects.modes import Mode
from silva_problems import ode_models as models

# A few are far apart and a few crowd into one step.
TIMES = np.array([-0.5, 0.1, 0.11, 0.12, 0.9, 1.0])
JUMP = 0.5


class Model(Instance):
    """`solution(*inputs)` is exact. A tolerance adds up as it does for an ODE."""

    def __init__(
        self,
        context: CheckContext,
        call: Any,
        solution: Callable[..., Array],
        inputs: Mapping[str, Any],
        fixed: Any = (),
        **settings: Any,
    ) -> None:
        budget = {"tol": max(TOLERANCE, context.tol), "max_iter": BUDGET}
        super().__init__(
            context,
            call,
            lambda solve, *arrays: solution(*arrays, *fixed),
            inputs,
            fixed,
            **budget | settings,
        )

    def bound(self, order: int = 0, tol: float | None = None) -> float:
        return self.context.bound(tol=LOCAL_ERRORS**order * (tol or self.settings["tol"]))

    def suspects(self, cotangent: np.ndarray, names: Any) -> dict[str, Blocks]:
        return {}


def usual(mode: Mode) -> bool:
    return not mode.keywords


def over(xp: Any, *fields: Callable[..., Any] | None) -> list[Any]:
    return [field and partial(field, xp) for field in fields]


def with_states(xp: Any, result: Result) -> tuple[Array, Result]:
    return xp.concat([result["differential"], result["algebraic"]], axis=2), result


def _call_valve(
    xp: Any, function: Any, inputs: Blocks, fixed: tuple, **settings: Any
) -> tuple[Array, Result]:
    rate, jump, tank, sizes, times = inputs.values()
    y0, z0 = {"tank": tank, "sump": [0 * tank[:, 0]]}, (1 + 0 * tank,)
    fields = over(xp, models.valve_dynamics, models.valve_constraint)
    jumps = xp.concat([jump + 9, jump, jump - 9])
    result = function(*fields, (rate, jump), y0, z0, times, jumps=jumps, args=sizes, **settings)
    y, z = result.pop("differential"), result.pop("algebraic")
    return xp.concat([y["tank"], y["sump"][0][..., None], z[0]], axis=2), result


def _valve(context: CheckContext, times: np.ndarray = TIMES, size: float = 1.0, **settings: Any) -> Model:
    tanks = size * np.array([[1.5], [0.5]])
    inputs = {"rate": [0.4], "jump": [JUMP], "y0": tanks, "args": [0.25, 1.5], "times": times}
    return Model(context, _call_valve, models.valve_solution, inputs, **settings)


@check("switched", "dae_solve", options=("jumps", "args"))
def switched(context: CheckContext) -> Iterator[Record]:
    """A nested DAE with a jump, a poor guess of z and a value for each sample: states and every gradient.

    Then backwards in time, with an output on the jump.
    """
    yield from _valve(context).judge()
    backwards = _valve(context, np.array([0.75, 0.75, 0.6, JUMP, 0.45, 0.25]))
    yield backwards.judge_value("backwards: states", backwards.differentiate())


@check(
    "default-tolerances",
    "dae_solve",
    options=("jumps", "args"),
    dtypes=DTYPES,
    modes=lambda mode: bool(mode.default_tol),
    shared=True,
)
def default_tolerances(context: CheckContext) -> Iterator[Record]:
    """Given no tolerance, states of size 1e-9 meet the mode's `default_tol` relative to that size."""
    assert context.mode.default_tol
    tol = context.mode.default_tol[context.case.dtype]
    yield _valve(context, size=1e-9, tol=tol, withheld=("tol", "max_iter")).judge_solution("states")


def _call_circuit(
    xp: Any, function: Any, inputs: Blocks, fixed: tuple, *, lag: float, **settings: Any
) -> tuple[Array, Result]:
    rates, y0, times = inputs.values()
    fields = over(xp, models.circuit_dynamics, models.circuit_constraint)
    return with_states(
        xp, function(*fields, (rates,), y0, 0 * y0[:, :1], times, mass=models.circuit_mass(lag), **settings)
    )


@check("mass", "dae_solve", options=("mass",), modes=usual, shared=True)
def mass(context: CheckContext) -> Iterator[Record]:
    """A mass matrix with a row in units of 1e-12, regular and singular, beside a constraint."""
    inputs = {"rates": [0.5, 1.5], "y0": [[1.0, -0.5, 2.0]], "times": TIMES}
    for label, lag in (("regular", 0.5), ("singular", 0.0)):
        yield from Model(
            context, _call_circuit, partial(models.circuit_solution, lag), inputs, lag=lag
        ).judge(label)


def _call_ode(
    xp: Any, function: Any, inputs: Blocks, fixed: tuple, *, dynamics: Any, **settings: Any
) -> tuple[Array, Result]:
    parameter, y0, times = list(inputs.values()) + list(fixed)
    return with_states(xp, function(*over(xp, dynamics, None), (parameter,), y0, None, times, **settings))


@check("resting-modes", "dae_solve", modes=usual, shared=True)
def resting_modes(context: CheckContext) -> Iterator[Record]:
    """Beside a slow decay, the gradient in the start of a resting oscillator, and in an amplitude of zero."""
    amplitude, y0, times = np.zeros(1), np.array([[1.0, 0.0, 0.0, 0.0]]), np.array([0.0, 0.5])
    model = partial(Model, context, _call_ode, models.resting_solution, dynamics=models.resting_dynamics)
    yield from model({"amplitude": amplitude}, (y0, times)).judge("input")
    yield from model({"amplitude": amplitude, "y0": y0}, (times,)).judge("oscillator", ["y0"])


@check("between-steps", "dae_solve", shared=True)
def between_steps(context: CheckContext) -> Iterator[Record]:
    """At stiffness 1e6 the end of any step is right, however long. So must 200 outputs between them be."""
    inputs, times = {"stiffness": [1e6], "y0": [[0.0]]}, np.linspace(0, 4, 200)
    model = Model(
        context, _call_ode, models.tracking_solution, inputs, (times,), dynamics=models.tracking_dynamics
    )
    yield model.judge_solution("states")


def _call_fold(
    xp: Any, function: Any, inputs: Blocks, fixed: tuple, *, kept: int | None = None, **settings: Any
) -> tuple[Array, Result]:
    """With a `kept` row, the output is only that, and the flags are under "flags"."""
    rate, y0, pulls, times = list(inputs.values()) + list(fixed)
    fields = over(xp, models.fold_dynamics, models.fold_constraint)
    states, result = with_states(
        xp, function(*fields, (rate,), y0, 2 + 0 * pulls[:, :1], times, args=pulls, **settings)
    )
    if kept is None:
        return states, result
    return states[:, kept], {
        "flags": result["converged"],
        "time_reached": result["time_reached"],
        "states": states,
    }


def _fold_solution(rate: Array, y0: Array, pulls: Array, times: Array) -> Array:
    y = y0 - (rate * pulls[:, :1]) * (times - times[0])[:, None, None]
    return np.concatenate([y, np.sqrt(y)], axis=2)


FOLD_TIMES = np.array([1.0, 1.25, 2.0])
LOOSE = 1e-3


@check("dead-ends", "dae_solve", options=("args",), modes=usual, shared=True)
def dead_ends(context: CheckContext) -> Iterator[Record]:
    """A fold of the constraint, one that does not determine z, and a spent budget are each reported."""

    def fold(pull: float, determined: float = 1.0, **settings: Any) -> Model:
        fixed = np.ones((1, 1)), np.array([[pull, determined]]), FOLD_TIMES
        return Model(context, _call_fold, _fold_solution, {"rate": [1.0]}, fixed, tol=LOOSE, **settings)

    yield fold(2.0).must_fail("fold", fold(0.5))
    yield fold(0.5, determined=0.0).must_fail("index 2", fold(0.5))
    yield fold(0.5).right_or_loud("max_iter=2", fold(0.5), max_iter=2)


@check("lost-samples", "dae_solve", options=("args", "on_failure"), modes=usual, shared=True)
def lost_samples(context: CheckContext) -> Iterator[Record]:
    """A sample that fails is flagged from then on, with the time reached. The others' gradient is spared."""
    fixed = np.array([[np.nan], [1.0], [1.0]]), np.array([[0.5, 1], [2, 1], [0.5, 1]]), FOLD_TIMES

    def sound_row(rate: Array, y0: Array, pulls: Array, times: Array) -> Array:
        return _fold_solution(rate, y0[2:], pulls[2:], times)[:, 0]

    model = Model(
        context, _call_fold, sound_row, {"rate": [1.0]}, fixed, tol=LOOSE, kept=2, on_failure="ignore"
    )
    yield worst(model.judge(), "the sound sample")
    flags, states = model.result["flags"], model.result["states"]
    expected = np.array([[False, True, True], [False, False, True]])
    yield context.holds("flags", np.array_equal(flags, expected), f"they are {show(flags)}")
    lost = np.isnan(states[1:]).all(axis=2)
    yield context.holds("states", np.array_equal(lost, ~expected), "they are not NaN just where they failed")
    yield context.compare("time reached", model.result["time_reached"], [1.0, 1.5, 2.0], model.bound())
