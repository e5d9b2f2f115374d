"""Running the ordinary checks on planted faults, and what follows from their records."""

import inspect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from silva_bench.checks.catalogue import all_checks
from silva_bench.checks.planning import NOT_OFFERED, plan
from silva_bench.errors import ConvergenceError, require_choice
from silva_bench.faults import Planted, planted
from silva_bench.records import Case, Record, Verdict
from silva_bench.subjects import CONSTRUCTIONS


def select(backends: Sequence[str], names: Sequence[str], constructions: Sequence[str]) -> dict[str, Planted]:
    """The faults and controls that are named or run on one of `backends`, within `constructions`."""
    known = planted()
    for name in names:
        require_choice("planted fault", name, known)
    for construction in constructions:
        require_choice("construction", construction, CONSTRUCTIONS)
    return {
        name: fault
        for name, fault in known.items()
        if (name in names or fault.subject.backend in backends)
        and set(constructions) & set(fault.subject.constructions)
    }


def plan_selftest(faults: Iterable[str], **selection: Any) -> list[Case]:
    """The cases that `verify` would run. A fault's cases share a worker, and so its compilations."""
    cases = plan(list(faults), **selection)
    return [replace(case, group=case.subject) for case in cases if case.check != NOT_OFFERED]


def catches(records: Iterable[Record], by_accident: bool = False) -> dict[str, list[str]]:
    """For each subject, the checks that failed it. A crash or time-out is no check's doing.

    Nor, unless `by_accident`, is an exception where an answer was due, such as one about devices. The
    fault's own report that it did not converge is no accident.
    """
    failed: dict[str, dict[str, None]] = defaultdict(dict)
    for record in records:
        planned = record.details.get("raised") in (None, ConvergenceError.__name__)
        if record.case and record.verdict == Verdict.FAIL and (planned or by_accident):
            failed[record.subject][f"{record.construction}/{record.check}"] = None
    return {name: list(checks) for name, checks in failed.items()}


def conclude(
    faults: dict[str, Planted], records: list[Record], every_check: Sequence[str] = ()
) -> Iterator[Record]:
    """Each fault is caught and each control passes; each check of `every_check` constructions can fail."""
    caught, alarms = catches(records), catches(records, by_accident=True)
    for name, fault in faults.items():
        checks = (caught if fault.mistake else alarms).get(name, [])
        crashes = sorted({r.check for r in records if r.subject == name and r.verdict == Verdict.ERROR})
        if crashes:
            complaint = f"crashed or timed out in {', '.join(crashes)}"
        elif fault.mistake:
            complaint = "" if checks else f"survives every check: {fault.mistake}"
        else:
            complaint = f"a false alarm from {', '.join(checks)}" if checks else ""
        yield _conclusion(
            complaint,
            construction=fault.subject.constructions[0],
            problem=name,
            check="fault-caught" if fault.mistake else "control-passes",
            backend=fault.subject.backend,
            details={"mistake": fault.mistake, "caught_by": checks},
        )
    # A check that is put to every layer is one piece of code, and its faults are planted in the first.
    distinct: dict[Any, tuple[str, str]] = {}
    for key, entry in all_checks().items():
        distinct.setdefault(inspect.unwrap(entry.body), key)
    for construction, name in distinct.values():
        entry = all_checks()[construction, name]
        if construction in every_check and entry.thorough != "only":
            victims = [
                fault
                for fault, checks in caught.items()
                if faults[fault].mistake and f"{construction}/{name}" in checks
            ]
            yield _conclusion(
                "" if victims else "no planted fault makes this check fail",
                construction=construction,
                problem=name,
                check="check-can-fail",
                backend="",
                details={"faults": victims},
            )


def _conclusion(complaint: str, **fields: Any) -> Record:
    return Record(
        subject="selftest", verdict=Verdict.FAIL if complaint else Verdict.PASS, message=complaint, **fields
    )
