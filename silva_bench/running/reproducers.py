"""A small script for each failed case, to attach to a bug report or to step through in a debugger."""

import dataclasses
import hashlib
import pkgutil
import re
from collections.abc import Sequence
from pathlib import Path

from silva_bench.grouping import grouped
from silva_bench.records import Case, Record
from silva_bench.running.explain import heading, report
from silva_bench.running.provenance import versions

_SCRIPT = """\
{failures}
#
# Run this from the folder that the run was started in. It exits 1 while the failure remains.
from silva_bench.records import Case
from silva_bench.running.reproducers import reproduce

SEEN_WITH = {{
{versions}
}}
CASE = Case(
{fields}
)

if __name__ == "__main__":
    raise SystemExit(reproduce(CASE, SEEN_WITH))
"""


def write_reproducers(folder: Path, cases: Sequence[Case], records: Sequence[Record]) -> int:
    """Write a script for each case with a failure, and return how many."""
    failures = grouped((record for record in records if record.failed), lambda record: record.case)
    failed = [case for case in cases if case.id in failures]
    stamp = "\n".join(f"    {name!r}: {version!r}," for name, version in versions().items())
    for case in failed:
        first, *others = failures[case.id]
        text = "\n".join([report(first), *map(heading, others)])
        script = _SCRIPT.format(
            failures="\n".join(f"# {line}".rstrip() for line in ["Reproduces:", "", *text.splitlines()]),
            versions=stamp,
            fields="\n".join(f"    {name}={value!r}," for name, value in dataclasses.asdict(case).items()),
        )
        (folder / _file_name(case)).write_text(script, encoding="utf-8")
    return len(failed)


def reproduce(case: Case, seen_with: dict[str, str]) -> int:
    """Run `case` in this process, print its records, and return an exit status."""
    installed = versions()
    for name, version in seen_with.items():
        if installed.get(name, version) != version:
            print(f"note: the failure was seen with {name} {version}, and this is {installed[name]}")
    records = list(pkgutil.resolve_name(case.job)(case))
    for record in records:
        print(report(record))
    return int(any(record.failed for record in records))


def _file_name(case: Case) -> str:
    readable = re.sub(r"[^A-Za-z0-9]+", "_", case.id).strip("_")[-120:]
    return f"{readable}_{hashlib.sha256(case.id.encode()).hexdigest()[:6]}.py"
