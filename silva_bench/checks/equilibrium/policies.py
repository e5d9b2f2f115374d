"""Approximate gradients, each held to its own formula.

Each record's details hold the `policy`, the `contraction`, the `bias` (the relative distance of the whole
gradient from the exact one) and its cost in `adjoint_products` with the transposed Jacobian.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from silva_bench.checks import modes
from silva_bench.checks.answers import Answer, backward
from silva_bench.checks.bounds import relative_error
from silva_bench.checks.catalogue import check
from silva_bench.checks.equilibrium.posed import Posed
from silva_bench.checks.trial import Trial, worst
from silva_bench.frameworks import Array
from silva_bench.records import Record
from silva_problems.fixed_points import WIDTH, mixed_map, saturating
from silva_reference.fixed_points import unrolled_gradient

CONTRACTIONS = (0.1, 0.3, 0.5, 0.7, 0.9, 0.99)
TERMS = 4
TAU = 0.6
FULLY_REFINED = 100


def _sweep(trial: Trial) -> Iterator[tuple[float, Posed]]:
    """One matrix and one cotangent throughout, so that only the contraction varies."""
    seed = trial.rng.integers(2**32)
    for contraction in CONTRACTIONS:
        trial.rng = np.random.default_rng(seed)
        params, z0 = saturating(trial.rng, contraction, "slow")
        # Mostly linear, or saturation would keep the Jacobian well below the nominal contraction.
        matrix = params["W"] + params["V"]
        yield (
            contraction,
            Posed(
                trial,
                params | {"W": 0.98 * matrix, "V": 0.02 * matrix, "x": (1 - contraction) * params["x"]},
                z0,
            ),
        )


def _details(posed: Posed, answer: Answer, contraction: float, products: int) -> dict[str, Any]:
    exact = posed.reference.pull_back(posed.reference.adjoint(posed.cotangent))
    observed, expected = (
        np.concatenate(list(map(np.ravel, blocks))) for blocks in (answer["gradients"], exact)
    )
    return {
        "policy": posed.trial.mode.backward,
        "contraction": contraction,
        "bias": relative_error(observed, expected),
        "adjoint_products": products,
    }


def _adjoint(posed: Posed, answer: Answer) -> np.ndarray:
    """x enters the map with weight 1, so its gradient is the adjoint."""
    return posed.named(answer["gradients"])["x"]


def _truncated(posed: Posed, answer: Answer, contraction: float, terms: int, tau: float = 1.0) -> Record:
    adjoint = posed.reference.truncated_adjoint(posed.cotangent, terms, tau)
    details = _details(posed, answer, contraction, terms - 1)
    return worst(
        posed.judge_gradient(f"gradient at contraction {contraction}", answer, adjoint, details=details)
    )


@check("jfb", "fixed_point", modes=modes.policy_is("jfb"), cross="modes")
def jfb(trial: Trial) -> Iterator[Record]:
    """The adjoint is the cotangent g, which is within c|g| / (1 - c) of the exact one at contraction c."""
    for contraction, posed in _sweep(trial):
        answer = posed.differentiate()
        yield _truncated(posed, answer, contraction, 1)
        distance = np.linalg.norm(_adjoint(posed, answer) - posed.reference.adjoint(posed.cotangent))
        yield trial.at_most(
            f"distance from the exact adjoint at contraction {contraction}",
            float(distance / np.linalg.norm(posed.cotangent)),
            contraction / (1 - contraction) + posed.bound(1),
            "further from the exact adjoint than JFB can be",
        )


@check("neumann", "fixed_point", modes=modes.policy_is("neumann"), options=("terms",), cross="modes")
def neumann(trial: Trial) -> Iterator[Record]:
    """The adjoint is the Neumann series cut off after `terms` terms."""
    for contraction, posed in _sweep(trial):
        yield _truncated(posed, posed.differentiate(terms=TERMS), contraction, TERMS)


@check("phantom", "fixed_point", modes=modes.policy_is("phantom"), options=("steps", "tau"), cross="modes")
def phantom(trial: Trial) -> Iterator[Record]:
    """The gradient is that of `steps` steps from the root, damped by `tau`."""
    for contraction, posed in _sweep(trial):
        yield _truncated(posed, posed.differentiate(steps=TERMS, tau=TAU), contraction, TERMS, TAU)


@check("unrolled", "fixed_point", modes=modes.policy_is("unrolled"), cross="modes")
def unrolled(trial: Trial) -> Iterator[Record]:
    """The gradient is that of exactly `max_iter` Picard steps from the start."""
    steps = 2 * TERMS
    for contraction, posed in _sweep(trial):
        answer = posed.run(backward, posed.cotangent, max_iter=steps)
        expected = posed.named(unrolled_gradient(posed.f, posed.params, posed.z0, steps, posed.cotangent))
        details = _details(posed, answer, contraction, steps - 1)
        yield worst(
            posed.judge_gradient(
                f"gradient at contraction {contraction}", answer, posed.cotangent, expected, details=details
            )
        )


@check(
    "shine-refinement",
    "fixed_point",
    modes=modes.policy_is("shine"),
    options=("refine_steps",),
    cross="modes",
)
def shine_refinement(trial: Trial) -> Iterator[Record]:
    """Refinement never raises the adjoint's residual, and enough of it gives the exact gradient."""
    for contraction, posed in _sweep(trial):
        previous = np.inf
        for steps in (0, 2) if trial.subject.compiles else (0, 1, 2, 4, 8):
            answer = posed.differentiate(refine_steps=steps)
            residual = posed.reference.adjoint_residual(_adjoint(posed, answer), posed.cotangent)
            size = float(np.linalg.norm(residual) / np.linalg.norm(posed.cotangent))
            quantity = f"adjoint residual at contraction {contraction} after {steps} refinements"
            details = _details(posed, answer, contraction, steps) | {
                "refine_steps": steps,
                "adjoint_residual": size,
            }
            if steps:
                yield trial.at_most(
                    quantity, size, previous + posed.bound(1), "refinement raised it", details=details
                )
            else:
                yield trial.holds(quantity, np.isfinite(size), "not finite", details=details)
            previous = size
    posed = Posed(trial, *saturating(trial.rng, 0.5))
    yield worst(
        posed.judge_gradient("fully refined gradient", posed.differentiate(refine_steps=FULLY_REFINED))
    )


