"""Shapes of state and lists of parameters that an equilibrium's gradient must not depend on."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from silva_bench.checks import modes
from silva_bench.checks.answers import call_solver
from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.equilibrium.instance import START, FixedPoint
from silva_bench.checks.instance import Blocks, Result
from silva_bench.checks.usage.scripts import judge_apart
from silva_bench.frameworks import Array
from silva_bench.records import Record
from silva_problems.fixed_points import BATCH, WIDTH, mixed_map, saturating

# A smaller batch follows a larger one, as at the end of an epoch. In a square one, mixed-up axes still fit.
SHAPES = ((17, WIDTH), (WIDTH, WIDTH), (1, WIDTH), (WIDTH, 1))
IMAGE = (BATCH, 2, 1, WIDTH // 2)
CONTRACTION = 0.3


def _on_images(xp: Any, params: tuple[Array, ...], z: Array) -> Array:
    return xp.reshape(mixed_map(xp, params, xp.reshape(z, (BATCH, WIDTH))), IMAGE)


def _call_on_images(
    xp: Any, function: Any, inputs: Blocks, fixed: tuple, **settings: Any
) -> tuple[Array, Result]:
    images = inputs | {START: xp.reshape(inputs[START], IMAGE)}
    z, result = call_solver(xp, function, images, fixed, **settings | {"equation": _on_images})
    return xp.reshape(z, (BATCH, WIDTH)), result


def _ignoring_the_first(xp: Any, params: tuple[Array, ...], z: Array) -> Array:
    return mixed_map(xp, params[1:], z)


@check("shapes", "fixed_point", modes=modes.exact, cross="modes", costly=True)
def shapes(context: CheckContext) -> Iterator[Record]:
    """Root and gradient for square, single-row and single-column batches, images, and an unused parameter."""
    draw = partial(saturating, context.rng, CONTRACTION)
    for shape in SHAPES:
        instance = FixedPoint(context, *draw(shape=shape))
        yield judge_apart(instance, f"shape {shape}", instance.judge)
    images = FixedPoint(context, *draw())
    images.call = _call_on_images
    yield judge_apart(images, f"shape {IMAGE}", images.judge, optional=True)
    params, z0 = draw()
    unused = FixedPoint(context, {"unused": np.ones((BATCH, 1))} | params, z0, _ignoring_the_first)
    yield judge_apart(unused, "an unused parameter", unused.judge, optional=True)
