"""`silva-bench bench`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from silva_bench.cli.driver import drive
from silva_bench.cli.options import MAX_TIMEOUT, RunOptions, run_command
from silva_bench.errors import InputError
from silva_bench.records import Record

if TYPE_CHECKING:
    from rich.console import RenderableType

MIN_WIDTH, MAX_WIDTH = 4, 1_000_000
MAX_GIGABYTES = 100_000


@run_command
def command(
    options: RunOptions,
    quick: Annotated[bool, Option("--quick", help="A few workloads, at three widths.")] = False,
    study: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="width, crossover, batch, iterations or tolerance; repeatable."),
    ] = None,
    construction: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only this construction; repeatable.")
    ] = None,
    mode: Annotated[
        list[str] | None, Option(metavar="NAME", help="This mode in place of each study's own; repeatable.")
    ] = None,
    width: Annotated[
        list[int] | None,
        Option(
            metavar="N",
            min=MIN_WIDTH,
            max=MAX_WIDTH,
            help="This width in place of each study's own; repeatable.",
        ),
    ] = None,
    time_cap: Annotated[float, Option(metavar="SECONDS", help="A longer case is recorded as capped.")] = 60.0,
    memory_cap: Annotated[float, Option(metavar="GB", help="A larger case is recorded as capped.")] = 4.0,
    peers: Annotated[
        bool, Option("--peers", help="Race our backends against other libraries, tuned.")
    ] = False,
    held_out: Annotated[bool, Option("--held-out", help="With --peers: the cells not tuned on.")] = False,
    tables: Annotated[
        Path | None, Option(metavar="RUN", help="Measure nothing; print this run's figures as Markdown.")
    ] = None,
) -> None:
    """Measure time, memory, evaluation counts and error."""
    from silva_bench.measuring.peers.job import plan_peers
    from silva_bench.measuring.planning import Sweep, plan
    from silva_bench.measuring.scaling import scaling_laws

    for name, value, limit in (
        ("--time-cap", time_cap, MAX_TIMEOUT),
        ("--memory-cap", memory_cap, MAX_GIGABYTES),
    ):
        if not 0 < value <= limit:
            raise InputError(f"{name} must be above 0 and at most {limit}, not {value:g}")
    if held_out and not peers:
        raise InputError("--held-out needs --peers")
    if tables:
        _print_tables(tables)
    elif peers:
        if quick or study or mode or width or options.seeds != (0,) or "float32" in options.dtypes:
            raise InputError(
                "the cells of --peers are fixed; choose among them by --construction or --problem"
            )
        cases = plan_peers(options.subjects, options.problems, construction or (), held_out, options.device)
        drive(cases, options, summary=_summary)
    else:
        sweep = Sweep(
            quick=quick,
            studies=study or (),
            constructions=construction or (),
            problems=options.problems,
            modes=mode or (),
            widths=width or (),
            dtypes=options.dtypes,
            seeds=options.seeds,
            device=options.device,
            time_cap=time_cap,
            memory_cap=round(memory_cap * 1e9),
        )
        drive(plan(options.subjects, sweep), options, conclude=scaling_laws, summary=_summary)


def _print_tables(folder: Path) -> None:
    from silva_bench.measuring.figures import all_tables
    from silva_bench.running import read_run
    from silva_bench.running.explain import printable

    run = read_run(folder)
    if run.info.get("kind") != "bench":
        raise InputError(f"{folder} holds no measurements: it was made by `{run.info['command']}`")
    origin = f"Measured on {run.info['hardware']}."
    print(printable("\n\n".join([origin, *run.warnings, *(t.markdown() for t in all_tables(run.records))])))


def _summary(records: Sequence[Record]) -> "RenderableType":
    from rich.console import Group

    from silva_bench.measuring.figures import all_tables

    return Group(*(table.rich() for table in all_tables(records)))
