"""`silva-bench report`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def command(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="The folders of one or more runs.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    formats: Annotated[
        list[str] | None,
        Option(
            "--format",
            metavar="NAME",
            help="html, markdown, summary, csv or scoreboard; repeatable. Default: the first four.",
        ),
    ] = None,
) -> None:
    """Turn runs into a web page, Markdown, CSV and SVG figures."""
    from silva_bench.reporting.writing import write_report
    from silva_bench.running.explain import printable

    chosen = [word for name in formats or [] for word in ("--format", name)]
    words = ["silva-bench", "report", *map(str, runs), "--out", str(out), *chosen]
    overview = write_report(runs, out, formats or [], shlex.join(words)).overview
    for warning in overview.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    print(overview.headline)
    print(printable(f"Wrote {', '.join(sorted(path.name for path in out.iterdir()))} to {out}"))
