"""The Poisson equilibrium of an image with one very bright pixel."""

from collections.abc import Iterator

import numpy as np

from silva_bench.checks.catalogue import check
from silva_bench.checks.context import CheckContext
from silva_bench.checks.instance import Instance
from silva_bench.checks.mirror import call_equilibrium
from silva_bench.records import Record

PIXELS, PEAK = 12, 1e5


@check("contrast", "mirror_equilibrium", subjects=lambda subject: bool(subject.default_tol), cross="first")
def contrast(context: CheckContext) -> Iterator[Record]:
    """From exact counts, each dim pixel beside one of 1e5 is right."""
    blur = 0.6 * np.eye(PIXELS) + 0.2 * (np.eye(PIXELS, k=1) + np.eye(PIXELS, k=-1))
    image = context.rng.uniform(1, 2, (1, PIXELS))
    image[0, PIXELS // 2] = PEAK
    inputs = {"operator": blur, "observation": image @ blur, "weight": np.zeros(())}
    start = np.full_like(image, image.mean())
    instance = Instance(context, call_equilibrium, None, inputs, (start,), step_size=1 / PEAK).at_defaults()
    bound = context.bound(np.linalg.cond(blur) ** 2, tol=instance.settings["tol"])
    yield context.compare("pixels", instance.solve()["output"].T, image.T, bound, by_row=True)
