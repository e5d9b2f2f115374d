"""An ordinary instance of each differentiable layer, so that one check can be put to them all."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, NamedTuple

import numpy as np

from silva_bench.checks import graph, mirror
from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.dae.instance import DaeSteps, consistent, one_step
from silva_bench.checks.dae.probes import PARABOLA
from silva_bench.checks.equilibrium.instance import ordinary
from silva_bench.checks.factor.solves import factor_instance
from silva_bench.checks.instance import Instance
from silva_bench.checks.linear import LinearSystem
from silva_bench.checks.ode.instance import ordinary_problem
from silva_bench.checks.physics.network import ON_DECAY, Network
from silva_bench.records import Record
from silva_problems.layers import GraphProblem, MirrorProblem, random_factor

Body = Callable[[Instance], Iterable[Record]]


class Ordinary(NamedTuple):
    build: Callable[[CheckContext], Instance]
    fields: dict[str, Any] = {}
    """Those of `Check`."""
    prefix: str = ""
    """For the check's name, where a construction has a second function."""


def _rollout(context: CheckContext) -> Instance:
    return DaeSteps(context, PARABOLA, *consistent(PARABOLA, [1.0, 0.75]), np.array([0.0, 0.1, 0.3]))


LAYERS = {
    "fixed_point": Ordinary(ordinary, {"cross": "modes", "costly": False}),
    "linear_solve": Ordinary(LinearSystem),
    "ode_solve": Ordinary(ordinary_problem),
    "physics_loss": Ordinary(Network, ON_DECAY),
    "dae_step": Ordinary(lambda context: one_step(context, PARABOLA, 0.5)),
    "dae_rollout": Ordinary(_rollout, prefix="rollout-"),
    "factor_solve": Ordinary(lambda context: factor_instance(context, random_factor(context.rng), "input")),
    "graph_equilibrium": Ordinary(graph.from_problem, {"form": GraphProblem, "problems": ("graph-tanh",)}),
    "mirror_equilibrium": Ordinary(
        mirror.from_problem, {"form": MirrorProblem, "problems": ("burg-deblurring",)}
    ),
}


def check_each_layer(name: str, **fields: Any) -> Callable[[Body], Body]:
    """As `check`, for each of `LAYERS`. The decorated function takes that layer's ordinary instance."""

    def on(layer: Ordinary, body: Body) -> Callable[[CheckContext], Iterable[Record]]:
        return wraps(body)(lambda context: body(layer.build(context)))

    def register(body: Body) -> Body:
        for function, layer in LAYERS.items():
            check(layer.prefix + name, function, slow=True, **{"costly": True} | layer.fields | fields)(
                on(layer, body)
            )
        return body

    return register
