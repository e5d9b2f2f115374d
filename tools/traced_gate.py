"""The default gate on torch, in this process, with the lines of the layers that each case runs.

`python -m tools.traced_gate` prints which lines no case runs. Both backends share these lines.
"""

import argparse
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import coverage

from silva_bench.checks import plan, run_case
from silva_bench.records import Case

ROOT = Path(__file__).parents[1]
FOLDERS = [ROOT / "silva_bench" / name for name in ("solvers", "constructions")]
# The gate gives no bad input; tests/core does.
INPUT_ERRORS = [r"raise InputError", r"if TYPE_CHECKING"]
REQUIRED_PERCENT = 95


@dataclass(frozen=True)
class Traced:
    case: Case
    seconds: float
    failed: bool
    lines: dict[Path, set[int]]


def trace_gate() -> tuple[list[Traced], coverage.Coverage]:
    tracer = coverage.Coverage(data_file=None, source=list(map(str, FOLDERS)), config_file=False)
    tracer.set_option("report:exclude_also", INPUT_ERRORS)
    outcomes = []
    with tracer.collect():
        # Planning imports some of the layers' modules.
        for case in plan(["torch"]):
            tracer.switch_context(case.id)
            started = time.process_time()
            failed = any(record.failed for record in run_case(case))
            outcomes.append((case, time.process_time() - started, failed))
    data = tracer.get_data()
    lines: dict[str, dict[Path, set[int]]] = {}
    for file in data.measured_files():
        for line, contexts in data.contexts_by_lineno(file).items():
            for context in contexts:
                lines.setdefault(context, {}).setdefault(Path(file), set()).add(line)
    return [Traced(*outcome, lines.get(outcome[0].id, {})) for outcome in outcomes], tracer


def report(cases: list[Traced], tracer: coverage.Coverage) -> bool:
    """Print the lines that were missed, and return whether the gate passed and ran enough of them."""
    percent = tracer.report(show_missing=True, skip_covered=True, precision=1)
    failed = [traced.case.id for traced in cases if traced.failed]
    print(f"{len(cases)} cases in {sum(traced.seconds for traced in cases):.0f} CPU-seconds")
    print(*(f"failed: {name}\n" for name in failed), sep="", end="", flush=True)
    return percent >= REQUIRED_PERCENT and not failed


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    sys.exit(not report(*trace_gate()))
