"""A DAE rollout. `width` counts y and z together, and the loss is the mean square of the trajectory."""

import inspect
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from silva_bench.checks.problems import forms_of
from silva_bench.frameworks import Array
from silva_bench.measuring.workloads.base import Named, Params, Solve, Workload
from silva_bench.subjects import Mode, Subject
from silva_bench.subjects.dae_signatures import PURE_ODE
from silva_bench.subjects.modes import MATRIX_FREE, NO_CONSTRAINTS, TUNED
from silva_problems import DaeProblem, OdeProblem
from silva_problems.daes import Field, as_dae
from silva_problems.registry import Namespace, numpy_namespace
from silva_problems.sized_daes import SizedDae
from silva_reference import tableaux
from silva_reference.matrix_free import find_root

# The default of optimistix, whose chord method takes the most steps.
NEWTON_BUDGET = 256


def dae_form(spec: str) -> DaeProblem | SizedDae | None:
    """The problem as a DAE, if it is one or is an ODE."""
    forms = forms_of(spec)
    daes = [form for form in forms if isinstance(form, DaeProblem | SizedDae)]
    return next(iter(daes or [as_dae(form) for form in forms if isinstance(form, OdeProblem)]), None)


@dataclass(frozen=True)
class Rollout(Workload):
    """A problem of fixed size steps over its own span. If it has no parameters, its start is learned."""

    function = "dae_rollout"

    tableau: str | tableaux.Tableau = "radau-iia-3"
    steps: int = 20
    step_size: float = 0.05
    alias: str = ""
    """What records call it, if not after the problem and the tableau."""

    @cached_property
    def equations(self) -> Any:
        return dae_form(self.problem)

    @property
    def name(self) -> str:
        return self.alias or f"{super().name}-{self.tableau}"

    @property
    def coefficients(self) -> tableaux.Tableau:
        return tableaux.tableau(self.tableau) if isinstance(self.tableau, str) else self.tableau

    @property
    def _sized(self) -> bool:
        return isinstance(self.equations, SizedDae)

    @property
    def _time_dependent(self) -> bool:
        return not self._sized and self.equations.time_dependent

    @property
    def condition(self) -> float:
        # The errors of solves that follow one another add up, and the bound has the condition squared.
        return (
            super().condition if self._sized else self.reference.condition * len(self.reference.roots) ** 0.5
        )

    def ample_iterations(self, tol: float) -> int:
        return NEWTON_BUDGET

    def function_of(self, subject: Subject) -> str | None:
        """A single step is timed without a rollout."""
        names = ["dae_step", "dae_rollout"] if self.steps == 1 else ["dae_rollout", "dae_step"]
        return next((name for name in names if name in subject.functions), None)

    def modes(self, subject: Subject) -> dict[str, Mode]:
        """A DAE subject's modes are mostly its tableaux, so here it also gets one for each linear solver."""
        function, constrained = self.function_of(subject), self.equations.equations.constraint is not None
        if not function or (self._time_dependent and not subject.offers(function, "time_dependent")):
            return {}
        declared = {
            name: mode
            for name, mode in subject.modes_of(function).items()
            if (NO_CONSTRAINTS not in mode.traits if constrained else PURE_ODE not in subject.lacks)
        }
        usual_modes = self._nearest(
            {name: mode for name, mode in declared.items() if TUNED not in mode.traits}
        )
        tuned = self._nearest({name: mode for name, mode in declared.items() if TUNED in mode.traits})
        if not usual_modes:
            return tuned
        usual = next(iter(usual_modes.values()))
        keywords = {name: value for name, value in usual.items() if name != "linear_solver"}
        option = inspect.signature(subject.functions[function]).parameters.get("linear_solver")
        variants = (
            {}
            if option and option.default is option.empty
            else {"auto": Mode(keywords, tableau=usual.tableau)}
        )
        for solver, traits in {"dense": [], "gmres": [MATRIX_FREE]}.items() if option else ():
            variants[solver] = Mode(
                keywords | {"linear_solver": solver}, traits=traits, tableau=usual.tableau
            )
        return variants | usual_modes | tuned

    def _nearest(self, modes: dict[str, Mode]) -> dict[str, Mode]:
        return {name: mode for name, mode in modes.items() if mode.method.name == self.tableau} or modes

    def in_mode(self, mode: Mode) -> "Rollout":
        """A subject without this tableau is held to the reference for its own."""
        own = mode.method.own or mode.method.name
        return self if own == self.tableau else replace(self, tableau=own)

    def draw(self, rng: np.random.Generator) -> tuple[Named, Named]:
        dae = self.equations
        if self._sized:
            params, fixed, y0, guess = dae.draw(rng, self.width, self.batch)
            times = self.step_size * np.arange(self.steps + 1)
        else:
            params, fixed = {name: np.asarray(value, float) for name, value in dae.parameters.items()}, {}
            y0, guess = np.array([dae.differential], float), np.array([dae.algebraic], float)
            times = np.array(dae.times or np.linspace(0, dae.end, self.steps + 1), float)

        def violation(z: np.ndarray) -> np.ndarray:
            arguments = numpy_namespace(), (*params.values(), *fixed.values()), 0.0
            return np.array([dae.equations.constraint(*arguments, *row) for row in zip(y0, z, strict=True)])

        inputs = {"z0": find_root(violation, guess) if guess.size else guess, "times": times}
        inputs["fixed"] = tuple(fixed.values())
        return (params, inputs | {"y0": y0}) if params else ({"y0": y0}, inputs)

    def reference_options(self) -> dict[str, Any]:
        return {"tableau": self.coefficients, "batched": self._sized}

    def loss(self, xp: Namespace, solve: Solve, params: Params, inputs: Named) -> Array:
        y0, params = (inputs["y0"], params) if "y0" in inputs else (params[0], ())
        times, fixed, equations = inputs["times"], inputs["fixed"], self.equations.equations
        timed, origin = self._time_dependent, times[0]

        def bound(field: Field) -> Any:
            # A subject that is not told of the time may pass None for it.
            return lambda params, t, y, z: field(xp, (*params, *fixed), t if timed else origin, y, z)

        fields = bound(equations.dynamics), equations.constraint and bound(equations.constraint)
        path = solve(*fields, params, y0, inputs["z0"], times, **({"time_dependent": True} if timed else {}))
        squares = sum((path[part][1:] ** 2).sum() for part in ("differential", "algebraic"))
        return squares / ((len(times) - 1) * self.batch)
