import json
import runpy
from pathlib import Path

import pytest

from silva_bench.measuring.peers.cells import STANDARD

ROOT = Path(__file__).parents[2]


def test_asv_labels_results_with_the_versions_that_it_installs():
    matrix = json.loads((ROOT / "asv.conf.json").read_text())["matrix"]["req"]
    pinned = (ROOT / "constraints.txt").read_text().split()
    for name in ("torch", "jax"):
        [version] = matrix[name]
        assert f"{name}=={version}" in pinned


@pytest.mark.parametrize("construction", ["physics", "equilibrium", "dae"])
def test_asv_tracks_each_workload_of_the_peers_table(construction):
    benchmark = runpy.run_path(str(ROOT / "benchmarks/suite/tracked.py"))["PeerCells"]()
    label = next(cell.label for cell in STANDARD if cell.construction == construction)
    assert label in benchmark.params[1]
    benchmark.setup("torch", label)
    try:
        assert benchmark.track_error() <= 1e-6
    finally:
        benchmark.teardown()
