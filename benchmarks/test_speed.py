"""The asv suite's workloads under pytest-benchmark, for quick local work."""

from itertools import product

import pytest

from silva_bench.measuring.suites import run_under_pytest

from .suite import tracked

CASES = [
    pytest.param(group, params, id="-".join(map(str, [group.__name__, *filter(None, params)])))
    for group in tracked._Tracked.__subclasses__()
    for params in product(*group.params)
]


@pytest.mark.parametrize(("group", "params"), CASES)
def test_value_and_gradient(benchmark, group, params):
    benchmark.group = f"{group.workload.construction} {group.workload.name}"
    run_under_pytest(benchmark, group().experiment(*params))
