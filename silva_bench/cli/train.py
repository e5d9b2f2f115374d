"""`silva-bench train`: train on a problem and measure the true error."""

import math
from statistics import median
from typing import Annotated, Any

from rich.table import Table
from typer import Argument, Option

from silva_bench.cli.driver import drive
from silva_bench.cli.options import RunOptions, run_command
from silva_bench.errors import InputError
from silva_bench.grouping import grouped
from silva_bench.records import MAX_SEED, Record
from silva_bench.training.settings import MAX_POINTS, MAX_STEPS, MAX_WIDTH, POLICIES, Settings

MAX_SEEDS = 10_000


@run_command
def command(
    options: RunOptions,
    name: Annotated[
        str | None, Argument(metavar="PROBLEM", help="Such as van-der-pol or linear-dae, or FILE.py:NAME.")
    ] = None,
    seeds: Annotated[int, Option(metavar="N", min=1, max=MAX_SEEDS, help="N seeds, from --seed on.")] = 1,
    construction: Annotated[
        str | None, Option(metavar="NAME", help="physics, or dae to fit a DAE's parameters.")
    ] = None,
    backward: Annotated[str, Option(metavar="NAME", help=f"{', '.join(POLICIES)}.")] = Settings.backward,
    objective: Annotated[str, Option(metavar="NAME", help="squared or adversarial.")] = Settings.objective,
    optimiser: Annotated[
        str, Option(metavar="NAME", help="least-squares, bfgs, adam, or auto: the best that applies.")
    ] = Settings.optimiser,
    steps: Annotated[int | None, Option(metavar="N", min=1, max=MAX_STEPS, help="Optimiser steps.")] = None,
    width: Annotated[int | None, Option(metavar="N", min=1, max=MAX_WIDTH, help="Latent states.")] = None,
    points: Annotated[
        int, Option(metavar="N", min=2, max=MAX_POINTS, help="Collocation points.")
    ] = Settings.points,
    jacobian_weight: Annotated[
        float, Option(metavar="X", help="Weight of the Jacobian term.")
    ] = Settings.jacobian_weight,
    learning_rate: Annotated[float, Option(metavar="X", help="Adam's first rate.")] = Settings.learning_rate,
    max_iae: Annotated[float | None, Option(metavar="X", help="Fail a seed whose IAE is above this.")] = None,
) -> None:
    """Train a physics-informed equilibrium, or fit a DAE, and measure the true error."""
    from silva_bench.training.planning import plan
    from silva_bench.training.progress import listening

    problems = dict.fromkeys([*filter(None, [name]), *options.problems])
    if not problems:
        raise InputError("name a problem, as in: silva-bench train van-der-pol")
    all_seeds = sorted({first + offset for first in options.seeds for offset in range(seeds)})
    if all_seeds[-1] > MAX_SEED:
        raise InputError(f"--seed and --seeds reach {all_seeds[-1]}; the largest seed is {MAX_SEED}")
    settings = Settings(
        backward=backward,
        objective=objective,
        optimiser=optimiser,
        steps=steps or 0,
        width=width or 0,
        points=points,
        jacobian_weight=jacobian_weight,
        learning_rate=learning_rate,
    )
    shared: Any = {"seeds": all_seeds, "dtypes": options.dtypes, "device": options.device, "max_iae": max_iae}
    cases = [
        case
        for problem in problems
        for case in plan(problem, options.subjects, settings, construction=construction, **shared)
    ]
    with listening() as status:
        drive(cases, options, summary=_summary, status=status)


def _summary(records: list[Record]) -> Table:
    groups = grouped(records, lambda record: (record.problem, f"{record.subject} {record.dtype}"))
    table = Table(
        "problem", "backend", "seeds", "IAE", "worst IAE", "relative L2", "seconds", title="Medians"
    )
    fitted, in_windows = (any(name in r.details for r in records) for name in ("parameter_error", "windows"))
    if fitted:
        table.add_column("parameter error")
    if in_windows:
        table.add_column("windows")
    for names, group in groups.items():
        errors = _ranked([record.error for record in group])
        columns = [errors, [max(errors)], _ranked([record.details.get("relative_l2") for record in group])]
        columns.append(_ranked([record.seconds for record in group]))
        if fitted:
            columns.append(_ranked([record.details.get("parameter_error") for record in group]))
        if in_windows:
            columns.append([len(record.details.get("windows", ())) or 1 for record in group])
        table.add_row(*names, str(len(group)), *(f"{median(column):.3g}" for column in columns))
    return table


def _ranked(values: list[float | None]) -> list[float]:
    """A seed that crashed or diverged counts as the worst, rather than dropping out of the median."""
    return [math.inf if value is None or math.isnan(float(value)) else float(value) for value in values]
