"""One thing to time. `bench`, asv and pytest-benchmark all measure an `Experiment`."""

import math
import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from silva_bench.checks.bounds import VACUOUS, bound
from silva_bench.frameworks import Array, Arrays, arrays_for
from silva_bench.frameworks.meters import Call, Prepare, time_once
from silva_bench.measuring.workloads.base import MAX_ITER, Workload
from silva_bench.records import BACKENDS, Verdict
from silva_bench.subjects import Mode, Subject
from silva_bench.subjects.dae_signatures import rollout_of
from silva_bench.subjects.modes import MATRIX_FREE, TUNED
from silva_bench.subjects.ours import public_module

TOLERANCE = {"float64": 1e-9, "float32": 1e-5}
# Unrolling spends its whole budget. This many steps bring a contraction of a half to the tolerance.
UNROLLED_STEPS = 35


@dataclass(frozen=True)
class Judgement:
    """How right a timed gradient is. With no `bound`, its error is the measurement."""

    verdict: Verdict
    error: float
    bound: float | None
    message: str = ""
    details: dict[str, Any] = field(default_factory=dict)


class FirstCall(NamedTuple):
    seconds: float
    gradient: list[Array]
    prepare: Prepare
    """Further calls, now warm."""


class Experiment(ABC):
    """Use it inside `scope`."""

    @property
    @abstractmethod
    def arrays(self) -> Arrays: ...

    @abstractmethod
    def scope(self) -> AbstractContextManager[Any]:
        """Sets the framework's global state for this experiment, and restores it afterwards."""

    @abstractmethod
    def calls(self) -> Prepare:
        """Calls that return the loss and its gradient; the first one compiles."""

    @abstractmethod
    def judge(self, gradient: list[Array]) -> Judgement: ...

    def evaluations(self) -> dict[str, int]:
        """Counts of work by kind, if it can be counted."""
        return {}

    def first_call(self, cold: bool = True, guard: Callable[[Call], Any] = lambda call: call()) -> FirstCall:
        """A call that imported modules is made again: whichever case came first would pay for them.

        `cold` first drops all that was compiled. `guard` makes the call, and may stop it.
        """
        for may_repeat in (True, False):
            if cold:
                self.arrays.start_cold()
            prepare = self.calls()
            call, modules = prepare(), len(sys.modules)
            try:
                seconds, (_, gradient) = time_once(partial(guard, call))
            except Stopped:
                if may_repeat and len(sys.modules) > modules:
                    continue
                raise
            if len(sys.modules) <= modules:
                break
        return FirstCall(seconds, gradient, prepare)


class Stopped(BaseException):
    """Raised into a call that has run too long. Not an `Exception`, which a library might catch."""


