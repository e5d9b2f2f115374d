"""What any approximate gradient must do, so that declaring one never leaves a gradient unjudged."""

from collections.abc import Iterator

import numpy as np

from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.equilibrium.instance import FixedPoint
from silva_bench.checks.instance import Instance
from silva_bench.checks.physics import calling
from silva_bench.checks.physics.network import ON_DECAY, Network
from silva_bench.records import Record
from silva_bench.subjects import Mode
from silva_problems.fixed_points import saturating

# The exact adjoint, and any series in the Jacobian that stands for it, is then within 1e-3 of a multiple
# of the cotangent.
CONTRACTION = 1e-3
WIDEST_ANGLE = 0.05


def _without_a_fixed_formula(mode: Mode) -> bool:
    """The other formulas have options, and their checks are `unsupported` where those are not offered."""
    return not mode.exact and mode.backward not in ("jfb", "unrolled")


def _judge_direction(instance: Instance, cotangent: np.ndarray, name: str) -> Record:
    observed = instance.comparable(instance.differentiate(cotangent)["gradients"])[name]
    expected = instance.expected_gradient(cotangent, [name])[name]
    units = [block / (np.linalg.norm(block) or 1) for block in (observed, expected)]
    return instance.context.compare(f"direction of the gradient in {name}", units[0], units[1], WIDEST_ANGLE)


@check("gradient-direction", "fixed_point", modes=_without_a_fixed_formula, cross="modes")
def direction(context: CheckContext) -> Iterator[Record]:
    """Where the map hardly depends on the state, an approximate gradient points along the exact one."""
    instance = FixedPoint(context, *saturating(context.rng, CONTRACTION))
    yield _judge_direction(instance, instance.cotangent, "x")


@check(
    "gradient-direction",
    "physics_loss",
    modes=lambda mode: not mode.exact and mode.backward != "jfb",
    cross="modes",
    **ON_DECAY,
)
def physics_direction(context: CheckContext) -> Iterator[Record]:
    """Where the transition hardly depends on the state, an approximate gradient points the right way."""
    yield _judge_direction(Network(context, contraction=CONTRACTION), calling.only("initial"), "bias")
