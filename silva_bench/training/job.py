"""One seed of training, from a case to its record."""

import time
from collections.abc import Callable
from dataclasses import asdict
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from silva_bench.checks import load_problem
from silva_bench.frameworks import arrays_for
from silva_bench.records import Case, Record, Verdict
from silva_bench.training.dae_fit import DaeFit
from silva_bench.training.history import History, trajectory_errors
from silva_bench.training.physics import PhysicsTask
from silva_bench.training.progress import telling
from silva_bench.training.settings import Settings
from silva_bench.training.windows import Stalled
from silva_problems import OdeProblem
from silva_problems.daes import DaeProblem

# Enough to draw a few dozen oscillations; a model that needed no windows is smooth on far fewer.
STORED_TIMES, STORED_TIMES_IN_WINDOWS = 100, 500
# Left to choose for itself, training fails if its IAE is above this share of the solution's own integral.
DEFAULT_ACCURACY = 1e-3


@lru_cache(maxsize=4)
def _task(construction: str, spec: str, settings: Settings, *place: str) -> PhysicsTask | DaeFit:
    if construction == "dae":
        return DaeFit(load_problem(spec, DaeProblem), settings.for_dae_fit(), *place)
    problem = load_problem(spec, OdeProblem)
    return PhysicsTask(problem, settings.completed(len(problem.initial_state)), *place)


def run(case: Case) -> list[Record]:
    settings = Settings(**{name: value for name, value in case.settings.items() if name != "max_iae"})
    place = case.backend, case.dtype, case.device
    with arrays_for(*place).scope(case.seed), telling(f"{case.backend} seed {case.seed}") as tell:
        began = time.perf_counter()
        task = _task(case.construction, case.problem, settings, *place)

        def measure(weights: np.ndarray) -> dict[str, float]:
            terms = {f"loss_{name}": float(value) for name, value in task.terms(weights).items()}
            return trajectory_errors(task.times, task.predict(weights), task.reference) | terms

        rng = np.random.default_rng(case.seed)
        start = task.draw(rng)
        optimise = task.optimiser(start, rng)
        history = History(measure, start, task.settings.steps)

        def watch(weights: np.ndarray) -> None:
            history(weights)
            tell(f"step {history.step}/{task.settings.steps}, IAE {history.curves['iae'][-1]:.1e}")

        preparation = time.perf_counter() - began
        weights = optimise(watch)
        history.record(weights)
        predicted, stalled = task.predict(weights), ""
        size: dict[str, Any] = {"parameters": len(weights)}
        automatic = isinstance(task, PhysicsTask) and settings == Settings()
        if isinstance(task, PhysicsTask) and automatic and not task.good_enough(weights):
            try:
                predicted, size = _train_in_windows(task, rng, history, tell)
            except Stalled as reason:
                stalled = str(reason)

    bound, complaint = _target(case, task, automatic)
    error = history.curves["iae"][-1]
    message = ""
    if not error <= bound:
        lost = "the trained model's solve fails; try --jacobian-weight or a lower --learning-rate"
        message = stalled or (complaint if np.isfinite(error) else lost)
    count = STORED_TIMES_IN_WINDOWS if "windows" in size else STORED_TIMES
    stored = slice(None, None, max(1, (len(task.times) - 1) // count))
    solution = {"times": task.times, "predicted": predicted, "reference": task.reference}
    details = {
        "settings": asdict(task.settings),
        **size,
        "relative_l2": history.curves["relative_l2"][-1],
        "curves": history.curves,
        "solution": {name: values[stored].tolist() for name, values in solution.items()},
    }
    if isinstance(task, DaeFit):
        details |= task.recovery(start, weights)
    return [
        case.record(
            Verdict.FAIL if message else Verdict.PASS,
            quantity="integrated absolute error",
            error=error,
            bound=bound,
            expected=f"at most {bound:.3g}",
            observed=f"{error:.3g}",
            message=message,
            seconds=history.seconds,
            first_call_seconds=preparation,
            details=details,
        )
    ]


def _train_in_windows(
    task: PhysicsTask, rng: np.random.Generator, history: History, tell: Callable[[str], None]
) -> tuple[np.ndarray, dict[str, Any]]:
    """The new model's prediction and size. It is measured only once, when it covers the whole span."""
    trainer = task.in_windows
    windows = trainer.train(rng, tell)
    found = trainer.trace(windows, task.times)

    def measure() -> dict[str, float]:
        rates, _ = task.equation.linearised(task.times, found.output)
        initial = float(np.sum((found.output[0] - task.equation.start) ** 2))
        residual = float(np.sum((found.output_rate - rates) ** 2)) / len(task.times)
        terms = {"loss_total": initial + residual, "loss_initial": initial, "loss_residual": residual}
        return trajectory_errors(task.times, found.output, task.reference) | terms

    history.step += windows.steps
    history.add(measure)
    return found.output, {
        "parameters": trainer.parameters(windows),
        "windows": [*map(list, pairwise(windows.edges.tolist()))],
    }


def _target(case: Case, task: PhysicsTask | DaeFit, automatic: bool) -> tuple[float, str]:
    """The largest IAE that passes, and what to say of a larger one."""
    if "max_iae" in case.settings:
        return case.settings["max_iae"], "above --max-iae"
    if automatic:
        whole = trajectory_errors(task.times, 0 * task.reference, task.reference)["iae"]
        return DEFAULT_ACCURACY * whole, f"off by more than {DEFAULT_ACCURACY:.1%} of the solution"
    still = trajectory_errors(task.times, task.reference[:1], task.reference)["iae"]
    return still, "no better than the initial state held fixed"
