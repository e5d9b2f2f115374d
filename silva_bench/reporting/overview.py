"""The first screen: whether it passes, what is wrong and where, and what is fastest."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain, zip_longest

from silva_bench.grouping import grouped
from silva_bench.measuring.tables import Table
from silva_bench.records import Verdict
from silva_bench.reporting.content import MAX_CELL, Overview, Problem, trimmed_table
from silva_bench.reporting.results import Entry, Results
from silva_bench.reporting.sections.ranking import fastest, footnotes
from silva_bench.reporting.words import clip, counted, left_out, listing
from silva_bench.running.explain import report

KNOWN = "known failure"
FAILING = ("fail", "error")
OUTCOMES = (*FAILING, KNOWN, "refused", "inconclusive", "pass", "capped", "unsupported")
"""The most serious first."""
MAX_WARNINGS = 10
MAX_EXPLANATION = 4000


def outcome(entry: Entry) -> str:
    """The verdict as the gate counts it: a refusal by our own backend fails, a known failure does not."""
    if entry.failed and entry.verdict != Verdict.ERROR and not entry.known:
        return "fail"
    return KNOWN if entry.failed and entry.known else entry.verdict.value


def matrix_row(entry: Entry) -> str:
    """The problem, except where each of many problems has a single record."""
    if entry.check == "peers":
        return "cells of the peers table"
    return "planted faults" if entry.subject == "selftest" else entry.problem or "any"


def tally(entries: Iterable[Entry]) -> str:
    counts = Counter(map(outcome, entries))
    return ", ".join(f"{counts[name]:,} {name}" for name in OUTCOMES if counts[name])


def overview(results: Results) -> Overview:
    subjects = grouped(results.entries, lambda entry: entry.label)
    failing = {label: [entry for entry in entries if entry.blocks] for label, entries in subjects.items()}
    failing = {label: entries for label, entries in failing.items() if entries}
    state, headline = _verdict(results, subjects, failing)
    rows = [
        {"Subject": label, "Result": _result(subjects[label]), "Records": tally(subjects[label])}
        for label in sorted(subjects, key=lambda label: label not in failing)
    ]
    # Subjects take turns, so that one with many failures does not hide the others.
    problems = filter(None, chain.from_iterable(zip_longest(*map(_problems, failing.values()))))
    winners = trimmed_table(fastest(results))
    return Overview(
        state,
        clip(headline, MAX_CELL),
        subjects=trimmed_table(Table("Subjects", rows)),
        fastest=winners,
        footnotes=footnotes(winners),
        warnings=[clip(warning, 2 * MAX_CELL) for warning in _warnings(results)],
        problems=list(problems),
    )


def _result(entries: list[Entry]) -> str:
    if any(entry.blocks for entry in entries):
        return "fails"
    return "passes" if any(entry.passed for entry in entries) else "undecided"


def _verdict(
    results: Results, subjects: dict[str, list[Entry]], failing: dict[str, list[Entry]]
) -> tuple[str, str]:
    total = counted(len(results.entries), "record")
    if failing:
        passing = listing((label for label in subjects if _result(subjects[label]) == "passes"), 5)
        count = sum(map(len, failing.values()))
        others = f" Passes: {passing}." if passing else ""
        return "fails", f"Fails: {listing(failing, 5)}, in {count:,} of {total}.{others}"
    if results.warnings:
        return "undecided", f"Incomplete: a run stopped early. No failure in its {total} so far."
    if _result(results.entries) == "undecided":
        return "undecided", f"Nothing was verified: none of {total} passed or failed."
    known = sum(entry.failed for entry in results.entries)
    failures = f"{counted(known, KNOWN)} and no new one" if known else "no failure"
    return "passes", f"Passes: {listing(subjects, 5)}, with {failures} in {total}."


def _problems(failures: list[Entry]) -> list[Problem]:
    checks = grouped(failures, lambda entry: (entry.construction, entry.check)).values()
    return [_problem(same) for same in sorted(checks, key=len, reverse=True)]


def _problem(same: list[Entry]) -> Problem:
    first = same[0]
    modes = listing(entry.mode for entry in same)
    where = listing(entry.problem for entry in same) + (f", in mode {modes}" if modes else "")
    diagnosis = first.message or first.verdict
    if first.quantity and not diagnosis.startswith(first.quantity):
        diagnosis = f"{first.quantity}: {diagnosis}"
    return Problem(
        first.label,
        first.construction,
        first.check,
        clip(where, 160),
        clip(diagnosis, 200),
        len(same),
        report(first)[:MAX_EXPLANATION],
    )


def _warnings(results: Results) -> list[str]:
    warnings = [*results.warnings[:MAX_WARNINGS], *left_out(results.warnings, MAX_WARNINGS, "warnings")]
    if len(results.machines) > 1:
        names = "; ".join(f"machine {n} is {name or 'unknown'}" for n, name in enumerate(results.machines, 1))
        warnings.append(f"Times come from different hardware and are never ranked together: {names}.")
    return warnings
