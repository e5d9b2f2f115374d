"""Failures grouped by their cause, which a baseline gives as "Fault: what happens [script]"."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from silva_bench.grouping import grouped
from silva_bench.reporting.results import Entry

FAULT, LIMIT, KNOWN, UNEXPLAINED = "fault", "limit", "known", "unexplained"
KINDS = (UNEXPLAINED, FAULT, KNOWN, LIMIT)
"""The most serious first. `KNOWN` has a reason, which says neither "Fault" nor "Limit"."""
REASON = re.compile(r"(Fault|Limit): (.*?)(?: \[(\w+)\])?", re.DOTALL)


@dataclass(frozen=True)
class Finding:
    number: int
    subject: str
    kind: str
    text: str
    script: str
    """The function that shows it without the harness, if there is one."""
    entries: Sequence[Entry]


def read_reason(reason: str) -> tuple[str, str, str]:
    """The kind, the text and the script."""
    found = REASON.fullmatch(reason.strip())
    return (found[1].lower(), found[2], found[3] or "") if found else (KNOWN, reason, "")


def findings(entries: Iterable[Entry]) -> list[Finding]:
    """One for each subject and reason; failures that have no reason are told apart by their check."""

    def cause(entry: Entry) -> tuple[str, str, str, str]:
        unexplained = UNEXPLAINED, f"fails {entry.construction}/{entry.check}", ""
        return entry.label, *(read_reason(entry.known) if entry.known else unexplained)

    causes = grouped((entry for entry in entries if entry.failed), cause)
    ordered = sorted(causes, key=lambda each: (each[0], KINDS.index(each[1]), each[2]))
    return [Finding(number, *each, causes[each]) for number, each in enumerate(ordered, 1)]
