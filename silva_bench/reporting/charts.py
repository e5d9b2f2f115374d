"""Figures as plain data. `drawing` turns them into SVG."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import median

from silva_bench.grouping import grouped
from silva_bench.reporting.results import Entry

Point = tuple[float, float]
Series = tuple[str, str]
"""A subject and a variant, either of which may be empty."""
Reading = Callable[[Entry], float | None]
# A diverged value beyond this would overflow the arithmetic of an axis.
HUGE = 1e100
MAX_CURVES = 14


@dataclass(frozen=True)
class Curve:
    """`subject` and `variant` choose its colour, dashes and marker; the legend adds `note`."""

    subject: str
    variant: str
    points: Sequence[Point]
    note: str = ""
    wrong: Sequence[Point] = ()
    """Measured, but with a wrong result: drawn as crosses, off the line."""

    @property
    def series(self) -> Series:
        return self.subject, self.variant


@dataclass(frozen=True)
class Guide:
    """A grey line for comparison, with its label at the first point."""

    points: Sequence[Point]
    label: str = ""


@dataclass(frozen=True, kw_only=True)
class Chart:
    title: str
    subtitle: str
    x_label: str
    y_label: str
    curves: Sequence[Curve]
    log_x: bool = True
    log_y: bool = True
    lines: bool = True
    markers: bool = True
    guides: Sequence[Guide] = ()
    guide_name: str = ""
    """The guides' entry in the legend."""
    x_marks: Sequence[tuple[float, str]] = ()
    """Labelled vertical lines, on a logarithmic axis."""
    y_marks: Sequence[tuple[float, str]] = ()
    rows: Sequence[str] = ()
    """Names for y = 0, 1, ..., from the top down."""

    def shows(self, point: Point) -> bool:
        logarithmic = self.log_x, self.log_y
        return all((1 / HUGE if log else -HUGE) < v < HUGE for v, log in zip(point, logarithmic, strict=True))

    @property
    def drawable(self) -> list[Curve]:
        return [curve for curve in self.curves if any(map(self.shows, (*curve.points, *curve.wrong)))]

    @property
    def drawn(self) -> list[Curve]:
        return self.drawable[:MAX_CURVES]

    @property
    def empty(self) -> bool:
        return not self.drawable


@dataclass(frozen=True, kw_only=True)
class HeatMap:
    title: str
    subtitle: str
    times: Sequence[float]
    values: Sequence[Sequence[float]]
    """Signed, one row for each time."""
    y_label: str
    value_label: str

    @property
    def empty(self) -> bool:
        return not any(abs(value) < HUGE for row in self.values for value in row)


def points(entries: Iterable[Entry], x: Reading, y: Reading) -> list[Point]:
    """In order of x. Repeats at one x, from several seeds or runs, become their median."""
    pairs = [
        (a, b) for a, b in ((x(entry), y(entry)) for entry in entries) if a is not None and b is not None
    ]
    repeats = grouped(pairs, lambda pair: pair[0])
    return sorted((a, median(b for _, b in same)) for a, same in repeats.items())


def curves(
    entries: Iterable[Entry], x: Reading, y: Reading, variant: Callable[[Entry], str] = lambda e: e.mode
) -> list[Curve]:
    """One for each subject and variant."""
    return [
        Curve(
            *names,
            points=points((entry for entry in series if entry.passed), x, y),
            wrong=points((entry for entry in series if not entry.passed), x, y),
        )
        for names, series in grouped(entries, lambda entry: (entry.label, variant(entry))).items()
    ]
