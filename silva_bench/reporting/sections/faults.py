"""The planted faults of a self-test, and the checks that caught them."""

from silva_bench.measuring.tables import Table
from silva_bench.reporting.content import Section
from silva_bench.reporting.results import Results
from silva_bench.reporting.words import counted, listing


def section(results: Results) -> Section:
    planted = results.of("fault-caught")
    rows = [
        {
            "Construction": entry.construction,
            "Fault": entry.problem,
            "Mistake": entry.details.get("mistake", ""),
            "Caught by": entry.message
            or listing(check.rpartition("/")[2] for check in entry.details.get("caught_by", [])),
        }
        for entry in sorted(planted, key=lambda entry: entry.passed)
    ]
    caught = sum(entry.passed for entry in planted)
    note = f"The checks caught {caught:,} of {counted(len(planted), 'deliberately wrong subject')}."
    return Section("Planted faults", [note], tables=[Table("What caught each fault", rows)])
