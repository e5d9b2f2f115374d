"""Poisson equilibria with empty pixels and zero counts, and operators for which there are none."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.instance import Instance
from silva_bench.checks.mirror import call_equilibrium
from silva_bench.records import DTYPES, Record

vouched = partial(
    check, function="mirror_equilibrium", subjects=lambda subject: bool(subject.default_tol), costly=True
)
PIXELS = 10
BLUR = 0.7 * np.eye(PIXELS) + 0.2 * np.eye(PIXELS, k=1) + 0.1 * np.eye(PIXELS, k=-1)


def _restoring(
    context: CheckContext, operator: np.ndarray, counts: np.ndarray, weight: float = 0.0
) -> Instance:
    inputs = {"operator": operator, "observation": counts, "weight": np.array(weight)}
    start = np.ones((len(counts), operator.shape[1])) * counts.mean()
    instance = Instance(context, call_equilibrium, None, inputs, (start,), step_size=float(1 / counts.max()))
    if context.offers("neutral"):
        identity = np.array_equal(operator, np.eye(len(operator)))
        instance.settings["neutral"] = ("operator",) * identity + ("regularizer",) * (not weight)
    return instance.at_defaults()


def _judge(instance: Instance, quantity: str, image: np.ndarray, contrast: float = 1.0) -> Record:
    """Each pixel beside itself, and an empty one beside the dimmest. Rounded counts cost the `contrast`."""
    context, condition = instance.context, np.linalg.cond(instance.inputs["operator"]) ** 2
    bound = context.bound(
        condition, tol=instance.settings["tol"] + contrast * np.finfo(context.case.dtype).eps
    )
    observed, expected = (part.reshape(-1, 1) for part in (instance.solve()["output"], image))
    return context.compare(quantity, observed, expected, bound, floor=image[image > 0].min(), by_row=True)


def _counts_for(image: np.ndarray, pull: Any) -> np.ndarray:
    """Counts at which the likelihood's gradient at `image` is `pull`."""
    return (image @ BLUR.T) * (1 - np.linalg.solve(BLUR.T, np.transpose(pull)).T)


def _gradient_at_boundary(context: CheckContext, image: np.ndarray) -> Record:
    """An empty pixel stays empty under a small change of the counts, and only the others respond."""
    counts, free = _counts_for(image, 0.3 * (image == 0)), image[0] > 0
    instance, cotangent = _restoring(context, BLUR, counts), context.rng.normal(size=image.shape)
    intensity, columns = BLUR @ image[0], BLUR[:, free]
    curvature = columns.T * (counts[0] / intensity**2) @ columns
    expected = columns @ np.linalg.solve(curvature, cotangent[0, free]) / intensity
    observed = instance.differentiate(cotangent)["gradients"]["observation"][0]
    bound = context.bound(np.linalg.cond(BLUR) ** 2, 1, tol=instance.settings["tol"])
    return context.compare("gradient beside empty pixels", observed, expected, bound)


@vouched("empty-pixels", dtypes=DTYPES)
def empty_pixels(context: CheckContext) -> Iterator[Record]:
    """Pixels that the counts hold at zero, zero counts, and a regulariser that outweighs the counts."""
    image = context.rng.uniform(1, 2, (3, PIXELS)) * [[1], [1e3], [1]]
    image[:2, [2, 6]] = 0
    image[2, :4] = 0
    yield _judge(_restoring(context, BLUR, _counts_for(image, 0.3 * (image == 0))), "empty pixels", image)

    yield _gradient_at_boundary(context, image[:1])

    counts = np.array([[2.0, 6.0, 0.0], [0.0, 0.0, 0.0]])
    yield _judge(_restoring(context, np.eye(3), counts), "no blur", counts)

    for weight, size in ((0.5, 1), (50.0, 1), (0.01, 100)):
        image = size * context.rng.uniform(1, 1.2, (2, PIXELS))
        counts = _counts_for(image, -weight * image)
        yield _judge(_restoring(context, BLUR, counts, weight), f"a regulariser of {weight:g}", image)


@vouched("bright-pixels", dtypes=DTYPES, slow=True)
def bright_pixels(context: CheckContext) -> Iterator[Record]:
    """Dim and empty pixels beside ones that are 30 to 1e8 times as bright; too much for the dtype is loud."""
    ordinary = context.rng.uniform(1, 2, (1, PIXELS))

    def judge(peak: float) -> Record:
        image = np.vstack([ordinary, ordinary, ordinary])
        image[:2, 3], image[1, 7] = (peak, peak**0.5), 0
        counts = _counts_for(image, 0.3 * (image == 0))
        # A bound cannot grow with the contrast for ever: past this, the answer is a failure.
        contrast = min(peak, 1e-3 / np.finfo(context.case.dtype).eps)
        return _judge(_restoring(context, BLUR, counts), f"a peak of {peak:g}", image, contrast)

    yield from map(judge, (1e3, 1e8) if context.case.dtype == "float64" else (300.0, 5e3))
    if context.case.dtype == "float32":
        yield context.right_or_loud("a peak of 1e+07", partial(judge, 1e7), partial(judge, 1.0))


@vouched("negative-operator")
def negative_operator(context: CheckContext) -> Iterator[Record]:
    """With a negative count, or an intensity that cannot be positive, there is no equilibrium."""
    counts = np.array([[1.0, 4.0]])
    ordinary = partial(_judge, _restoring(context, np.eye(2), counts), "", counts)

    def claim(operator: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return _restoring(context, operator, counts).solve()["output"]

    yield context.must_fail("negative row", partial(claim, np.array([[-1, -0.2], [2, 3]]), counts), ordinary)
    yield context.must_fail("negative count", partial(claim, np.eye(2), counts * [-1, 1]), ordinary)
