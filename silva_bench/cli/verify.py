"""`silva-bench verify`: the correctness gate."""

from typing import Annotated

from typer import Option

from silva_bench.cli.driver import drive
from silva_bench.cli.options import RunOptions, run_command
from silva_bench.errors import InputError


@run_command
def command(
    options: RunOptions,
    construction: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only this construction; repeatable.")
    ] = None,
    check: Annotated[list[str] | None, Option(metavar="NAME", help="Only this check; repeatable.")] = None,
    mode: Annotated[list[str] | None, Option(metavar="NAME", help="Only this mode; repeatable.")] = None,
    thorough: Annotated[
        bool, Option("--thorough", help="Every problem in every mode and dtype, and the longer checks.")
    ] = False,
    fail_fast: Annotated[bool, Option("--fail-fast", help="Stop at the first case that blocks.")] = False,
) -> None:
    """Hold subjects to independent references."""
    from silva_bench.checks import plan

    if fail_fast and options.update_baseline:
        raise InputError("--update-baseline needs every failure, so it cannot go with --fail-fast")
    # A group does not depend on the seed, so further seeds reuse the first one's compilations.
    cases = (
        case
        for seed in options.seeds
        for case in plan(
            options.subjects,
            problems=options.problems,
            constructions=construction or (),
            checks=check or (),
            modes=mode or (),
            dtypes=options.dtypes,
            seed=seed,
            device=options.device,
            thorough=thorough,
        )
    )
    drive(cases, options, fail_fast=fail_fast)
