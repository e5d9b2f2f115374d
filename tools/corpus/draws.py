"""One draw of a corpus program, and the rule by which its results count as changed."""

import warnings
import zlib
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch

# Ten times the error that the layers' defaults leave in an entry, relative to the largest in its row.
ALLOWED = {"float64": 1e-7, "float32": 1e-3}
# Inputs are also moved by this many eps. Whatever that changes is chaotic or borderline, and no evidence.
JITTER = 4
JITTERED_RUNS = 2
# A result may move this many times as far as jitter moved it.
JITTER_MARGIN = 10

Results = dict[str, torch.Tensor]
"""By name; the first axis of each is compared row by row."""


class Draw:
    """What a program receives. Its random choices depend on the seed alone."""

    def __init__(self, task: "Task", jitter: int = 0) -> None:
        self.rng = np.random.default_rng([task.seed, task.index, zlib.crc32(task.program.encode())])
        self.index, self.dtype = task.index, getattr(torch, task.dtype)
        self._noise = np.random.default_rng(jitter)
        self._jitter = JITTER * np.finfo(task.dtype).eps if jitter else 0.0
        # Imported here, so that it is the mutant's.
        self.api: Any = import_module("silva_bench.torch")

    def choice(self, *options: Any) -> Any:
        return options[self.rng.integers(len(options))]

    def in_turn(self, options: Sequence[Any]) -> Any:
        """Successive draws of a program take each of these, in both dtypes."""
        return options[self.index % len(options)]

    def exact(self, values: Any) -> torch.Tensor:
        return torch.tensor(np.asarray(values, float), dtype=self.dtype)

    def array(self, values: Any) -> torch.Tensor:
        """An input, which is jittered and can be differentiated."""
        factors = 1 + self._jitter * self._noise.normal(size=np.shape(values))
        return self.exact(values * factors).requires_grad_()

    def normal(self, *shape: int, scale: float = 1.0) -> torch.Tensor:
        return self.array(scale * self.rng.normal(size=shape))

    def outcome(self, output: torch.Tensor, converged: Any = None, **inputs: torch.Tensor) -> Results:
        """The flags, the rows that converged, and the gradients of a random loss on those."""
        flags = torch.ones(len(output), dtype=torch.bool) if converged is None else converged
        kept = torch.where(flags.reshape(-1, *[1] * (output.ndim - 1)), output, 0)
        results = {"converged": flags, "value": kept}
        if inputs:
            cotangent = self.exact(self.rng.normal(size=output.shape))
            gradients = torch.autograd.grad(kept, [*inputs.values()], cotangent, materialize_grads=True)
            for name, gradient in zip(inputs, gradients, strict=True):
                by_row = gradient.shape[:1] == output.shape[:1]
                results[f"gradient in {name}"] = gradient if by_row else gradient[None]
        return results


class Task(NamedTuple):
    program: str
    index: int
    dtype: str
    seed: int


class Program(NamedTuple):
    body: Callable[[Draw], Results]
    draws: int
    slack: float


PROGRAMS: dict[str, Program] = {}


def program(draws: int, slack: float = 1.0) -> Callable[[Callable[[Draw], Results]], None]:
    """Register a program for `draws` draws in each dtype. `slack` is for tolerances above the default."""

    def register(body: Callable[[Draw], Results]) -> None:
        PROGRAMS[body.__name__] = Program(body, draws, slack)

    return register


Observed = dict[str, np.ndarray] | str
"""Results as `(rows, entries)` arrays, or the type of the error that was raised."""


def observe(task: Task, jitter: int = 0) -> Observed:
    torch.manual_seed(task.seed)
    try:
        with warnings.catch_warnings(action="ignore"):
            results = PROGRAMS[task.program].body(Draw(task, jitter))
    except Exception as error:
        return type(error).__name__
    rows = {name: np.atleast_1d(value.detach().double().numpy()) for name, value in results.items()}
    return {name: value.reshape(len(value), -1) for name, value in rows.items()}


def _distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each row, relative to its largest entry in either."""
    if first.shape != second.shape:
        return np.full(len(first), np.inf)
    with np.errstate(all="ignore"):
        same = (first == second) | (np.isnan(first) & np.isnan(second))
        size = np.fmax.reduce(np.fmax(abs(first), abs(second)), axis=1, keepdims=True, initial=0)
        return np.where(same, 0, np.nan_to_num(abs(first - second) / size, nan=np.inf)).max(1, initial=0)


class Expected(NamedTuple):
    """What the unchanged code gives, and how far each row may move."""

    task: Task
    observed: Observed
    allowed: dict[str, np.ndarray] | None
    """None if jitter alone decides whether it raises."""

    @staticmethod
    def of(task: Task, observed: Observed) -> "Expected":
        jittered = [observe(task, 1 + run) for run in range(JITTERED_RUNS)]
        if any(isinstance(run, str) for run in (observed, *jittered)):
            return Expected(task, observed, {} if all(run == observed for run in jittered) else None)
        least = PROGRAMS[task.program].slack * ALLOWED[task.dtype]
        spreads = {
            name: np.max([_distances(rows, run[name]) for run in jittered], axis=0)
            for name, rows in observed.items()
        }
        return Expected(task, observed, {name: least + JITTER_MARGIN * spreads[name] for name in spreads})

    def change(self) -> str:
        """Run it again, and say what has changed, if anything has."""
        if self.allowed is None:
            return ""
        now = observe(self.task)
        if isinstance(now, str) or isinstance(self.observed, str):
            before, after = (run if isinstance(run, str) else "an answer" for run in (self.observed, now))
            return "" if before == after else f"{before} became {after}"
        for name, rows in self.observed.items():
            distances = _distances(rows, now[name])
            if (moved := distances > self.allowed[name]).any():
                return f"{name} moved in {moved.sum()} of {len(rows)} rows, by {distances[moved].max():.1e}"
        return ""


def tasks(seed: int) -> list[Task]:
    for module in ("equilibria", "daes", "layers"):
        import_module(f"{__package__}.{module}")
    return [
        Task(name, index, dtype, seed)
        for name, entry in PROGRAMS.items()
        for index in range(entry.draws)
        for dtype in ALLOWED
    ]
