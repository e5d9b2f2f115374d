"""What `bench` sweeps: series of sizes or settings, each for one workload in some modes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from silva_bench.checks.problems import forms_of, list_problems
from silva_bench.errors import InputError, require_choice
from silva_bench.measuring.workloads.base import Workload
from silva_bench.measuring.workloads.dae import Rollout, dae_form
from silva_bench.measuring.workloads.equilibrium import Equilibrium, sizes_taken
from silva_bench.measuring.workloads.layers import Adversarial, Factor, Graph, LinearSolve, Mirror
from silva_bench.measuring.workloads.ode import Ode
from silva_bench.measuring.workloads.physics import Physics
from silva_bench.subjects.loading import names_a_file
from silva_problems import DaeProblem, FixedPointProblem, OdeProblem
from silva_problems.sized_layers import SizedLayer

MODEL = "model"
"""The construction of a user's own workload."""
# The setting that each study varies. A crossover is a width study at small sizes, without counts.
AXES = {"width": "width", "crossover": "width", "batch": "batch", "iterations": "budget", "tolerance": "tol"}

USUAL = "<usual>"
BOTH_DERIVATIVES = ("dense", "matrix-free")
BOTH_STAGE_SOLVERS = ("dense", "gmres")
POLICIES = ("jfb", "neumann", "phantom", "shine", "unrolled")
SOLVERS = ("picard", "anderson", "broyden", "newton-krylov")

# For a problem that has no series of its own.
WIDTHS, BATCH = (16, 64, 256), 8
# A DAE needs a differential and an algebraic state, and a ring its neighbours.
NARROWEST = 4

EQUILIBRIUM = Equilibrium("ring-0.5", 256, 8, linear_cost=True)
SLOW_EQUILIBRIUM = replace(EQUILIBRIUM, problem="ring-0.99")
DENSE_EQUILIBRIUM = Equilibrium("tanh-symmetric-0.9", 128, 16)
PHYSICS = Physics("physics-ring", 64, 8, linear_cost=True)
NETWORK_PHYSICS = Physics("physics-mlp", 64, 64)
LINEAR_SOLVE = LinearSolve("linear-solve-ring", 256, 1, linear_cost=True)
ROLLOUT = Rollout("dae-tanh", 32, 8, steps=10)
STEP = Rollout("dae-tanh", 32, 8, steps=1, tableau="gauss-2")
REACTION_DIFFUSION = Rollout(
    "dae-reaction-diffusion",
    1000,
    1,
    linear_cost=True,
    steps=1,
    tableau="gauss-2",
    alias="reaction-diffusion",
)
FACTOR = Factor("factor-ring", 64, 8)
GRAPH = Graph("graph-convection-diffusion", 64, 256)
MIRROR = Mirror("mirror-poisson-blur", 64, 8)
ADVERSARIAL = Adversarial("adversarial-discriminator", 64, 256)


@dataclass(frozen=True)
class Series:
    study: str
    workload: Workload
    values: tuple[float, ...]
    modes: tuple[str, ...] = (USUAL,)
    """A subject that has none of these runs in its usual mode, the first that it declares."""
    spec: str = ""
    """How the problem was named, if it is none of those below."""
    resizable: bool = True

    @property
    def problem(self) -> str:
        return self.spec or self.workload.name

    def at_widths(self, widths: Sequence[int]) -> "Series":
        """With these in place of the widths that it varies, if there are any and it has no fixed size."""
        if not self.resizable:
            return self
        if widths and min(widths) < NARROWEST:
            raise InputError(f"--width must be at least {NARROWEST} for a problem, not {min(widths)}")
        return replace(self, values=tuple(widths)) if widths and AXES[self.study] == "width" else self


