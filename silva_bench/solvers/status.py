"""How a solve ended, and what is done about a failure."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from silva_bench.backends import Array, Backend
from silva_bench.errors import ConvergenceError, ConvergenceWarning

FAILURE_MODES = ("raise", "warn", "ignore")
RECORDED_SLACK = 10
"""One more evaluation may raise a residual this many times, as a power iteration inside the function does."""
CHANGED_REMEDY = "Keep the function the same from call to call, with gradients enabled or not."


class Status(IntEnum):
    """How a row's solve ended."""

    CONVERGED = 0
    MAX_ITER = 1
    STALLED = 2
    NON_FINITE = 3
    SINGULAR = 4
    DRIFTING = 5
    CHANGED = 6


# NumPy takes twenty times as long to compare with an enum member.
CONVERGED, MAX_ITER, STALLED, NON_FINITE, SINGULAR, DRIFTING, CHANGED = map(int, Status)

_CAUSES = {
    Status.MAX_ITER: "the iteration budget ran out",
    Status.STALLED: "the residual stopped falling, so there may be no solution or a singular Jacobian",
    Status.NON_FINITE: "the residual is NaN or infinite: an input is, or the iteration diverged",
    Status.SINGULAR: "the constraint's Jacobian in the algebraic state is singular, so the index is above 1",
    Status.DRIFTING: "the state still drifts: there is no solution, or this precision cannot locate it",
    Status.CHANGED: "the function that was recorded for the gradient is not the one that was solved",
}


class Outcome(NamedTuple):
    """One control value per row."""

    status: Array
    residual: Array
    iterations: Array


class SolveReport(NamedTuple):
    """What a monitor receives: the solve's name, then NumPy arrays with one entry per row."""

    solve: str
    converged: Array
    status: Array
    residual: Array
    iterations: Array


@dataclass(frozen=True)
class Supervisor:
    """Reports each outcome of one named solve, and applies the failure mode."""

    solve: str
    remedy: str
    on_failure: str = "raise"
    monitor: Callable[[SolveReport], None] | None = None

    def review(self, be: Backend, value: Array, outcome: Outcome) -> Array:
        if self.monitor is not None or self.on_failure == "warn":
            be.notify(self._listen, *outcome)
        if self.on_failure == "raise":
            return be.guard(value, (outcome.status != CONVERGED).any(), self._raise, *outcome)
        return value

    def confirm(self, be: Backend, root: Array, residual: Array, outcome: Outcome, unit: float) -> Outcome:
        """Fail the converged rows whose `residual` in the evaluation that is differentiated is far larger."""
        found, size = (be.to_control(be.xp.max(abs(array), axis=1)) for array in (residual, root))
        allowed = (
            RECORDED_SLACK * (outcome.residual + unit * be.control.fmax(size, 0).max()) + unit**0.5 * size
        )
        changed = (outcome.status == CONVERGED) & ~(found <= allowed)
        if not changed.any():
            return outcome
        where = be.control.where
        outcome = outcome._replace(
            status=where(changed, CHANGED, outcome.status).astype("int32"),
            residual=where(changed, found, outcome.residual),
        )
        replace(self, remedy=CHANGED_REMEDY).review(be, root, outcome)
        return outcome

    def _listen(self, status: Array, residual: Array, iterations: Array) -> None:
        converged = status == CONVERGED
        if self.monitor is not None:
            self.monitor(SolveReport(self.solve, converged, status, residual, iterations))
        if self.on_failure == "warn" and not converged.all():
            warnings.warn(self._describe(status, residual, iterations), ConvergenceWarning, stacklevel=2)

    def _raise(self, status: Array, residual: Array, iterations: Array) -> None:
        raise ConvergenceError(self._describe(status, residual, iterations))

    def _describe(self, status: Array, residual: Array, iterations: Array) -> str:
        failed = np.flatnonzero(status != CONVERGED)
        row = failed[0]
        return (
            f"the {self.solve} solve failed in {len(failed)} of {len(status)} rows. Row {row} has residual "
            f"{residual[row]:.3g} after {iterations[row]} iterations: {_CAUSES[Status(status[row])]}. "
            f"{self.remedy}"
        )


def no_rows(be: Backend) -> Outcome:
    """The outcome for an empty batch."""
    return Outcome(*(be.control.zeros(0, dtype) for dtype in ("int32", "float32", "int32")))


def precision_advice(be: Backend, rounding_unit: float, like: Array) -> str:
    """What to say first about a failure, if the function rounds more coarsely than its solver."""
    if rounding_unit <= be.xp.finfo(like.dtype).eps:
        return ""
    return (
        f"Half precision, autocast or TF32 may round the function to {rounding_unit:.0e} of its terms; "
        "if that is the cause, raise tol or run it in full precision. "
    )


def publish(
    be: Backend, outcome: Outcome, like: Array, shape: tuple[int, ...]
) -> tuple[Array, Array, Array, Array]:
    """`converged, status, residual, iterations` as the framework's arrays."""
    status, residual, iterations = (be.from_control(field.reshape(shape), like) for field in outcome)
    return status == CONVERGED, status, residual, iterations
