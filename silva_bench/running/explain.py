"""A record in words, the same on a terminal, in JUnit and under pytest."""

import re

from silva_bench.records import Record

# Control characters would move a terminal's cursor, and XML cannot hold them or lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_LINES_OF_TRACE = 12


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def title(record: Record) -> str:
    name = record.case or "/".join([record.subject, record.construction, record.problem, record.check])
    return printable(f"{name}: {record.quantity}" if record.quantity else name)


def heading(record: Record) -> str:
    return f"{record.verdict.upper()} {title(record)}"


def report(record: Record) -> str:
    return f"{heading(record)}\n{explain(record)}"


def explain(record: Record) -> str:
    """What was expected, what was seen, and how to see it again."""
    trace = record.details.get("traceback") or record.details.get("output") or ""
    rows = {
        "expected": record.expected,
        "observed": record.observed,
        "error": "" if record.error is None else f"{record.error:.3g}",
        "bound": "" if record.bound is None else f"{record.bound:.3g}",
        "diagnosis": record.message,
        "trace": "\n".join(str(trace).splitlines()[-_LINES_OF_TRACE:]),
        "known": record.known,
        "rerun": record.rerun,
    }
    margin = "\n" + " " * 12
    lines = (f"  {label:<10}{margin.join(text.splitlines())}" for label, text in rows.items() if text)
    return printable("\n".join(lines))
