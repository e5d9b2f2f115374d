"""A record in words, the same on a terminal, in JUnit and under pytest."""

import re

from silva_bench.records import Record

# Control characters would move a terminal's cursor, and XML cannot hold them or lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_LINES_OF_TRACE = 12
_OWN_FORMULA_CHECKS = ("jfb", "neumann", "phantom", "unrolled")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def case_name(record: Record) -> str:
    """The case's id. A conclusion has none, so it is named by whatever sets it apart from its kin."""
    if record.case:
        return record.case
    parts = [record.subject, record.construction, record.problem, record.check, record.mode]
    parts += [record.dtype] if record.dtype != "float64" else []
    parts += [f"{key}={value}" for key, value in sorted(record.settings.items())]
    parts += [f"seed={record.seed}"] if record.seed else []
    return "/".join(filter(None, parts))


def title(record: Record) -> str:
    name = case_name(record)
    return printable(f"{name}: {record.quantity}" if record.quantity else name)


def heading(record: Record) -> str:
    return f"{record.verdict.upper()} {title(record)}"


def report(record: Record) -> str:
    return f"{heading(record)}\n{explain(record)}"


def errors(record: Record) -> dict[str, str]:
    """`error` and `bias` as text. An approximate gradient has both, and only the first is judged."""
    error = "" if record.error is None else f"{record.error:.3g}"
    if error and record.check in _OWN_FORMULA_CHECKS and record.quantity.startswith("gradient"):
        error += f" against the {record.check} formula, not against the exact gradient"
    found = bias(record)
    return {"error": error, "bias": "" if found is None else f"{percent(found)} off the exact gradient"}


def bias(record: Record) -> float | None:
    """An approximate gradient's relative distance from the exact one. A timed record's error is just that."""
    if "bias" in record.details:
        return record.details["bias"]
    approximate = record.details.get("policy", "implicit") != "implicit"
    return record.error if approximate and record.seconds is not None else None


def percent(share: float) -> str:
    return f"{100 * share:.{2 if share < 0.995 else 3}g}%"


def explain(record: Record) -> str:
    """What was expected, what was seen, and how to see it again."""
    trace = record.details.get("traceback") or record.details.get("output") or ""
    rows = {
        "expected": record.expected,
        "observed": record.observed,
        **errors(record),
        "bound": "" if record.bound is None else f"{record.bound:.3g}",
        "diagnosis": record.message,
        "trace": "\n".join(str(trace).splitlines()[-_LINES_OF_TRACE:]),
        "known": record.known,
        "rerun": record.rerun,
    }
    margin = "\n" + " " * 12
    lines = (f"  {label:<10}{margin.join(text.splitlines())}" for label, text in rows.items() if text)
    return printable("\n".join(lines))
