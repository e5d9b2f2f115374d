"""How each series is drawn: the same in every chart of a report, and unlike all that it appears beside."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from silva_bench.records import BACKENDS
from silva_bench.reporting.charts import Chart, Series

INK = "#1c2128"
# Okabe and Ito's palette, which stays distinct under colour blindness, with violet and olive for its yellow.
COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", INK, "#8A63D2", "#8A9A1B")
MARKERS = "os^DPv*<h>dp"
DASHES = ("-", "--", ":", "-.", (0, (8, 2)), (0, (5, 1.5, 1, 1.5, 1, 1.5)))


@dataclass(frozen=True)
class Look:
    """Positions in `COLOURS`, `MARKERS` and `DASHES`."""

    colour: int
    marker: int
    dashes: int


def choose_looks(charts: Iterable[Chart]) -> dict[Series, Look]:
    """Greedy colouring of the graph that joins two series if they share a chart.

    Series that must share a colour differ in both marker and dashes, as a chart may draw only one of these.
    """
    neighbours: dict[Series, set[Series]] = defaultdict(set)
    appearances: Counter[Series] = Counter()
    for chart in charts:
        together = [curve.series for curve in chart.drawn]
        appearances.update(together)
        for series in together:
            neighbours[series].update(together)
    subjects = _positions([*BACKENDS, *(subject for subject, _ in appearances if subject)])
    variants = _positions(variant for (_, variant), _ in appearances.most_common())
    looks: dict[Series, Look] = {}
    for number, (series, _) in enumerate(appearances.most_common()):
        subject, variant = series
        near = [looks[other] for other in neighbours[series] if other in looks]
        colours = [look.colour for look in near]
        # Where it is free, a subject has its own colour; its other modes leave the backends' colours alone.
        own = subjects.get(subject, len(BACKENDS) + number) % len(COLOURS)
        colour = _rarest(len(COLOURS), len(BACKENDS) if own in colours else own, colours)
        twins = [look for look in near if look.colour == colour]
        marker = _rarest(
            len(MARKERS), variants[variant], [look.marker for look in twins], [look.marker for look in near]
        )
        # Lines that coincide, as two backends' right answers do, show only by their dashes.
        dashes = _rarest(len(DASHES), subjects.get(subject, 0), [look.dashes for look in twins])
        looks[series] = Look(colour, marker, dashes)
    return looks


def _positions(names: Iterable[str]) -> dict[str, int]:
    return {name: position for position, name in enumerate(dict.fromkeys(names))}


def _rarest(count: int, first: int, *taken: list[int]) -> int:
    """Of `count` choices, tried from `first` on, the one least taken; later lists only break ties."""
    choices = ((first + offset) % count for offset in range(count))
    return min(choices, key=lambda choice: [each.count(choice) for each in taken])
