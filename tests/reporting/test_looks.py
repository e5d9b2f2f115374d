"""No two series of a chart look alike, whichever of lines and markers it draws."""

import random

import pytest

from silva_bench.reporting.charts import MAX_CURVES, Chart, Curve
from silva_bench.reporting.looks import choose_looks

SUBJECTS = ("torch", "jax", "torchdeq", "mine", "")
MODES = ("auto", "picard", "anderson", "broyden", "dense", "jfb", "")


def chart(series):
    curves = [Curve(*names, [(1, 1)]) for names in series]
    return Chart(title="", subtitle="", x_label="", y_label="", curves=curves)


@pytest.mark.parametrize("seed", range(10))
def test_series_that_share_a_chart_differ(seed):
    rng, every = random.Random(seed), [(subject, mode) for subject in SUBJECTS for mode in MODES]
    charts = [chart(rng.sample(every, rng.randint(1, MAX_CURVES))) for _ in range(40)]
    looks = choose_looks(charts)
    for each in charts:
        used = [looks[curve.series] for curve in each.curves]
        assert len({(look.colour, look.marker) for look in used}) == len(used)
        assert len({(look.colour, look.dashes) for look in used}) == len(used)


def test_a_few_series_differ_in_colour_and_in_marker():
    looks = choose_looks(
        [chart([(subject, mode) for subject in SUBJECTS[:2] for mode in MODES[:4]])]
    ).values()
    assert len({look.colour for look in looks}) == len({look.marker for look in looks}) == 8
