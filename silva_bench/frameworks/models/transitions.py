"""Recognise a transition from a record of its calls: a function fed its own result again and again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")
Path = tuple[Any, ...]
"""The indices and keys that lead to an array in nested arguments or results."""

_CONVERGED = 1 / 30
"""The fall in the residual that shows a solver at work, whatever its method."""
_WARM_START = 0.05
"""A first relative residual this small means that the solve began at an earlier root."""
_UNDAMPED = 1e-2
"""A damping this near to 1 is rounding."""
_ROUNDING = 1e-5
"""Residuals below this are all alike, as float32 leaves them."""
_AT_REST = 5e-3
"""A function that changes its argument by less than this, at every call, may be a transition at its root."""


class Sample(NamedTuple):
    """Some entries of an array, at positions that depend only on its shape."""

    shape: tuple[int, ...]
    entries: np.ndarray
    has_graph: bool


class Call(NamedTuple):
    arguments: dict[Path, Sample]
    numbers: tuple[Any, ...]
    """The arguments that are plain numbers, such as the index of a layer."""
    results: dict[Path, Sample]


@dataclass(frozen=True)
class Transition:
    state: dict[Path, Path]
    """For each array of the new state, the argument that it replaces."""
    damping: float
    """The share of the way from a state to its image that the user's solver goes."""
    residual: float
    starts_at_root: bool
    recorded_steps: int
    """How many of the last calls autodiff records."""
    calls: int


@np.errstate(all="ignore")
def recognise(calls: Sequence[Call], named: bool = False) -> Transition | None:
    """None unless `calls` iterate towards a fixed point. A function that the user `named` need only fit."""
    state = _pair_state(calls, named)
    calls = [call for call in calls if _fits(call, state)]
    if not state or len(calls) < (1 if named else 2):
        return None
    points = [np.concatenate([call.arguments[path].entries for path in state.values()]) for call in calls]
    images = [np.concatenate([call.results[path].entries for path in state]) for call in calls]
    changes = [image - point for point, image in zip(points, images, strict=True)]
    sizes = np.linalg.norm(changes, axis=1)
    residuals = sizes / np.maximum(np.linalg.norm(images, axis=1), np.finfo(float).tiny)

    # A solve is a run of calls that differ only in the state.
    same = [named or _same_inputs(*pair, state) for pair in pairwise(calls)]
    ends = [index for index, goes_on in enumerate([*same, False]) if not goes_on]
    moves = {index: points[index + 1] - points[index] for index in np.flatnonzero(same).tolist()}
    shares = {index: share for index, move in moves.items() if (share := _share(move, changes[index]))}
    first_solve = [float(np.linalg.norm(moves[index])) for index in range(ends[0]) if moves[index].any()]
    # One damped step can fit by accident.
    exact = any(abs(share - 1) < _UNDAMPED for share in shares.values())
    falls = residuals[ends[0]] < min(residuals[0], 1) / 2
    fed_back = exact or len(shares) >= max(2, len(moves) / 2) or bool(shares and falls)
    recorded = [any(call.results[path].has_graph for path in state) for call in calls]
    iterates = (len(calls) >= 3 and fed_back) or _converges(
        residuals[: ends[0] + 1], sizes[: ends[0] + 1], first_solve
    )
    # From the root of the last training step, a solver tests its start and stops.
    detached = not any(calls[-1].arguments[path].has_graph for path in state.values())
    rests = residuals.max() < _AT_REST and recorded[-1] and not recorded[0] and detached
    if not named and not ((iterates or rests) and 2 * sum(same) >= len(same)):
        return None

    damping = shares.get(0, 1.0)
    return Transition(
        state,
        damping=1.0 if abs(damping - 1) < _UNDAMPED else damping,
        residual=float(residuals[ends].max()),
        starts_at_root=bool(residuals[0] < _WARM_START),
        recorded_steps=[*recorded[::-1], False].index(False),
        calls=len(calls),
    )


def _fits(call: Call, state: dict[Path, Path]) -> bool:
    return all(
        argument in call.arguments
        and call.arguments[argument].shape == getattr(call.results.get(result), "shape", None)
        for result, argument in state.items()
    )


def _pair_state(calls: Sequence[Call], named: bool) -> dict[Path, Path]:
    """Give each result the changing argument of its shape that comes closest to it."""
    last, gaps = calls[-1], []
    for argument, given in last.arguments.items():
        for result in (path for path, found in last.results.items() if found.shape == given.shape):
            pairs = [
                (call.arguments[argument].entries, call.results[result].entries)
                for call in calls
                if _fits(call, {result: argument})
            ]
            points, images = np.array(pairs).swapaxes(0, 1)
            ratios = _relative_gaps(points, images), _relative_gaps(points[1:], images[:-1])
            if named or (
                np.any(points != images) and (np.any(points != points[0]) or ratios[0][0] < _AT_REST)
            ):
                gaps.append((np.fmin.reduce(np.concatenate(ratios)), result, argument))
    state: dict[Path, Path] = {}
    for gap, result, argument in sorted(gaps, key=lambda each: each[0]):
        if (gap < 0.7 or (named and not state)) and result not in state and argument not in state.values():
            state[result] = argument
    return state


def _relative_gaps(points: np.ndarray, images: np.ndarray) -> np.ndarray:
    return np.linalg.norm(images - points, axis=1) / np.linalg.norm(images, axis=1)


def _same_inputs(before: Call, after: Call, state: dict[Path, Path]) -> bool:
    others = (before.arguments.keys() & after.arguments.keys()) - set(state.values())
    return before.numbers == after.numbers and all(
        np.array_equal(before.arguments[path].entries, after.arguments[path].entries) for path in others
    )


def _share(move: np.ndarray, change: np.ndarray) -> float | None:
    """The s for which `move` is s times `change`, if there is one."""
    share = float(move @ change / (change @ change))
    # With a few entries, two vectors may be parallel by chance.
    slack = 1e-3 if move.size > 4 or abs(share - 1) < 1e-3 else 0.0
    return (
        share
        if 0.04 < share < 2 and np.linalg.norm(move - share * change) < slack * np.linalg.norm(move)
        else None
    )


def _converges(residuals: np.ndarray, sizes: np.ndarray, steps: Sequence[float]) -> bool:
    """A part of a transition also settles, but there the residual stays while the steps vanish."""
    if not steps or not (sizes[-1] < _CONVERGED * sizes.max() and sizes[-1] < 3 * max(steps[-2:])):
        return False
    if residuals[-1] > 10 * _CONVERGED:  # Only the arguments have shrunk, as in a solver's helpers.
        return False
    # A layer that replays a record of its transition calls the function itself only at the start and the end.
    return steps[-1] < max(steps) / 2 or (len(steps) <= 3 and residuals[-1] < _AT_REST)


def innermost(found: Mapping[T, Transition], callees: Mapping[T, set[T]]) -> list[T]:
    """Of transitions that call one another, the innermost: the last step may skip the rest."""

    def is_part(inner: T) -> bool:
        """Such as the denoiser in a proximal step, which is not at rest where the whole step is."""
        callers = (found[outer] for outer in found if inner in callees[outer])
        step = found[inner].residual * found[inner].damping
        return any(step > 3 * outer.residual * outer.damping + _ROUNDING for outer in callers)

    whole = {key for key in found if not is_part(key)}
    return [key for key in found if key in whole and not (callees[key] - {key}) & whole]