@check("shine-secant", "fixed_point", backends=("torch",), modes=modes.policy_is("shine"))
def shine_secant(trial: Trial) -> Iterator[Record]:
    """The unrefined adjoint is H^T g for a matrix H that meets a secant condition of this very solve.

    Every variant of Broyden's method ends with H y = s for a step s and its change of residual y, and
    then <u, y> = <g, s>. The steps are read from outside, from the points at which f is called.
    """
    visited = []

    def watched(xp: Any, params: tuple[Array, ...], z: Array) -> Array:
        if not isinstance(z, np.ndarray):
            visited.append(trial.arrays.numpy(z))
        return mixed_map(xp, params, z)

    posed = Posed(trial, *saturating(trial.rng, shape=(1, WIDTH)), watched)
    # A loose tolerance keeps the last steps well above rounding.
    loose = 1e-4
    settings = {"refine_steps": 0} if trial.offers("refine_steps") else {}
    adjoint = _adjoint(posed, posed.differentiate(tol=loose, **settings))
    mismatches = []
    for before, after in pairwise(visited):
        step = after - before
        change = step - (posed.f(posed.params, after) - posed.f(posed.params, before))
        if step.any():
            scale = np.linalg.norm(posed.cotangent) * np.linalg.norm(step)
            mismatches.append(abs(np.vdot(adjoint, change) - np.vdot(posed.cotangent, step)) / scale)
    # Differences of size `loose` amplify rounding, and the last step may be as much smaller again.
    bound = trial.bound(1 / loose, 1, tol=0.0)
    yield trial.at_most(
        "secant condition",
        min(mismatches, default=np.inf),
        bound,
        "the inverse is untransposed, stale or unused",
    )
