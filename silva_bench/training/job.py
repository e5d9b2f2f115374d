"""One seed of training, from a case to its record."""

import time
from dataclasses import asdict
from functools import lru_cache

import numpy as np

from silva_bench.checks import load_problem
from silva_bench.frameworks import arrays_for
from silva_bench.records import Case, Record, Verdict
from silva_bench.training.dae_fit import DaeFit
from silva_bench.training.history import History, trajectory_errors
from silva_bench.training.physics import PhysicsTask
from silva_bench.training.progress import telling
from silva_bench.training.settings import Settings
from silva_problems import OdeProblem
from silva_problems.daes import DaeProblem

STORED_TIMES = 100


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
        predicted = task.predict(weights)

    # With no target given, the model has to beat standing still at the initial state.
    still = trajectory_errors(task.times, task.reference[:1], task.reference)["iae"]
    error, bound = history.curves["iae"][-1], case.settings.get("max_iae", still)
    message = ""
    if not np.isfinite(error):
        message = "the trained model's solve fails; try --jacobian-weight or a lower --learning-rate"
    elif error > bound:
        message = (
            "above --max-iae" if "max_iae" in case.settings else "no better than the initial state held fixed"
        )
    stored = slice(None, None, max(1, (len(task.times) - 1) // STORED_TIMES))
    solution = {"times": task.times, "predicted": predicted, "reference": task.reference}
    details = {
        "settings": asdict(task.settings),
        "parameters": len(weights),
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
