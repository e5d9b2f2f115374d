"""The asv suite's workloads under pytest-benchmark, for quick local work."""

from itertools import product

import pytest

from .suite import tracked

CASES = [
    pytest.param(group.workload, params, id="-".join(map(str, [group.__name__, *filter(None, params)])))
    for group in tracked._Tracked.__subclasses__()
    for params in product(*group.params)
]


@pytest.mark.parametrize(("workload", "params"), CASES)
def test_value_and_gradient(benchmark, workload, params):
    experiment = tracked.warmed(workload, *params)
    benchmark.group = f"{workload.construction} {workload.name}"
    _, gradient = benchmark(experiment.call)
    assert experiment.policy != "implicit" or experiment.gradient_error(gradient) <= 1e-6
