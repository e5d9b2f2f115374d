"""`silva-bench bench`."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from silva_bench.cli.driver import drive
from silva_bench.cli.options import MAX_TIMEOUT, RunOptions, run_command
from silva_bench.cli.preflight import require_loadable
from silva_bench.errors import InputError
from silva_bench.grouping import grouped
from silva_bench.records import Record
from silva_bench.subjects import load_subject
from silva_bench.subjects.loading import names_a_file

if TYPE_CHECKING:
    from rich.console import RenderableType

    from silva_bench.measuring.planning import Sweep

MAX_WIDTH = 1_000_000
MAX_GIGABYTES = 100_000
# A workload's case includes `check_gradient`, which can take a thousand calls.
TIME_CAP, WORKLOAD_TIME_CAP = 60.0, 600.0


@run_command
def command(
    options: RunOptions,
    workload: Annotated[
        list[str] | None, Option(metavar="FILE.py:NAME", help="Measure your own model; repeatable.")
    ] = None,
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
            min=1,
            max=MAX_WIDTH,
            help="This width in place of each study's own; repeatable.",
        ),
    ] = None,
    time_cap: Annotated[
        float | None,
        Option(
            metavar="SECONDS", help="A longer case is recorded as capped. Default: 60; 600 for a workload."
        ),
    ] = None,
    memory_cap: Annotated[float, Option(metavar="GB", help="A larger case is recorded as capped.")] = 4.0,
    peers: Annotated[
        bool, Option("--peers", help="Race the subjects against other libraries, tuned.")
    ] = False,
    held_out: Annotated[
        bool, Option("--held-out", help="With --peers: other sizes, seeds and transitions.")
    ] = False,
    realistic: Annotated[
        bool,
        Option("--realistic", help="With --peers: only the float32 cells of deep models."),
    ] = False,
    tables: Annotated[
        Path | None, Option(metavar="RUN", help="Measure nothing; print this run's figures as Markdown.")
    ] = None,
) -> None:
    """Measure time, memory, evaluation counts and error."""
    from silva_bench.checks.problems import forms_of
    from silva_bench.measuring.peers.cells import table_of
    from silva_bench.measuring.peers.job import plan_peers
    from silva_bench.measuring.planning import Sweep, plan
    from silva_bench.measuring.scaling import scaling_laws

    if time_cap is None:
        time_cap = WORKLOAD_TIME_CAP if workload else TIME_CAP
    for name, value, limit in (
        ("--time-cap", time_cap, MAX_TIMEOUT),
        ("--memory-cap", memory_cap, MAX_GIGABYTES),
    ):
        if not 0 < value <= limit:
            raise InputError(f"{name} must be above 0 and at most {limit}, not {value:g}")
    if (held_out or realistic) and not peers:
        raise InputError(f"{'--held-out' if held_out else '--realistic'} needs --peers")
    if tables:
        _print_tables(tables)
        return
    sweep = Sweep(
        quick=quick,
        studies=study or (),
        constructions=construction or (),
        problems=options.problems,
        modes=mode or (),
        widths=[*dict.fromkeys(width or ())],
        dtypes=options.dtypes,
        seeds=options.seeds,
        device=options.device,
        time_cap=time_cap,
        memory_cap=round(memory_cap * 1e9),
    )
    if workload:
        _measure_workloads([*dict.fromkeys(map(os.path.normpath, workload))], sweep, options)
        return
    subjects = {spec: load_subject(spec) for spec in options.subjects}
    names = {spec: forms_of(spec)[0].name for spec in options.problems if names_a_file(spec)}
    _require_distinct(names)
    if width:
        _note_fixed_sizes(list(names) if peers else options.problems)
    if peers:
        seeds = [] if options.seeds == (0,) else ["--seed"]
        _refuse(options, ["--quick", "--study", "--mode", *seeds], "the cells of --peers are fixed")
        table = table_of(held_out, realistic)
        drive(plan_peers(subjects, sweep, table), options, summary=_summary, names=names)
    else:
        drive(plan(subjects, sweep), options, conclude=scaling_laws, summary=_summary, names=names)


def _measure_workloads(specs: list[str], sweep: "Sweep", options: RunOptions) -> None:
    from silva_bench.measuring.models import load_model
    from silva_bench.measuring.planning import plan_models

    others = [f"--{name}" for name in ("subject", "problem", "construction", "study", "mode", "dtype")]
    _refuse(options, [*others, "--quick", "--peers"], "a workload brings its own model, data and dtype")
    require_loadable((), specs, options.timeout, kind="workload")
    models = {spec: load_model(spec) for spec in specs}
    names = {spec: model.name for spec, model in models.items()}
    _require_distinct(names)
    drive(plan_models(models, sweep), replace(options, subjects=()), summary=_summary, names=names)


def _note_fixed_sizes(problems: Sequence[str]) -> None:
    from silva_bench.measuring.studies import series_for

    for series in (series for spec in problems for series in series_for(spec) if not series.resizable):
        cell = series.workload
        print(
            f"{series.problem} has one size as {cell.construction}, so it keeps its width of {cell.width}. "
            "A FixedPointProblem takes --width if its draw has the keyword `width`.",
            file=sys.stderr,
        )


def _refuse(options: RunOptions, flags: Sequence[str], reason: str) -> None:
    for flag in flags:
        if flag in options.invocation.given:
            raise InputError(f"{flag} does not apply: {reason}")


def _require_distinct(names: dict[str, str]) -> None:
    for name, specs in grouped(names, names.__getitem__).items():
        if len(specs) > 1:
            raise InputError(f"{specs[0]} and {specs[1]} are both named {name!r}; rename one")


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
