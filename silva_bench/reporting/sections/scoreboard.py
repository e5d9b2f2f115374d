"""Library against property, with work against precision: the page to choose a library by."""

from collections import Counter
from collections.abc import Iterator, Sequence

from silva_bench.grouping import grouped
from silva_bench.measuring.tables import Table
from silva_bench.records import BACKENDS, Verdict
from silva_bench.reporting.charts import Chart, Curve
from silva_bench.reporting.content import Section
from silva_bench.reporting.findings import FAULT, KINDS, KNOWN, LIMIT, UNEXPLAINED, Finding, findings
from silva_bench.reporting.properties import EXTRAS, PROPERTIES, property_of
from silva_bench.reporting.results import Entry, Results
from silva_bench.reporting.words import counted
from silva_bench.subjects.loading import package_of

TITLE = "Scoreboard"
WORK = "work-precision"
SIGNS = {UNEXPLAINED: "❓", FAULT: "❌", KNOWN: "❌", LIMIT: "⚠️"}
PASSES, CANNOT, UNCHECKED = "✅", "cannot run this", "not checked"
PROBLEMS = {
    "ode": "ODEs",
    "linear-solve": "linear systems",
    "equilibrium": "equilibria",
    "dae": "DAE steps",
    "physics": "physics losses",
}
NOTES = (
    f"{PASSES} passes every check of that property that it can run. {SIGNS[FAULT]} has a fault: a wrong "
    f"result, a false claim of success or a crash. {SIGNS[LIMIT]} has a limit, which is documented or "
    f"follows from a setting. {SIGNS[UNEXPLAINED]} fails for a reason that no baseline gives. The numbers "
    "are those of the findings below.",
    f'"{CANNOT.capitalize()}": it refuses, or does not offer, what the checks need. '
    f'"{UNCHECKED.capitalize()}": no check asks this of that mode. Beside an ODE solver\'s memory stands '
    "its growth for 16 times the steps.",
    "A library with more modes or kinds of problem meets more checks, so compare within one table of modes.",
    "Work is processor time for one small problem, after compiling, at tolerances of 1e-3, 1e-6 and 1e-9. "
    "Much of it is the framework's overhead, so compare within a figure. Lower and further left is better.",
)


def section(results: Results) -> Section:
    """Empty unless the runs verify two libraries or more."""
    entries = [entry for entry in results.entries if entry.case and entry.seconds is None]
    verified = {r.subject for run in results.runs if run.info.get("kind") == "verify" for r in run.records}
    entries = [entry for entry in entries if entry.subject in verified]
    offered = [entry for entry in entries if entry.check != "offered"]
    if len({entry.label for entry in offered if entry.subject not in BACKENDS}) < 2:
        return Section(TITLE)
    found = findings(offered)
    cause = {id(entry): finding for finding in found for entry in finding.entries}
    kinds = grouped(offered, lambda entry: entry.construction)
    shown = [name for name in PROBLEMS if name in kinds] + [name for name in kinds if name not in PROBLEMS]
    tables = [
        _libraries(results, offered, cause),
        *(_modes(name, kinds[name], cause) for name in shown),
        Table("Findings", [_finding_row(finding) for finding in found]),
    ]
    return Section(TITLE, NOTES, [*_work(offered)], tables, in_pairs=True)


def _cell(entries: Sequence[Entry], cause: dict[int, Finding]) -> str:
    found = {cause[id(entry)].number: cause[id(entry)] for entry in entries if entry.failed}
    by_sign = grouped(
        sorted(found.values(), key=lambda each: (KINDS.index(each.kind), each.number)),
        lambda each: SIGNS[each.kind],
    )
    if by_sign:
        return " ".join(
            f"{sign} {', '.join(str(each.number) for each in same)}" for sign, same in by_sign.items()
        )
    if any(entry.passed for entry in entries):
        return PASSES
    return (
        CANNOT
        if any(entry.verdict in (Verdict.REFUSED, Verdict.UNSUPPORTED) for entry in entries)
        else UNCHECKED
    )


def _cells(entries: Sequence[Entry], cause: dict[int, Finding], columns: Sequence[str]) -> dict[str, str]:
    by_property = grouped(entries, property_of)
    return {name: _cell(by_property.get(name, []), cause) for name in columns}


def _libraries(results: Results, entries: Sequence[Entry], cause: dict[int, Finding]) -> Table:
    versions = dict(
        zip(results.environments, (run.info.get("versions") or {} for run in results.runs), strict=True)
    )
    rows = []
    for label, same in grouped(entries, lambda entry: entry.label).items():
        first, solves = same[0], {entry.construction for entry in same}
        package = "silva-bench" if first.subject in BACKENDS else package_of(first.subject)
        main = [text for name, text in PROBLEMS.items() if name in solves]
        rows.append(
            {
                "Library": f"{label} {versions[first.environment].get(package, '')}".strip(),
                "On": first.backend,
                "Solves": ", ".join([*main, *sorted(solves - set(PROBLEMS))]),
                **_cells(same, cause, PROPERTIES),
            }
        )
    return Table(
        "Libraries, over all their modes; each cannot run the kinds of problem that its row leaves out", rows
    )


def _modes(construction: str, entries: Sequence[Entry], cause: dict[int, Finding]) -> Table:
    asked = {property_of(entry) for entry in entries}
    columns, rows = [name for name in (*PROPERTIES, *EXTRAS) if name in asked], []
    for (label, mode), same in grouped(entries, lambda entry: (entry.label, entry.mode)).items():
        row = {"Library": label, "Mode": mode or "default", **_cells(same, cause, columns)}
        for entry in same:
            if entry.check == "memory-steps" and entry.error:
                row[property_of(entry)] += f" ×{entry.error:.1f}"
        rows.append(row)
    return Table(f"Modes for {PROBLEMS.get(construction, f'{construction} layers')}", rows)


def _finding_row(finding: Finding) -> dict[str, str]:
    checks = Counter(entry.check for entry in finding.entries)
    return {
        "No.": str(finding.number),
        "Library": finding.subject,
        "Kind": f"{SIGNS[finding.kind]} {finding.kind}",
        "Finding": finding.text,
        "Seen in": f"{counted(checks.total(), 'record')} of {counted(len(checks), 'check')}",
        "Script": finding.script or "none",
    }


def _work(entries: Sequence[Entry]) -> Iterator[Chart]:
    measured = [entry for entry in entries if entry.check == WORK and "points" in entry.details]
    groups = grouped(measured, lambda e: (e.construction, e.backend, e.machine, e.quantity != "value"))
    for key in sorted(groups, key=lambda key: (list(PROBLEMS).index(key[0]), *key[1:])):
        first = groups[key][0]
        yield Chart(
            title=f"{PROBLEMS[first.construction]} on {first.backend}: {first.quantity}",
            subtitle=first.details["problem"],
            x_label="processor time (ms)",
            y_label=f"relative error of the {first.quantity}",
            curves=[
                Curve(
                    e.label,
                    e.mode,
                    [(1e3 * point["seconds"], point["error"]) for point in e.details["points"]],
                )
                for e in groups[key]
            ],
        )
