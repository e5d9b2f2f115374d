"""The first screen: whether it passes, what is wrong and where, and what is fastest."""

import re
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
from silva_bench.running.explain import bias, percent, report

KNOWN = "known failure"
FAILING = ("fail", "error")
OUTCOMES = (*FAILING, KNOWN, "refused", "inconclusive", "pass", "capped", "unsupported")
"""The most serious first."""
STANDINGS = ("fails", "incomplete", "passes", "known failures", "only timed", "only trained", "undecided")
"""What may be said of a subject, in the order of the headline."""
UNVERIFIED = {"bench": "only timed", "train": "only trained"}
"""These commands compare one answer with the reference, which is no verification."""
NUMBER = re.compile(r"(?<![\w.])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")
MAX_DIAGNOSES = 3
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
    standings = {label: _standing(entries) for label, entries in subjects.items()}
    state, headline = _verdict(results, standings)
    rows = [
        {"Subject": label, "Result": standings[label], "Records": tally(subjects[label])}
        for label in sorted(subjects, key=lambda label: STANDINGS.index(standings[label]))
    ]
    failing = grouped((entry for entry in results.entries if entry.blocks), lambda entry: entry.label)
    # Subjects take turns, so that one with many failures does not hide the others.
    problems = filter(None, chain.from_iterable(zip_longest(*map(_problems, failing.values()))))
    winners = trimmed_table(fastest(results))
    return Overview(
        state,
        clip(headline, 2 * MAX_CELL),
        subjects=trimmed_table(Table("Subjects", rows)),
        caveats=_caveats(results, standings),
        fastest=winners,
        footnotes=footnotes(winners),
        warnings=[clip(warning, 2 * MAX_CELL) for warning in _warnings(results)],
        problems=list(problems),
    )


def _standing(entries: list[Entry]) -> str:
    if any(entry.blocks for entry in entries):
        return "fails"
    if any(entry.interrupted for entry in entries):
        return "incomplete"
    if any(entry.failed for entry in entries):
        return "known failures"
    earned = {UNVERIFIED.get(entry.kind, "passes") for entry in entries if entry.passed}
    return min(earned, key=STANDINGS.index, default="undecided")


def _verdict(results: Results, standings: dict[str, str]) -> tuple[str, str]:
    """The state, and a headline that names every subject under its own standing."""
    groups = grouped(standings, standings.__getitem__)
    sentences = {
        name: f"{name.capitalize()}: {listing(groups[name], 5)}" for name in STANDINGS if name in groups
    }
    total = counted(len(results.entries), "record")
    verified = any(entry.passed and entry.kind not in UNVERIFIED for entry in results.entries)
    failures = sum(entry.failed for entry in results.entries)
    found = f"{counted(failures, KNOWN)} and no new one" if failures else "no failure"
    if "fails" in groups:
        sentences["fails"] += f", in {sum(entry.blocks for entry in results.entries):,} of {total}"
        state, parts = "fails", [*sentences.values()]
    elif results.warnings:
        state, parts = (
            "undecided",
            [f"A run stopped early, with {found} in {total} so far", *sentences.values()],
        )
    elif verified:
        state, parts = "passes", [*sentences.values(), f"{found.capitalize()} in {total}"]
    else:
        state, parts = (
            "undecided",
            ["Nothing was verified", *sentences.values(), f"{found.capitalize()} in {total}"],
        )
    return state, ". ".join(parts) + "."


def _caveats(results: Results, standings: dict[str, str]) -> list[str]:
    caveats = []
    if set(UNVERIFIED.values()) & set(standings.values()):
        caveats.append("A subject that was only timed or trained has not been through the checks of verify.")
    biased = grouped((e for e in results.entries if e.passed and bias(e)), lambda e: e.mode or e.label)
    if biased:
        largest = [
            f"{mode} {percent(max(bias(e) or 0.0 for e in same))}" for mode, same in sorted(biased.items())
        ]
        caveats.append(
            "An approximate gradient passes without being exact. "
            f"Its largest distance from the exact one here: {listing(largest, 8)}."
        )
    return [clip(caveat, 2 * MAX_CELL) for caveat in caveats]


def _problems(failures: list[Entry]) -> list[Problem]:
    checks = grouped(failures, lambda entry: (entry.construction, entry.check)).values()
    return [_problem(same) for same in sorted(checks, key=len, reverse=True)]


def _problem(same: list[Entry]) -> Problem:
    first = same[0]
    modes = listing(entry.mode for entry in same)
    where = listing(entry.problem for entry in same) + (f", in mode {modes}" if modes else "")
    return Problem(
        first.label,
        first.construction,
        first.check,
        clip(where, 160),
        _diagnosis(same),
        len(same),
        report(first)[:MAX_EXPLANATION],
    )


def _finding(entry: Entry) -> str:
    """The message, less the part of the quantity that it may name first."""
    place, _, rest = entry.message.partition(": ")
    if rest and entry.quantity and place.startswith(entry.quantity):
        return rest
    return entry.message or entry.verdict.value


def _diagnosis(failures: list[Entry]) -> str:
    """Says nothing of a record that is not true of it. Diagnoses that differ only in numbers are one kind."""
    messages = [*map(_finding, failures)]
    kinds = sorted(
        grouped(messages, lambda text: NUMBER.sub("…", text)).items(), key=lambda kind: -len(kind[1])
    )
    told = [(same[0] if len(set(same)) == 1 else pattern, len(same)) for pattern, same in kinds]
    if len(told) > 1:
        commonest = [f"{clip(text, 90)} ({count:,})" for text, count in told[:MAX_DIAGNOSES]]
        rest = ["…"] * (len(told) > MAX_DIAGNOSES)
        return f"{len(told):,} diagnoses: {'; '.join(commonest + rest)}"
    (text, _), (quantity, *others) = told[0], {entry.quantity for entry in failures}
    return clip(text if others or text.startswith(quantity) else f"{quantity}: {text}", 200)


def _warnings(results: Results) -> list[str]:
    warnings = [*results.warnings[:MAX_WARNINGS], *left_out(results.warnings, MAX_WARNINGS, "warnings")]
    if len(results.machines) > 1:
        names = "; ".join(f"machine {n} is {name or 'unknown'}" for n, name in enumerate(results.machines, 1))
        warnings.append(f"Times come from different hardware and are never ranked together: {names}.")
    return warnings