FULL = (
    Series("width", EQUILIBRIUM, (8, 64, 256, 1024, 4096)),
    Series("width", EQUILIBRIUM, (1024,), POLICIES),
    Series("width", LINEAR_SOLVE, (8, 256, 4096)),
    Series("width", Ode("ode-neural", 64, 1), (8, 256)),
    Series("width", PHYSICS, (8, 64, 256, 1024, 4096), BOTH_DERIVATIVES),
    Series("width", ROLLOUT, (8, 128)),
    Series("width", REACTION_DIFFUSION, (300, 1000, 10_000), BOTH_STAGE_SOLVERS),
    Series("width", FACTOR, (8, 4096)),
    Series("width", replace(FACTOR, unknown="input"), (8, 256)),
    Series("width", replace(FACTOR, unknown="input", method="least_squares"), (256,)),
    Series("width", GRAPH, (8, 256)),
    Series("width", MIRROR, (8, 512)),
    Series("width", ADVERSARIAL, (8, 4096)),
    Series("crossover", NETWORK_PHYSICS, (4, 8, 16, 32), BOTH_DERIVATIVES),
    Series("crossover", STEP, (4, 16, 32, 64, 128), BOTH_STAGE_SOLVERS),
    Series("batch", EQUILIBRIUM, (1, 1024)),
    Series("batch", PHYSICS, (20, 1000)),
    Series("batch", ROLLOUT, (1, 64)),
    Series("iterations", SLOW_EQUILIBRIUM, (10, 100, 1000), (USUAL, "picard", "unrolled")),
    Series("tolerance", DENSE_EQUILIBRIUM, (1e-4, 1e-7, 1e-10), (USUAL, *SOLVERS)),
)

QUICK = (
    Series("width", EQUILIBRIUM, (64, 256, 1024)),
    Series("width", PHYSICS, (64, 256, 512), BOTH_DERIVATIVES),
    Series("tolerance", DENSE_EQUILIBRIUM, (1e-4, 1e-7, 1e-10), ("picard", "anderson")),
)


def series_for(spec: str, quick: bool = False) -> list[Series]:
    """The sweep's series of this name, or else a width study of the problem in each form that it has."""
    for listed in (QUICK, FULL) if quick else (FULL, QUICK):
        if named := [series for series in listed if series.problem == spec]:
            return named
    if not names_a_file(spec):
        known = [*(series.problem for series in FULL + QUICK), *(problem.name for problem in list_problems())]
        require_choice("problem", spec, dict.fromkeys(known))
    found = []
    for form in forms_of(spec):
        if isinstance(form, FixedPointProblem):
            found.append(_equilibrium_series(spec, form))
        elif isinstance(form, OdeProblem):
            found.append(Series("width", replace(NETWORK_PHYSICS, ode=spec), WIDTHS))
            width = len(form.initial_state)
            found.append(Series("width", Ode(spec, width, 1), (width,), resizable=False))
        elif isinstance(form, SizedLayer):
            usual = next(each.workload for each in FULL if each.workload.construction == form.construction)
            found.append(Series("width", replace(usual, problem=spec, linear_cost=False), WIDTHS))
    if isinstance(dae := dae_form(spec), DaeProblem):
        width = len(dae.differential) + len(dae.algebraic)
        found.append(Series("width", Rollout(spec, width, 1, alias=dae.name), (width,), resizable=False))
    elif dae:
        found.append(Series("width", Rollout(spec, WIDTHS[0], BATCH, alias=dae.name), WIDTHS))
    if not found:
        raise InputError(f"{spec} cannot be timed; a FixedPointProblem, an OdeProblem or a DaeProblem can")
    return [replace(series, spec=spec) for series in found]


def _equilibrium_series(spec: str, problem: FixedPointProblem) -> Series:
    taken, usual = sizes_taken(problem), Equilibrium(spec, WIDTHS[0], BATCH)
    try:
        batch, width = usual.draw(np.random.default_rng(0))[1]["start"].shape
    except Exception as error:
        raise InputError(
            f"the draw of {spec} must return a dict of parameters and a start shaped (batch, n): "
            f"{type(error).__name__}: {error}"
        ) from error
    if "width" in taken:
        return Series("width", replace(usual, batch=batch), WIDTHS)
    return Series("width", replace(usual, width=width, batch=batch), (width,), resizable=False)


def workload_at(construction: str, problem: str, width: int, batch: int, seed: int) -> Workload:
    """The workload that a case's fields stand for."""
    usual = next(each.workload for each in series_for(problem) if each.workload.construction == construction)
    return replace(usual, width=width, batch=batch, seed=seed)