@dataclass(frozen=True, eq=False)
class SubjectExperiment(Experiment):
    """A workload on one subject, in one of `workload.modes(subject)`."""

    subject: Subject
    workload: Workload
    mode_name: str
    dtype: str = "float64"
    device: str = "cpu"
    tol: float | None = None
    budget: int | None = None
    """Forward iterations allowed. The solve need not converge within them."""

    @property
    def arrays(self) -> Arrays:
        return arrays_for(self.subject.backend, self.dtype, self.device)

    def scope(self) -> AbstractContextManager[None]:
        return self.arrays.scope(self.workload.seed)

    @property
    def tolerance(self) -> float:
        return self.tol or TOLERANCE[self.dtype]

    @cached_property
    def mode(self) -> Mode:
        return self.workload.modes(self.subject)[self.mode_name]

    @cached_property
    def _judged(self) -> Workload:
        return self.workload.in_mode(self.mode)

    def calls(self) -> Prepare:
        return self._calls(self._solve)

    def _calls(self, solve: Callable[..., Any], timed: bool = True) -> Prepare:
        loss = partial(self.workload.loss, self.arrays.xp, solve)
        return self.arrays.value_and_gradient(
            lambda: (loss, *self.arrays.native(self.workload.data)), self.subject.jit, timed
        )

    def gradient_error(self, gradient: list[Array]) -> float:
        return self._judged.gradient_error(self.arrays.numpy(gradient))

    def judge(self, gradient: list[Array]) -> Judgement:
        error, limit = self.gradient_error(gradient), self._bound()
        details = {
            "workload": asdict(self._judged),
            "dtype": self.dtype,
            "batch": self.workload.batch,
            "tol": self.tolerance,
            "policy": self._policy,
            "matrix_free": MATRIX_FREE in self.mode.traits,
        }
        if math.isfinite(error) and (limit is None or error <= limit):
            return Judgement(Verdict.PASS, error, limit, details=details)
        message = "the gradient that was timed differs from the reference"
        return Judgement(Verdict.FAIL, error, limit, message, details)

    @property
    def _policy(self) -> str:
        """Only "implicit" claims the exact gradient. An ODE solver with fixed steps ignores the tolerance."""
        fixed_steps = self._function == "ode_solve" and self.mode.order
        unnamed = self.mode.backward == "implicit" and (fixed_steps or not self.mode.exact)
        return "approximate" if unnamed else self.mode.backward

    def _bound(self) -> float | None:
        """None for an approximate policy, a short budget or a loose tolerance."""
        if self.budget or self._policy != "implicit":
            return None
        workload = self._judged
        limit = bound(
            self.dtype,
            self.tolerance,
            condition=workload.condition,
            order=workload.derivative_order,
            slack=1.0 if self.subject.relative else workload.slack,
        )
        return limit if limit < VACUOUS else None

    def evaluations(self) -> dict[str, int]:
        """Iterations by kind of solve if the subject reports them, else runs of the user's function."""
        counts: Counter[str] = Counter()

        def monitor(report: Any) -> None:
            counts[report.solve] += int(np.max(self.arrays.numpy(report.iterations)))

        def counted(function: Any, *arguments: Any, **keywords: Any) -> Any:
            def noted(*inputs: Any) -> Array:
                return self.arrays.noted(lambda: counts.update(["calls"]), function(*inputs))

            return self._solve(noted if callable(function) else function, *arguments, **keywords)

        solve = partial(self._solve, monitor=monitor) if self.offers("monitor") else counted
        self.arrays.observe(self._calls(solve, timed=False)())
        return dict(counts)

    @cached_property
    def _function(self) -> str:
        return self.workload.function_of(self.subject) or ""

    def offers(self, option: str) -> bool:
        return self.subject.offers(self._function, option)

    @cached_property
    def _solve(self) -> Callable[..., Any]:
        if self.subject.name in BACKENDS:
            # Our adapters import on first use, and that would cost a second first call.
            public_module(self.subject.backend)
        function = self.subject.functions[self._function]
        function = rollout_of(function) if self._function == "dae_step" else function
        return partial(function, **{**self.mode, **self._settings()})

    def _settings(self) -> dict[str, Any]:
        if self._function == "adversarial_loss":
            return {}
        tol, ample = self.tolerance, self.workload.ample_iterations(self.tolerance)
        if TUNED in self.mode.traits:
            # Some libraries pay for their whole budget, and some have only absolute tolerances.
            scale = {"scale": self.workload.state_scale} if self.offers("scale") else {}
            return {"tol": tol, "max_iter": self.budget or ample} | scale
        usual = UNROLLED_STEPS if self.mode.backward == "unrolled" else max(MAX_ITER, ample)
        settings: dict[str, Any] = {"tol": tol, "max_iter": self.budget or usual}
        if self.offers("backward_max_iter"):
            settings["backward_max_iter"] = max(4 * MAX_ITER, ample)
        if self.budget and any(
            "on_failure" in mode for mode in self.subject.modes_of(self._function).values()
        ):
            settings["on_failure"] = "ignore"
        return settings
