"""Users' own workloads, side by side."""

from dataclasses import replace

from silva_bench.grouping import grouped
from silva_bench.measuring.figures import exponents_table, models_table
from silva_bench.measuring.studies import MODEL
from silva_bench.reporting.content import Section
from silva_bench.reporting.results import Results


def section(results: Results) -> Section:
    note = (
        "A call is one value and its gradient. The error is that of check_gradient. "
        "An exponent is the least-squares slope over all widths, on logarithmic axes, so fixed "
        "costs lower it."
    )
    measured = [
        replace(entry, subject=entry.label) for entry in results.entries if entry.construction == MODEL
    ]
    tables = [
        replace(table, title=table.title + results.on(machine))
        for machine, entries in grouped(measured, lambda entry: entry.machine).items()
        for table in (models_table(entries), exponents_table(entries))
    ]
    return Section("Your workloads", [note], tables=tables)
