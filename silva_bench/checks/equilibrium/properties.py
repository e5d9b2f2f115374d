"""Root and gradient over a searched space of problems, and the two backends against each other."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from silva_bench.checks import modes
from silva_bench.checks.catalogue import check
from silva_bench.checks.equilibrium.posed import Posed
from silva_bench.checks.search import search
from silva_bench.checks.trial import Trial, has_twin, worst
from silva_bench.records import DTYPES, Record
from silva_problems.fixed_points import BATCH, WIDTH, manufacture, saturating

SHAPES = [(1, 1), (1, 2), (2, 2), (4, 1), (BATCH, WIDTH), (5, 9)]


@check("property", "fixed_point", dtypes=DTYPES, modes=modes.exact, slow=True, thorough="longer")
def implicit_is_reference(trial: Trial) -> Iterator[Record]:
    """Root and gradient over searched shapes, contractions to 0.99, non-normal maps, scales and starts."""
    double = trial.case.dtype == "float64"
    # An absolute tolerance is vacuous for tiny roots and unattainable for huge ones.
    scales = [1.0, 1e-6, 1e6] if trial.subject.relative else [1.0, 0.1, 10.0] if double else [1.0]
    choices: dict[str, Any] = {
        "shape": SHAPES if trial.thorough or not trial.subject.compiles else [(BATCH, WIDTH)],
        "contraction": [0.0, 0.5, 0.9, 0.99] if double else [0.0, 0.5, 0.9],
        "matrix": ["general", "non-normal", "slow"],
        "linear": [False, True],
        "scale": scales,
        "start": ["zero", "root", "far"],
        "draw": range(8),
    }

    def judge(
        shape: tuple[int, int],
        contraction: float,
        matrix: str,
        linear: bool,
        scale: float,
        start: str,
        draw: int,
    ) -> Iterator[Record]:
        trial.rng = np.random.default_rng([trial.case.seed, draw])
        params, z0 = saturating(trial.rng, contraction, matrix, shape, scale)
        if linear:
            root = Posed(trial, params, z0).reference.z
            params = manufacture(params | {"W": params["W"] + params["V"], "V": 0 * params["V"]}, root)
        posed = Posed(trial, params, z0 + 5 * scale * (start == "far"))
        answer = (posed.start_at_root() if start == "root" else posed).differentiate()
        yield posed.judge_value("root", answer)
        yield from posed.judge_gradient("gradient", answer)

    yield search(trial, choices, judge)


@check(
    "backends-agree",
    "fixed_point",
    problems=("manufactured-tanh",),
    dtypes=DTYPES,
    modes=modes.policy_is("implicit", "jfb"),
    subjects=has_twin,
    cross="modes",
)
def backends_agree(trial: Trial) -> Iterator[Record]:
    """JAX against our torch backend on identical weights: root and gradient."""
    with trial.twin() as twin:
        there = Posed(twin, *saturating(twin.rng)).differentiate()
    posed = Posed(trial, *saturating(trial.rng))
    here = posed.differentiate()
    yield trial.compare("root", here["z"], there["z"], 2 * posed.bound(), by_row=True)
    gradients = posed.named(here["gradients"]), posed.named(there["gradients"])
    yield worst(trial.compare_blocks("gradient", *gradients, 2 * posed.bound(1)))
