"""`silva-bench compare`."""

from pathlib import Path
from typing import Annotated

import typer


def command(
    old: Annotated[Path, typer.Argument(help="The folder of the earlier run.")],
    new: Annotated[Path, typer.Argument(help="The folder of the later run.")],
) -> None:
    """Exit 1 if NEW is worse than OLD in verdict, error, counts, memory or time."""
    from silva_bench.measuring.comparison import compare_runs
    from silva_bench.running import read_run
    from silva_bench.running.explain import printable, title

    result = compare_runs(read_run(old), read_run(new))
    for note in result.notes:
        print(printable(f"Note: {note}"))
    for regression in result.regressions:
        print(printable(f"WORSE {regression.kind}: {regression.change}: {title(regression.record)}"))
    print(f"Compared {result.compared} cases: {len(result.regressions) or 'no'} regressions.")
    if result.regressions:
        raise typer.Exit(1)
