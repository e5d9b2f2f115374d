"""`silva-bench bench`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from silva_bench.cli.driver import drive
from silva_bench.cli.options import RunOptions, run_command


@run_command
def command(
    options: RunOptions,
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
    from silva_bench.measuring.tables import peers_table
    from silva_bench.running import read_run

    if tables:
        print(peers_table(read_run(tables).records).markdown())
        return
    cases = plan_peers(options.subjects, options.problems, held_out, options.device)
    drive(
        cases,
        options,
        summary=lambda records: peers_table(records).rich(
            ["Cell", "Backend", "Speed-up", "Ours (ms)", "Peer (ms)", "Peer"]
        ),
    )
