"""The variational equations along one irregular direction in all that is being differentiated.

Steps that suit the state can be far too long for its derivatives: a mode at rest has no error, nor has an
input whose amplitude is zero. This tangent moves in all of them, so its error takes part in the step control,
as sensitivities do in CVODES (R. Serban and A. Hindmarsh, IDETC 2005).
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from operator import or_
from typing import NamedTuple

from silva_bench.backends import Array, Backend, Map
from silva_bench.constructions.radau_linear import Field

GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


class ProbeTangent(NamedTuple):
    active: Array
    """A control flag: whether anything is being differentiated."""
    start: Array
    field_at: Callable[[Array, Array], Map]
    """Takes times and states, and maps the tangent there to its own F."""


def _direction(be: Backend, sizes: Array, moves: Array, phase: int, by_row: bool) -> Array:
    """Factors of either sign between 0.5 and 1.5, times `sizes`. `by_row` gives each sample the same ones."""
    shape = sizes.shape[by_row:]
    wave = be.xp.cos(GOLDEN_ANGLE * be.xp.cumulative_sum(1 + be.zeros((math.prod(shape),), sizes)) + phase)
    return be.constant(moves, sizes) * sizes * (wave + be.xp.sign(wave) / 2).reshape(shape)


def probe_tangent(
    be: Backend, field: Field, state: Array, sizes: Array, args: tuple[Array, ...], points: int
) -> ProbeTangent | None:
    """None if nothing can be differentiated. `sizes` are the units of the start `state`."""
    xp, states = be.xp, be.stop_gradient(be.xp.stack([state] * points, axis=1))
    evaluate, captured = be.closure(field, states[..., 0], states)
    start_moves, *moves = be.differentiated([state, *captured])
    if all(flag is False for flag in (start_moves, *moves)):
        return None

    def prepare() -> tuple[Array, list[Array]]:
        # A parameter that starts at or near zero is about to leave it.
        return _direction(be, sizes, start_moves, 0, True), [
            _direction(be, xp.clip(abs(array), min=1.0), flag, phase, any(array is arg for arg in args))
            for phase, (array, flag) in enumerate(zip(captured, moves, strict=True), 1)
        ]

    start, directions = be.detached(prepare)

    def tangent_field(times: Array, states: Array, tangent: Array) -> Array:
        parts = [be.pushforward(partial(evaluate, captured, times), [states], [tangent])]
        if captured:
            parts.append(be.pushforward(lambda *moved: evaluate(moved, times, states), captured, directions))
        # Where a derivative does not exist, the gradient will say so; the states must not fail for it.
        return sum(xp.nan_to_num(part, nan=0.0, posinf=0.0, neginf=0.0) for part in parts)

    replayed = be.replay(tangent_field, states[..., 0], states, states)
    active = reduce(or_, moves, be.control.asarray(start_moves))
    return ProbeTangent(active, start, lambda times, states: replayed(times, states, states))
