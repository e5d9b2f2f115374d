"""`silva-bench selftest`: does the gate catch planted faults?"""

from functools import partial
from typing import Annotated

from rich.table import Table
from typer import Option

from silva_bench.cli.driver import drive
from silva_bench.cli.options import RunOptions, run_command
from silva_bench.errors import InputError
from silva_bench.records import BACKENDS, Record


@run_command
def command(
    options: RunOptions,
    construction: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only this construction's faults; repeatable.")
    ] = None,
) -> None:
    """Run the checks on planted faults; --subject picks a fault or a backend."""
    from silva_bench.checks import selftest
    from silva_bench.subjects import CONSTRUCTIONS

    backends = [name for name in options.subjects if name in BACKENDS]
    named = [name for name in options.subjects if name not in BACKENDS]
    constructions = construction or CONSTRUCTIONS
    faults = selftest.select(backends, named, constructions)
    if not faults:
        raise InputError("the selection is empty: no planted fault matches all of these options")
    cases = [
        case
        for seed in options.seeds
        for case in selftest.plan_selftest(
            faults,
            constructions=constructions,
            problems=options.problems,
            dtypes=options.dtypes,
            seed=seed,
            device=options.device,
        )
    ]
    # Only all of a construction's faults and cases can show that one of its checks never fails.
    complete = len(backends) == len(BACKENDS) and not (options.problems or options.dtypes)
    conclude = partial(selftest.conclude, faults, every_check=constructions if complete else ())
    drive(cases, options, conclude=conclude, gate_on_conclusions=True, summary=_table)


def _table(records: list[Record]) -> Table:
    faults = [record for record in records if record.check == "fault-caught"]
    caught = sum(bool(record.details["caught_by"]) for record in faults)
    table = Table("construction", "fault", "caught by", caption=f"{caught} of {len(faults)} faults caught")
    for record in faults:
        checks = [name.partition("/")[2] for name in record.details["caught_by"]]
        table.add_row(record.construction, record.problem, ", ".join(checks) or "nothing")
    return table
