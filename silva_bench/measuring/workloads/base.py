"""What all workloads share: their data, and the judgement of a gradient by the reference."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from silva_bench.checks.problems import load_problem
from silva_bench.errors import InputError
from silva_bench.frameworks import Array
from silva_bench.subjects import Mode, Subject
from silva_bench.subjects.loading import names_a_file
from silva_bench.subjects.signatures import CONVENTIONS
from silva_problems import Problem
from silva_problems.registry import Namespace, numpy_namespace
from silva_problems.sized_layers import SizedLayer
from silva_reference import constructions
from silva_reference.matrix_free import SolvedAtScale

Named = dict[str, Array]
Params = tuple[Array, ...]
Solve = Callable[..., Any]

DIRECTIONS = 3
MAX_ITER = 1000
# For telling whether a user's equations are analytic. The test is loose: it looks for a missing term.
DIFFERENCE_STEP, LOSS_ACCURACY, ANALYTIC_RTOL = 1e-6, 1e-11, 1e-3


@dataclass(frozen=True)
class Workload(ABC):
    """What is timed is the value of the loss together with its gradient in every parameter."""

    function: ClassVar[str]
    """The subject's function that runs it, and the reference's."""
    form: ClassVar[type[Problem]] = SizedLayer
    derivative_order: ClassVar[int] = 1

    problem: str
    """A registered name or `FILE.py:NAME`."""
    width: int
    batch: int
    seed: int = 0
    linear_cost: bool = False
    """Whether an evaluation costs as much as the width, so that the scaling laws in width apply."""

    @property
    def construction(self) -> str:
        return CONVENTIONS[self.function].construction

    @cached_property
    def equations(self) -> Any:
        return load_problem(self.problem, self.form)

    @property
    def name(self) -> str:
        """What records call the problem."""
        return self.equations.name.removeprefix(f"{self.construction}-")

    @property
    def label(self) -> str:
        return f"{self.construction}-{self.name}-{self.width}x{self.batch}"

    @property
    def condition(self) -> float:
        """A bound on the norm of the inverse of what is solved; most workloads contract by a half."""
        return 2.0

    @property
    def slack(self) -> float:
        """How much looser an absolute or max-norm tolerance is than a relative one."""
        return math.sqrt(self.width)

    def ample_iterations(self, tol: float) -> int:
        return MAX_ITER

    def function_of(self, subject: Subject) -> str | None:
        return self.function if self.function in subject.functions else None

    def modes(self, subject: Subject) -> dict[str, Mode]:
        """Those in which the subject can run this, its usual one first."""
        return dict(subject.modes_of(self.function)) if self.function_of(subject) else {}

    def in_mode(self, mode: Mode) -> "Workload":
        """The workload whose reference `mode` is held to."""
        return self

    def draw(self, rng: np.random.Generator) -> tuple[Named, Named]:
        """The parameters, and the inputs that get no gradient."""
        return self.equations.draw(rng, self.width, self.batch)

    @abstractmethod
    def loss(self, xp: Namespace, solve: Solve, params: Params, inputs: Named) -> Array:
        """The loss through `solve`: the subject's function with its options set, or the reference's."""

    @cached_property
    def _drawn(self) -> tuple[Named, Named]:
        return self.draw(np.random.default_rng(self.seed))

    @property
    def data(self) -> tuple[Params, Named]:
        """`params` and `inputs`, in NumPy."""
        return tuple(self._drawn[0].values()), self._drawn[1]

    def reference_options(self) -> dict[str, Any]:
        return {}

    @cached_property
    def reference(self) -> SolvedAtScale:
        (params, inputs), function = self.data, getattr(constructions, self.function)

        def model(solve: Any, params: Any) -> Array:
            return self.loss(
                numpy_namespace(), partial(function, solve, **self.reference_options()), params, inputs
            )

        return SolvedAtScale(model, params)

    @property
    def state_scale(self) -> float:
        """The size of one component of the solution."""
        return _root_mean_square(self.reference.roots[0])

    def gradient_error(self, gradient: Sequence[np.ndarray]) -> float:
        """The relative 2-norm error of a gradient, estimated along random directions in all parameters.

        Along a standard normal direction, the mean square of the slope's error is the squared 2-norm of the
        gradient's error.
        """
        expected = self._reference_slopes
        observed = [sum(map(np.vdot, direction, gradient)) for direction in self._directions()]
        own_size = math.sqrt(sum(np.sum(np.square(block, dtype=float)) for block in gradient))
        return _root_mean_square(observed - expected) / (max(own_size, _root_mean_square(expected)) or 1.0)

    def _directions(self) -> list[list[np.ndarray]]:
        rng = np.random.default_rng([self.seed, 1])
        return [[rng.normal(size=np.shape(block)) for block in self.data[0]] for _ in range(DIRECTIONS)]

    @cached_property
    def _reference_slopes(self) -> np.ndarray:
        slopes = np.array([self.reference.slope(direction) for direction in self._directions()])
        if any(map(names_a_file, self.specs)):
            self._require_analytic(slopes)
        return slopes

    @property
    def specs(self) -> tuple[str, ...]:
        """The problems that it is made of."""
        return (self.problem,)

    def _require_analytic(self, slopes: np.ndarray) -> None:
        """A complex step through `abs` is wrong without a word, and the subject would get the blame."""
        pairs = list(zip(self.data[0], self._directions()[0], strict=True))
        step = DIFFERENCE_STEP * min(_root_mean_square(value) or 1.0 for value, _ in pairs)
        above, below = (
            SolvedAtScale(self.reference.model, tuple(value + shift * along for value, along in pairs)).output
            for shift in (step, -step)
        )
        noise = LOSS_ACCURACY * abs(self.reference.output) / step
        if abs((above - below) / (2 * step) - slopes[0]) > ANALYTIC_RTOL * _root_mean_square(slopes) + noise:
            raise InputError(
                f"{self.specs[-1]} is not analytic: its complex step and its finite difference disagree. "
                "Avoid abs, norms and conversions to float"
            )


def solution_of(returned: Any) -> Array:
    """A subject returns its solution alone, or first in a tuple."""
    return returned[0] if isinstance(returned, tuple) else returned


def squared_error(value: Array, inputs: Named) -> Array:
    return ((value - inputs["target"]) ** 2).sum() / 2


def _root_mean_square(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
