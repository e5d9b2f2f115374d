"""`check_transition`: whether a user's map makes a sound equilibrium layer, and at what cost."""

from collections.abc import Callable
from typing import Any

from silva_bench.constructions.validation import require_count
from silva_bench.errors import InputError
from silva_bench.records import MAX_SEED
from silva_bench.usercode.arguments import require_function
from silva_bench.usercode.nesting import Array
from silva_bench.usercode.progress import progress
from silva_bench.usercode.result import CheckResult
from silva_bench.usercode.transition_rows import examine
from silva_bench.usercode.under_test import TransitionUnderTest


def check_transition(
    transition: Callable[..., Any],
    state: Any,
    inputs: Any,
    *extra: Any,
    independent_rows: bool = True,
    readout: Callable[[Any], Array] | None = None,
    dynamics: Callable[[Array, Array], Array] | None = None,
    tol: float | None = None,
    max_iter: int = 5000,
    seed: int = 0,
) -> CheckResult:
    """Examine the equilibrium of `transition(state, inputs, *extra)`, solved from `state`.

    Parameters, their `.grad`, buffers and random generators are left as they were.

    Args:
        transition: A function or module that returns the next state.
        state: An array, or nested tuples, lists and dicts of arrays of one dtype.
        inputs: The times (M, 1) or any other source, which may be nested too.
        *extra: Handed on to `transition`.
        independent_rows: False for a map that is meant to mix the first axis, such as one on a graph.
        readout: From the state to the prediction, for `dynamics`.
        dynamics: With `dynamics(times, prediction)`, the equation's residual is reported too.
        tol: Of every solve: 1e-11 in float64 and 1e-5 in float32 unless given.
        max_iter: The budget of every solve.
        seed: Picks the random directions.

    Returns:
        The verdict, and a row for each check and measurement.
    """
    require_function("transition", transition, "state", "inputs", *(f"extra[{n}]" for n in range(len(extra))))
    if readout is not None:
        require_function("readout", readout, "state")
    if dynamics is not None:
        require_function("dynamics", dynamics, "times", "prediction")
    if not isinstance(independent_rows, bool):
        raise InputError(f"independent_rows must be True or False, not {independent_rows!r}")
    require_count("seed", seed, least=0, most=MAX_SEED)
    cell = TransitionUnderTest(transition, state, inputs, extra, independent_rows, tol, max_iter, seed)
    if dynamics and not cell.has_times:
        raise InputError(
            f"with dynamics, inputs are the times, one row each, not shape {tuple(cell.inputs.shape)}"
        )
    with progress("check_transition") as show, cell.tools.preserved(transition, readout, dynamics, extra):
        return CheckResult(tuple(examine(cell, readout, dynamics, show)))
