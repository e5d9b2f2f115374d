"""From runs to the files of a report."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from silva_bench.errors import InputError, require_choice
from silva_bench.folders import make_writable
from silva_bench.reporting.charts import Chart, HeatMap
from silva_bench.reporting.content import Figure, Report, Section
from silva_bench.reporting.frame import csv_text
from silva_bench.reporting.looks import choose_looks
from silva_bench.reporting.markdown import markdown
from silva_bench.reporting.overview import overview
from silva_bench.reporting.page import page
from silva_bench.reporting.results import Results, read_runs
from silva_bench.reporting.scoreboard_page import scoreboard_files
from silva_bench.reporting.sections import scoreboard, sections
from silva_bench.reporting.words import clip, slug

FORMATS = ("html", "markdown", "summary", "csv")
# A page of its own, which is written only when it is asked for.
SCOREBOARD = "scoreboard"


def write_report(runs: Sequence[Path], out: Path, formats: Sequence[str], command: str) -> Report:
    """Nothing is written until all is built, and nothing is ever overwritten."""
    for name in formats:
        require_choice("format", name, [*FORMATS, SCOREBOARD])
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(
            f"{out} is not an empty folder, and a report overwrites nothing; choose another --out"
        )
    results = Results(read_runs(runs))
    if SCOREBOARD in formats and not scoreboard.section(results).tables:
        raise InputError(
            "a scoreboard needs runs of `verify` on at least two libraries, "
            f"and at most {scoreboard.MAX_LIBRARIES}"
        )
    make_writable(out)
    formats = formats or FORMATS
    report = build_report(results, command, draw=not {"html", "markdown", SCOREBOARD}.isdisjoint(formats))
    for name, text in dict(_files(report, formats)).items():
        (out / name).parent.mkdir(exist_ok=True)
        with (out / name).open("x", encoding="utf-8", newline="") as file:
            file.write(text)
    return report


def build_report(results: Results, command: str, *, draw: bool) -> Report:
    try:
        built = sections(results)
        figures = _figures(built) if draw else [[] for _ in built]
        return Report(results, command, overview(results), list(zip(built, figures, strict=True)))
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        # The run store checks a record's fields, but not what is inside its details and settings.
        raise InputError(
            f"these runs hold details or settings that silva-bench does not write ({error!r})"
        ) from error


def _figures(built: Sequence[Section]) -> list[list[Figure]]:
    """Each section's."""
    looks = choose_looks(chart for section in built for chart in section.charts if isinstance(chart, Chart))
    names: Counter[str] = Counter()

    def figure(chart: Chart | HeatMap) -> Figure:
        from silva_bench.reporting.drawing import svg  # matplotlib is slow to import

        description = clip(f"{chart.title}: {chart.subtitle}", 200)
        name = slug(description)
        names[name] += 1
        repeat = f"_{names[name]}" if names[name] > 1 else ""
        return Figure(f"figures/{name}{repeat}.svg", description, svg(chart, looks))

    return [[*map(figure, section.charts)] for section in built]


def _files(report: Report, formats: Sequence[str]) -> Iterator[tuple[str, str]]:
    if "html" in formats:
        yield "index.html", page(report)
    if "markdown" in formats:
        yield "report.md", markdown(report, figures=True)
        yield from ((figure.path, figure.svg) for _, figures in report.sections for figure in figures)
    if "summary" in formats:
        yield "summary.md", markdown(report, figures=False)
    if SCOREBOARD in formats:
        board = next(drawn for drawn in report.sections if drawn[0].title == scoreboard.TITLE)
        yield from scoreboard_files(report.results, *board)
    if "csv" in formats:
        yield "results.csv", csv_text(report.results.runs)
