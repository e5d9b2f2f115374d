"""The table of checks in the documentation. Refresh it with `python -m silva_bench.checks.table FILE`."""

import sys
from itertools import groupby
from pathlib import Path

from silva_bench.checks.catalogue import Check, all_checks

MARKER = "<!-- Generated from here on by: python -m silva_bench.checks.table docs/checks.md -->\n"


def _conditions(entry: Check) -> str:
    notes = [f"{entry.backends[0]} only"] * (len(entry.backends) == 1)
    notes += [f"needs `{needed}`" for needed in (*entry.options, *entry.features)]
    notes += ["also float32"] * ("float32" in entry.dtypes) + ["may be refused"] * entry.optional
    notes += ["under `jit`, thorough only"] * (entry.costly and "jax" in entry.backends)
    return ", ".join(
        notes + {"same": [], "longer": ["longer if thorough"], "only": ["thorough only"]}[entry.thorough]
    )


def _literal(text: str) -> str:
    return text.translate({ord(mark): f"\\{mark}" for mark in "\\|*_<"})


def with_table(page: str) -> str:
    """`page` with everything after the marker generated afresh."""
    lines = []
    for construction, entries in groupby(all_checks().values(), key=lambda entry: entry.construction):
        lines += ["", f"### {construction}", "", "| Check | What must hold | Notes |", "|---|---|---|"]
        lines += [
            f"| `{entry.name}` | {_literal(entry.summary)} | {_conditions(entry)} |" for entry in entries
        ]
    return page[: page.index(MARKER)] + MARKER + "\n".join(lines) + "\n"


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(with_table(path.read_text()))
