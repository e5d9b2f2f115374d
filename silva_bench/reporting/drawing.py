"""Charts as small, self-contained SVG files."""

import io
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from silva_bench.reporting.charts import HUGE, Chart, Curve, HeatMap, Point, Series
from silva_bench.reporting.looks import COLOURS, DASHES, INK, MARKERS, Look
from silva_bench.reporting.words import clip

PAPER, MUTED, GREY, BAND, GRID = "#ffffff", "#444444", "#767676", "#c4c4c4", "#e4e4e4"
# What each becomes under a dark theme. The colours of the series are legible on both.
DARK = {PAPER: "#0d1117", INK: "#e6edf3", MUTED: "#a9b2bc", BAND: "#4a525c", GRID: "#2a313a"}
MAX_POINTS = 400
MIN_TICKS, MAX_TICKS = 3, 7
# A logarithmic axis spans at least this factor, so that what is flat looks flat.
MIN_RANGE = 4
SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")

# In inches. A fixed layout keeps the axes of neighbouring figures aligned, and is several times quicker.
WIDTH, AXES_HEIGHT, LEFT, RIGHT, TOP, X_LABELS, LINE = 4.6, 2.4, 0.82, 0.2, 0.55, 0.45, 0.18
CHARACTER = 0.068
CROSS: dict[str, Any] = {"linestyle": "", "marker": "x", "markersize": 7, "markeredgewidth": 1.8}
GUIDE_TEXT: dict[str, Any] = {"color": MUTED, "size": 8, "ha": "right", "va": "center"}
STYLE = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "silva-bench",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "grid.color": GRID,
    **dict.fromkeys(["text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"], INK),
    "lines.linewidth": 1.4,
    "lines.markersize": 5.2,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "legend.handlelength": 2.6,
    "legend.columnspacing": 1.2,
}


def svg(chart: Chart | HeatMap, looks: Mapping[Series, Look]) -> str:
    text = io.StringIO()
    with style.context(["default", STYLE]), warnings.catch_warnings():
        # Text stays text, so the reader's fonts supply what ours lack.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = _draw_chart(chart, looks) if isinstance(chart, Chart) else _draw_heat_map(chart)
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return _with_dark_theme(_compact(text.getvalue()))


def _canvas(chart: Chart | HeatMap, left: float, right: float, height: float, below: float) -> Axes:
    total = TOP + height + X_LABELS + below
    figure = Figure(figsize=(WIDTH, total))
    figure.text(0.02, 1 - 0.2 / total, clip(chart.title, 50), weight="bold", size=10)
    figure.text(0.02, 1 - 0.38 / total, clip(chart.subtitle, 68), size=8.5, color=MUTED)
    return figure.add_axes(
        (left / WIDTH, (X_LABELS + below) / total, 1 - (left + right) / WIDTH, height / total)
    )


def _draw_chart(chart: Chart, looks: Mapping[Series, Look]) -> Any:
    shown = chart.drawn
    styles = [_line_style(chart, looks[curve.series]) for curve in shown]
    legend = _legend(chart, shown, styles, hidden=len(chart.drawable) - len(shown))
    columns = 2 if max(len(label) for _, label in legend) <= 28 else 1
    rows = [clip(row, 40) for row in chart.rows]
    left = 0.15 + CHARACTER * max(map(len, rows)) if rows else LEFT
    height = max(1.0, LINE * len(rows)) if rows else AXES_HEIGHT
    axes = _canvas(chart, left, RIGHT, height, LINE * math.ceil(len(legend) / columns) + 0.05)
    axes.set(xscale="log" if chart.log_x else "linear", yscale="log" if chart.log_y else "linear")
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label, axisbelow=True)
    axes.grid()

    for guide in chart.guides:
        axes.plot(*_columns(chart, guide.points), **_guide_style(chart))
        axes.annotate(guide.label, guide.points[0], (-3, 0), textcoords="offset points", **GUIDE_TEXT)
    for curve, look in zip(shown, styles, strict=True):
        axes.plot(*_columns(chart, curve.points), **look)
        if curve.wrong:
            axes.plot(*_columns(chart, curve.wrong), color=look["color"], **CROSS)
    _draw_marks(axes, chart)
    _label_ticks(axes.xaxis, chart.log_x)
    _label_ticks(axes.yaxis, chart.log_y)
    if rows:
        axes.set_yticks(range(len(rows)), rows, size=8)
        axes.set_ylim(len(rows) - 0.4, -0.6)
    # The space keeps matplotlib from dropping a name that starts with an underscore.
    handles, labels = [handle for handle, _ in legend], [f" {label}" for _, label in legend]
    axes.figure.legend(handles, labels, loc="lower center", ncols=columns, handletextpad=0.3, borderpad=0)
    return axes.figure


def _guide_style(chart: Chart) -> dict[str, Any]:
    """Among markers a guide is a thin line; under bare lines it is a band that they should stay in."""
    return {"color": GREY, "linewidth": 0.8} if chart.markers else {"color": BAND, "linewidth": 4.5}


def _line_style(chart: Chart, look: Look) -> dict[str, Any]:
    return {
        "color": COLOURS[look.colour],
        "linestyle": DASHES[look.dashes] if chart.lines else "",
        "marker": MARKERS[look.marker] if chart.markers else "",
        "markerfacecolor": PAPER if look.dashes % 2 else None,
    }


