"""The sections below the verdict matrix. Each module turns `Results` into a `Section`."""

from silva_bench.reporting.content import Section
from silva_bench.reporting.results import Results
from silva_bench.reporting.sections import (
    backends,
    faults,
    models,
    orders,
    peers,
    policies,
    precision,
    provenance,
    ranking,
    scaling,
    scoreboard,
    training,
)

IN_ORDER = (
    models.section,
    scoreboard.section,
    ranking.section,
    backends.section,
    peers.section,
    scaling.section,
    scaling.other_sizes,
    precision.section,
    orders.section,
    policies.section,
    training.section,
    faults.section,
    provenance.section,
)


def sections(results: Results) -> list[Section]:
    """Those that have data."""
    trimmed = (build(results).trimmed() for build in IN_ORDER)
    return [section for section in trimmed if section.charts or section.tables]
