"""Which lines of the solvers and constructions the default gate on torch does not run.

Both backends share these lines.
"""

import argparse
import sys
from importlib import import_module

import coverage

from tools.hunting import forget_layers
from tools.trials import FOLDERS, Trial, gate_trials, traced

# The gate gives no bad input; tests/core does.
INPUT_ERRORS = [r"raise InputError", r"if TYPE_CHECKING"]
REQUIRED_PERCENT = 95


def main() -> bool:
    """Print the lines that were missed, and return whether the gate passed and ran enough of them."""
    cases = gate_trials()
    forget_layers()
    with traced(on_import := Trial("import", (), None)):
        import_module("silva_bench.torch")
    report = coverage.Coverage(data_file=None, config_file=False)
    for pattern in INPUT_ERRORS:
        report.exclude(pattern)
    for trial in (on_import, *cases):
        report.get_data().add_lines({str(path): lines for path, lines in trial.lines.items()})
    files = [str(path) for folder in FOLDERS for path in folder.rglob("*.py")]
    percent = report.report(files, show_missing=True, skip_covered=True, precision=1)
    failed = [trial.name for trial in cases if not trial.passed]
    print(f"{len(cases)} cases in {sum(trial.seconds for trial in cases):.0f} CPU-seconds")
    print(*(f"failed: {name}\n" for name in failed), sep="", end="")
    return percent >= REQUIRED_PERCENT and not failed


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    sys.exit(not main())
