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

Causes = dict[int, Finding]
"""The finding of each failed entry, by the entry's `id`."""
TITLE = "Scoreboard"
MAX_LIBRARIES = 40
"""More than this are no longer a choice to read through, and their tables would swamp the page."""
WORK, NOT_OFFERED = "work-precision", "offered"
SIGNS = {UNEXPLAINED: "❓", FAULT: "❌", KNOWN: "❌", LIMIT: "⚠️"}
PASSES, CANNOT, UNCHECKED = "✅ pass", "cannot run this", "not checked"
PROBLEMS = {
    "ode": "ODEs",
    "linear-solve": "linear systems",
    "equilibrium": "equilibria",
    "dae": "DAE steps",
    "physics": "physics losses",
}
NOTES = (
    "A pass is for every check of that property that the library can run. A fault is a wrong result, a false "
    "claim of success or a crash. A limit is documented, or follows from a setting. A failure that no "
    "baseline accounts for is unexplained. The numbers are those of the findings below.",
    f'"{CANNOT.capitalize()}": it refuses, or does not offer, what the checks need. '
    f'"{UNCHECKED.capitalize()}": no check asks this of that mode. Second derivatives are reverse over '
    "reverse. Beside an ODE solver's memory stands its growth for 16 times the steps; growth in proportion "
    "passes unless the mode claims less.",
    "A library with more modes or kinds of problem meets more checks, so compare within one table of modes. "
    "Slow checks run in a library's usual mode only, and what they find may hold for its others too.",
    "Work is processor time for one small problem, after compiling, at tolerances of 1e-3, 1e-6 and 1e-9. "
    "Much of it is the framework's overhead, so compare within a figure. Lower and further left is better.",
)


def section(results: Results) -> Section:
    """Empty unless the runs verify from two to `MAX_LIBRARIES` libraries."""
    verified = {r.case for run in results.runs if run.info.get("kind") == "verify" for r in run.records}
    offered = [entry for entry in results.entries if entry.case in verified and entry.check != NOT_OFFERED]
    if not 2 <= len({entry.label for entry in offered if entry.subject not in BACKENDS}) <= MAX_LIBRARIES:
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


def _cell(entries: Sequence[Entry], cause: Causes) -> str:
    found = {(cause[id(entry)].kind, cause[id(entry)].number) for entry in entries if entry.failed}
    numbers = {kind: sorted(number for each, number in found if each == kind) for kind in KINDS}
    if found:
        return " ".join(
            f"{_signed(kind)} {', '.join(map(str, same))}" for kind, same in numbers.items() if same
        )
    if any(entry.passed for entry in entries):
        return PASSES
    declined = any(entry.verdict in (Verdict.REFUSED, Verdict.UNSUPPORTED) for entry in entries)
    return CANNOT if declined else UNCHECKED


def _signed(kind: str) -> str:
    """The word stands beside the sign, which not every font has."""
    return f"{SIGNS[kind]} {kind}"


def _cells(entries: Sequence[Entry], cause: Causes, columns: Sequence[str]) -> dict[str, str]:
    by_property = grouped(entries, property_of)
    return {name: _cell(by_property.get(name, []), cause) for name in columns}


def _libraries(results: Results, entries: Sequence[Entry], cause: Causes) -> Table:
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
        "Libraries, over all their modes; none can run a kind of problem that its row leaves out", rows
    )


def _modes(construction: str, entries: Sequence[Entry], cause: Causes) -> Table:
    asked = {property_of(entry) for entry in entries}
    columns, rows = [name for name in (*PROPERTIES, *EXTRAS) if name in asked], []
    for (label, mode), same in sorted(grouped(entries, lambda entry: (entry.label, entry.mode)).items()):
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
        "Kind": _signed(finding.kind),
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