def _legend(
    chart: Chart, curves: Sequence[Curve], styles: Sequence[dict[str, Any]], hidden: int
) -> list[tuple[Line2D, str]]:
    entries = []
    for curve, look in zip(curves, styles, strict=True):
        name = clip(f"{curve.subject} {curve.variant}", 48)
        entries.append((look, f"{name}, {curve.note}" if curve.note else name))
    if any(curve.wrong for curve in curves):
        entries.append((CROSS | {"color": GREY}, "wrong result"))
    if chart.guides:
        entries.append((_guide_style(chart), chart.guide_name))
    if hidden:
        entries.append(({"linestyle": ""}, f"{hidden:,} more not drawn"))
    return [(Line2D([], [], **look), label) for look, label in entries]


def _columns(chart: Chart, points: Sequence[Point]) -> np.ndarray:
    """A point that the axes cannot show becomes a gap in the line."""
    thinned = points[:: math.ceil(len(points) / MAX_POINTS) or 1] if chart.markers else points
    return np.reshape([point if chart.shows(point) else (np.nan, np.nan) for point in thinned], (-1, 2)).T


def _draw_marks(axes: Axes, chart: Chart) -> None:
    line: dict[str, Any] = {"color": GREY, "linewidth": 0.9, "zorder": 1}
    text: dict[str, Any] = {"color": MUTED, "size": 8, "textcoords": "offset points"}
    for number, (x, label) in enumerate(chart.x_marks):
        axes.axvline(x, **line)
        where = axes.get_xaxis_transform()
        leftward = x > math.sqrt(math.prod(axes.get_xlim()))
        offset, side = (-3 if leftward else 3, -7 - 10 * number), "right" if leftward else "left"
        axes.annotate(clip(label, 24), (x, 1), offset, xycoords=where, ha=side, **text)
    for y, label in chart.y_marks:
        axes.axhline(y, **line)
        axes.annotate(label, (1, y), (0, 3), xycoords=axes.get_yaxis_transform(), ha="right", **text)


def _label_ticks(axis: Any, logarithmic: bool) -> None:
    axis.set_minor_locator(NullLocator())
    if not logarithmic:
        whole = all(float(end).is_integer() for end in axis.get_data_interval())
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=whole, min_n_ticks=MIN_TICKS))
        return
    low, high = axis.get_view_interval()
    widening = math.sqrt(max(1.0, MIN_RANGE * low / high))
    low, high = low / widening, high * widening
    axis.axes.set(**{f"{axis.axis_name}lim": (low, high)})
    decades = range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 1)
    for digits in ((1,), (1, 3), (1, 2, 5), (1, 1.5, 2, 3, 5, 7)):
        ticks = [tick for n in decades for digit in digits if low <= (tick := digit * 10.0**n) <= high]
        if len(ticks) >= MIN_TICKS:
            break
    ticks = ticks[:: -math.ceil(len(ticks) / MAX_TICKS)]
    plain = ticks[-1] >= 1e-4 and ticks[0] < 1e6
    axis.set_ticks(ticks, [f"{tick:,g}" if plain else _power_of_ten(tick) for tick in ticks])


def _power_of_ten(value: float) -> str:
    mantissa, exponent = f"{value:.1e}".replace(".0", "").split("e")
    return f"{'' if mantissa == '1' else f'{mantissa}×'}10{str(int(exponent)).translate(SUPERSCRIPTS)}"


def _draw_heat_map(chart: HeatMap) -> Any:
    values = np.where(np.abs(chart.values) < HUGE, chart.values, np.nan).T
    axes = _canvas(chart, LEFT, 1.05, AXES_HEIGHT, 0.0)
    largest = float(np.nanmax(np.abs(values))) or 1.0
    extent = chart.times[0], chart.times[-1], 0.5, len(values) + 0.5
    look: dict[str, Any] = {"cmap": "RdBu_r", "aspect": "auto", "origin": "lower", "interpolation": "none"}
    image = axes.imshow(values, vmin=-largest, vmax=largest, extent=extent, **look)
    axes.set(xlabel="time t", ylabel=chart.y_label)
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    bar = axes.inset_axes((1.03, 0, 0.04, 1))
    axes.figure.colorbar(image, bar, label=chart.value_label, format="%.2g")
    return axes.figure


def _compact(text: str) -> str:
    """Hundredths of a point are enough for a path, and nothing needs the indentation or the DTD."""
    text = re.sub(r"\n\s*", " ", text[text.index("<svg") :]).replace("> <", "><")
    return re.sub(r"<(path|use) [^>]*>", lambda tag: re.sub(r"(\.\d\d)\d+", r"\1", tag[0]), text) + "\n"


def _with_dark_theme(text: str) -> str:
    """The light colours stay as written, for printers and for editors that ignore media queries."""
    rules = "".join(
        f'[style*="{paint}: {light}"]{{{paint}:{dark}!important}}'
        for light, dark in DARK.items()
        for paint in ("fill", "stroke")
    )
    return text.replace("</style>", f"@media screen and (prefers-color-scheme:dark){{{rules}}}</style>", 1)
