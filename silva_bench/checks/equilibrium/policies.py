"""Approximate gradients, each held to its own formula.

Each record's details hold the `policy`, the `contraction`, the `bias` (the relative distance of the whole
gradient from the exact one) and its cost in `adjoint_products` with the transposed Jacobian.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from silva_bench.checks import modes
from silva_bench.checks.bounds import relative_error
from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.equilibrium.instance import START, FixedPoint
from silva_bench.checks.instance import Result, pullback
from silva_bench.checks.summaries import worst
from silva_bench.frameworks import Array
from silva_bench.records import Record
from silva_problems.fixed_points import WIDTH, mixed_map, saturating
from silva_reference.fixed_points import unrolled_gradient

CONTRACTIONS = (0.1, 0.3, 0.5, 0.7, 0.9, 0.99)
TERMS = 4
TAU = 0.6
FULLY_REFINED = 100


def _sweep(context: CheckContext) -> Iterator[tuple[float, FixedPoint]]:
    """One matrix and one cotangent throughout, so that only the contraction varies."""
    seed = context.rng.integers(2**32)
    for contraction in CONTRACTIONS:
        context.rng = np.random.default_rng(seed)
        params, z0 = saturating(context.rng, contraction, "slow")
        # Mostly linear, or saturation would keep the Jacobian well below the nominal contraction.
        matrix = params["W"] + params["V"]
        yield (
            contraction,
            FixedPoint(
                context,
                params | {"W": 0.98 * matrix, "V": 0.02 * matrix, "x": (1 - contraction) * params["x"]},
                z0,
            ),
        )


def _details(instance: FixedPoint, result: Result, contraction: float, products: int) -> dict[str, Any]:
    exact = instance.reference.pull_back(instance.reference.adjoint(instance.cotangent))
    observed, expected = (
        np.concatenate(list(map(np.ravel, blocks)))
        for blocks in ([result["gradients"][name] for name in instance.judged()], exact)
    )
    return {
        "policy": instance.context.mode.backward,
        "contraction": contraction,
        "bias": relative_error(observed, expected),
        "adjoint_products": products,
    }


def _adjoint(result: Result) -> np.ndarray:
    """x enters the map with weight 1, so its gradient is the adjoint."""
    return result["gradients"]["x"]


def _truncated(
    instance: FixedPoint, result: Result, contraction: float, terms: int, tau: float = 1.0
) -> Record:
    adjoint = instance.reference.truncated_adjoint(instance.cotangent, terms, tau)
    details = _details(instance, result, contraction, terms - 1)
    return worst(
        instance.judge_gradient(
            f"gradient at contraction {contraction}", result, adjoint=adjoint, details=details
        )
    )


@check("jfb", "fixed_point", modes=modes.policy_is("jfb"), cross="modes")
def jfb(context: CheckContext) -> Iterator[Record]:
    """The adjoint is the cotangent g, which is within c|g| / (1 - c) of the exact one at contraction c."""
    for contraction, instance in _sweep(context):
        result = instance.differentiate()
        yield _truncated(instance, result, contraction, 1)
        distance = np.linalg.norm(_adjoint(result) - instance.reference.adjoint(instance.cotangent))
        yield context.at_most(
            f"distance from the exact adjoint at contraction {contraction}",
            float(distance / np.linalg.norm(instance.cotangent)),
            contraction / (1 - contraction) + instance.bound(1),
            "further from the exact adjoint than JFB can be",
        )


@check("neumann", "fixed_point", modes=modes.policy_is("neumann"), options=("terms",), cross="modes")
def neumann(context: CheckContext) -> Iterator[Record]:
    """The adjoint is the Neumann series cut off after `terms` terms."""
    for contraction, instance in _sweep(context):
        yield _truncated(instance, instance.differentiate(terms=TERMS), contraction, TERMS)


@check("phantom", "fixed_point", modes=modes.policy_is("phantom"), options=("steps", "tau"), cross="modes")
def phantom(context: CheckContext) -> Iterator[Record]:
    """The gradient is that of `steps` steps from the root, damped by `tau`."""
    for contraction, instance in _sweep(context):
        yield _truncated(instance, instance.differentiate(steps=TERMS, tau=TAU), contraction, TERMS, TAU)


@check("unrolled", "fixed_point", modes=modes.policy_is("unrolled"), cross="modes")
def unrolled(context: CheckContext) -> Iterator[Record]:
    """The gradient is that of exactly `max_iter` Picard steps from the start."""
    steps = 2 * TERMS
    for contraction, instance in _sweep(context):
        # Whether so few steps are flagged as converged does not matter.
        gradients = instance.named(instance.run(pullback, instance.cotangent, max_iter=steps)[1])
        result = {"cotangent": instance.cotangent, "gradients": gradients}
        expected = instance.of_params(
            unrolled_gradient(instance.f, instance.params, instance.inputs[START], steps, instance.cotangent)
        )
        details = _details(instance, result, contraction, steps - 1)
        yield worst(
            instance.judge_gradient(
                f"gradient at contraction {contraction}",
                result,
                adjoint=instance.cotangent,
                expected=expected,
                details=details,
            )
        )


@check(
    "unrolled-damping", "fixed_point", modes=modes.policy_is("unrolled"), options=("damping",), costly=True
)
def unrolled_damping(context: CheckContext) -> Iterator[Record]:
    """The unrolled steps are the damped ones."""
    instance = FixedPoint(context, *saturating(context.rng))
    z = instance.inputs[START]
    for _ in range(TERMS):
        z = z + TAU * (instance.f(instance.params, z) - z)
    observed = instance.evaluate(max_iter=TERMS, damping=TAU)["output"]
    yield context.compare("last iterate", observed, z, context.bound(tol=0.0))


@check(
    "shine-refinement",
    "fixed_point",
    modes=modes.policy_is("shine"),
    options=("refine_steps",),
    cross="modes",
)
def shine_refinement(context: CheckContext) -> Iterator[Record]:
    """Refinement never raises the adjoint's residual, and enough of it gives the exact gradient."""
    for contraction, instance in _sweep(context):
        previous = np.inf
        for steps in (0, 2) if context.subject.compiles else (0, 1, 2, 4, 8):
            result = instance.differentiate(refine_steps=steps)
            residual = instance.reference.adjoint_residual(_adjoint(result), instance.cotangent)
            size = float(np.linalg.norm(residual) / np.linalg.norm(instance.cotangent))
            quantity = f"adjoint residual at contraction {contraction} after {steps} refinements"
            details = _details(instance, result, contraction, steps) | {
                "refine_steps": steps,
                "adjoint_residual": size,
            }
            if steps:
                yield context.at_most(
                    quantity, size, previous + instance.bound(1), "refinement raised it", details=details
                )
            else:
                yield context.holds(quantity, np.isfinite(size), "not finite", details=details)
            previous = size
    instance = FixedPoint(context, *saturating(context.rng, 0.5))
    yield worst(
        instance.judge_gradient("fully refined gradient", instance.differentiate(refine_steps=FULLY_REFINED))
    )


