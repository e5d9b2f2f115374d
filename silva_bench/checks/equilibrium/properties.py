"""Root and gradient over a searched space of problems, and the two backends against each other."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from silva_bench.checks import modes
from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext, has_twin
from silva_bench.checks.equilibrium.instance import FixedPoint
from silva_bench.checks.instance import pullback
from silva_bench.checks.search import search
from silva_bench.checks.summaries import worst
from silva_bench.checks.usage import styles
from silva_bench.records import DTYPES, Record
from silva_problems.fixed_points import BATCH, WIDTH, manufacture, saturating

SHAPES = [(1, 1), (1, 2), (2, 2), (4, 1), (BATCH, WIDTH), (5, 9), (6, 6), (33, 3)]
STYLES = styles.ARGUMENTS | styles.HISTORIES


@check("property", "fixed_point", dtypes=DTYPES, modes=modes.exact, slow=True, thorough="longer")
def implicit_is_reference(context: CheckContext) -> Iterator[Record]:
    """Root and gradient over searched shapes, contractions to 0.99, maps, scales, starts and ways to call."""
    double = context.case.dtype == "float64"
    # An absolute tolerance is vacuous for tiny roots and unattainable for huge ones.
    scales = [1.0, 1e-6, 1e6] if context.subject.relative else [1.0, 0.1, 10.0] if double else [1.0]
    choices: dict[str, Any] = {
        "shape": SHAPES if context.thorough or not context.subject.compiles else [(BATCH, WIDTH)],
        "contraction": [0.0, 0.5, 0.9, 0.99] if double else [0.0, 0.5, 0.9],
        "matrix": ["general", "non-normal", "slow"],
        "linear": [False, True],
        "scale": scales,
        "start": ["zero", "root", "far"],
        "style": ["plain", *STYLES] if context.case.backend == "torch" else ["plain"],
        "draw": range(8),
    }

    def judge(
        shape: tuple[int, int],
        contraction: float,
        matrix: str,
        linear: bool,
        scale: float,
        start: str,
        style: str,
        draw: int,
    ) -> Iterator[Record]:
        context.rng = np.random.default_rng([context.case.seed, draw])
        params, z0 = saturating(context.rng, contraction, matrix, shape, scale)
        if linear:
            root = FixedPoint(context, params, z0).reference.z
            params = manufacture(params | {"W": params["W"] + params["V"], "V": 0 * params["V"]}, root)
        instance = FixedPoint(context, params, z0 + 5 * scale * (start == "far"))
        result = (instance.start_at_root() if start == "root" else instance).differentiate(
            program=STYLES.get(style, pullback)
        )
        yield instance.judge_value("root", result)
        yield from instance.judge_gradient("gradient", result)

    yield search(context, choices, judge)


@check(
    "backends-agree",
    "fixed_point",
    problems=("manufactured-tanh",),
    dtypes=DTYPES,
    modes=modes.policy_is("implicit", "jfb"),
    subjects=has_twin,
    cross="modes",
)
def backends_agree(context: CheckContext) -> Iterator[Record]:
    """JAX against our torch backend on identical weights: root and gradient."""
    with context.twin() as twin:
        there = FixedPoint(twin, *saturating(twin.rng)).differentiate()
    instance = FixedPoint(context, *saturating(context.rng))
    here = instance.differentiate()
    yield context.compare("root", here["output"], there["output"], 2 * instance.bound(), by_row=True)
    gradients = here["gradients"], {name: there["gradients"][name] for name in instance.judged()}
    yield worst(context.compare_blocks("gradient", *gradients, 2 * instance.bound(1)))
