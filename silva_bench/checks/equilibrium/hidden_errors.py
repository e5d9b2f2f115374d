"""Wrong answers that have a small residual. They are asked of subjects that vouch for their own defaults."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from silva_bench.checks import modes
from silva_bench.checks.answers import SHORT
from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.equilibrium.instance import FixedPoint, ordinary
from silva_bench.checks.instance import pullback
from silva_bench.frameworks import Array
from silva_bench.records import DTYPES, Record
from silva_bench.subjects.modes import IGNORES_ADJOINT_FAILURE, PLAIN_LIMIT
from silva_problems.fixed_points import BATCH, WIDTH, mixed_params

vouched = partial(check, function="fixed_point", subjects=lambda subject: bool(subject.default_tol))
follows_plain = partial(vouched, modes=modes.both(modes.exact, modes.has(PLAIN_LIMIT)))
SLOW, SLOWEST = 0.9, 0.99


def _judge(instance: FixedPoint, quantity: str, observed: Any, expected: Any, condition: float) -> Record:
    """Each entry beside itself, at the declared tolerance."""
    bound = instance.context.bound(condition, tol=instance.settings["tol"])
    observed, expected = (np.reshape(part, (-1, 1)) for part in (observed, expected))
    return instance.context.compare(quantity, observed, expected, bound, by_row=True)


@vouched("small-entries", modes=modes.exact, dtypes=DTYPES)
def small_entries(context: CheckContext) -> Iterator[Record]:
    """Slow entries of 1 beside fast ones of 1e6 are right, and so are their gradients."""
    slopes = np.resize([0.1, SLOW, 0.1, SLOWEST], WIDTH)
    source = np.resize([1e6, 0.1], WIDTH) * context.rng.uniform(1, 2, (BATCH, WIDTH))
    params = mixed_params(W=np.diag(slopes), x=source)
    instance = FixedPoint(context, params, np.zeros_like(source)).at_defaults()
    source, slopes = instance.inputs["x"], np.diag(instance.inputs["W"])
    result, expected = instance.differentiate(source), source / (1 - slopes)
    yield _judge(instance, "root", result["output"], expected, 1 / (1 - SLOWEST))
    yield _judge(instance, "gradient in x", result["gradients"]["x"], expected, 1 / (1 - SLOWEST))


@follows_plain("plain-limit", dtypes=DTYPES)
def plain_limit(context: CheckContext) -> Iterator[Record]:
    """Among several roots, plain iteration's is found: diffusion keeps its mean, and a saddle is left."""
    neighbours = np.roll(np.eye(WIDTH), 1, 0) + np.roll(np.eye(WIDTH), -1, 0)
    start = context.rounded(context.rng.uniform(1, 2, (BATCH, WIDTH)))
    diffusion = FixedPoint(
        context, mixed_params(W=7 / 8 * np.eye(WIDTH) + neighbours / 16), start
    ).at_defaults()
    # Its adjoint is singular, so only the value is asked for.
    mean = np.broadcast_to(start.mean(1, keepdims=True), start.shape)
    yield _judge(diffusion, "diffusion", diffusion.evaluate()["output"], mean, 16)

    gains, source = np.resize([1.1, SLOW], WIDTH), context.rng.uniform(1e-4, 1e-3, (BATCH, WIDTH))
    saddle = FixedPoint(context, mixed_params(V=np.diag(gains), x=source), 0 * source).at_defaults()
    limit = 0 * source
    for _ in range(1000):
        limit = saddle.f(saddle.params, limit)
    yield _judge(saddle, "saddle", saddle.evaluate()["output"], limit, 1 / (1 - SLOW))


def _softplus(xp: Any, params: tuple[Array, ...], z: Array) -> Array:
    return xp.log(params[0] + xp.exp(z))


@vouched("drift", modes=modes.exact, cross="modes", backends=("torch",))
def drift(context: CheckContext) -> Iterator[Record]:
    """z = softplus(z), whose residual fades as z drifts, is a failure at a tight and at a loose tolerance."""
    x = context.rng.uniform(1, 2, (BATCH, 1))
    instance = FixedPoint(context, {"x": x}, 0 * x, _softplus)
    for tol in (context.tol, 1e-2):
        yield instance.must_fail(f"tolerance {tol:g}", ordinary(context), tol=tol, max_iter=4 * SHORT)


def _along_the_batch(xp: Any, params: tuple[Array, ...], z: Array) -> Array:
    return SLOW * xp.roll(z, 1, axis=0) + params[0]


@follows_plain("coupled-rows")
def coupled_rows(context: CheckContext) -> Iterator[Record]:
    """A contraction that passes each row on to the next has its root, and the gradient of one row."""
    rows = 24
    source, cotangent = np.zeros((2, rows, 2))
    source[0], cotangent[0] = context.rng.uniform(1, 2, (2, 2))
    instance = FixedPoint(context, {"x": source}, 0 * source, _along_the_batch).at_defaults()
    inverse = np.linalg.inv(np.eye(rows) - SLOW * np.roll(np.eye(rows), 1, axis=0))
    result = instance.differentiate(cotangent)
    yield _judge(instance, "root", result["output"], inverse @ source, SLOW**-rows / (1 - SLOW))
    yield _judge(
        instance, "gradient", result["gradients"]["x"], inverse.T @ cotangent, SLOW**-rows / (1 - SLOW)
    )


@vouched("masked-row", modes=modes.both(modes.exact, modes.has(IGNORES_ADJOINT_FAILURE)))
def masked_row(context: CheckContext) -> Iterator[Record]:
    """A diverged row that is flagged, and that the loss leaves out, does not spoil a shared gradient."""
    source = context.rng.uniform(0.2, 0.4, (BATCH, WIDTH))
    healthy = FixedPoint(context, mixed_params(q=0.3, x=source), 0 * source)
    cotangent = healthy.cotangent * (np.arange(BATCH) > 0)[:, None]
    source[0] = 5
    broken = FixedPoint(context, mixed_params(q=0.3, x=source), 0 * source)
    gradients = broken.named(broken.run(pullback, cotangent)[1])
    expected = healthy.expected_gradient(cotangent, ["W"])["W"]
    yield context.compare("gradient in W", gradients["W"], expected, healthy.bound(1))