@check("shine-secant", "fixed_point", backends=("torch",), modes=modes.policy_is("shine"))
def shine_secant(context: CheckContext) -> Iterator[Record]:
    """The unrefined adjoint is H^T g for a matrix H that meets a secant condition of this very solve.

    Every variant of Broyden's method ends with H y = s for a step s and its change of residual y, and
    then <u, y> = <g, s>. The steps are read from outside, from the points at which f is called.
    """
    visited = []

    def watched(xp: Any, params: tuple[Array, ...], z: Array) -> Array:
        if not isinstance(z, np.ndarray):
            visited.append(context.arrays.numpy(z))
        return mixed_map(xp, params, z)

    instance = FixedPoint(context, *saturating(context.rng, shape=(1, WIDTH)), watched)
    # A loose tolerance keeps the last steps well above rounding.
    loose = 1e-4
    settings: dict[str, Any] = {"refine_steps": 0} if context.offers("refine_steps") else {}
    adjoint = _adjoint(instance.differentiate(tol=loose, **settings))
    mismatches = []
    for before, after in pairwise(visited):
        step = after - before
        change = step - (instance.f(instance.params, after) - instance.f(instance.params, before))
        if step.any():
            scale = np.linalg.norm(instance.cotangent) * np.linalg.norm(step)
            mismatches.append(abs(np.vdot(adjoint, change) - np.vdot(instance.cotangent, step)) / scale)
    # Differences of size `loose` amplify rounding, and the last step may be as much smaller again.
    bound = context.bound(1 / loose, 1, tol=0.0)
    yield context.at_most(
        "secant condition",
        min(mismatches, default=np.inf),
        bound,
        "the inverse is untransposed, stale or unused",
    )
