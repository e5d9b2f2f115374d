"""The library subjects, and the findings that docs/findings.md lists."""

import re
import runpy
from importlib.metadata import version
from pathlib import Path

import jax
import pytest

from silva_bench.checks import plan, run_case
from silva_bench.subjects import is_installed

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "findings.md").read_text()


def require_listed_version(library):
    if not is_installed(library):
        pytest.skip(f"{library} is not installed")
    if f"{library} {version(library)}" not in PAGE:
        pytest.skip(f"the findings are for another version of {library}")


@pytest.mark.parametrize("library", ["silva-networks", "torchdeq", "torchdae", "jaxopt"])
def test_each_finding_shows_without_the_harness(library):
    require_listed_version(library)
    script = ROOT / "examples" / "findings" / f"in_{library.replace('-', '_')}.py"
    assert "silva_bench" not in script.read_text()
    section = PAGE.split(f"\n## {library} ")[1].split("\n## ")[0]
    findings = runpy.run_path(str(script))["FINDINGS"]
    assert {finding.__name__ for finding in findings} == set(
        re.findall(r"`(\w+)` \|$", section, re.MULTILINE)
    )
    with jax.enable_x64():
        for finding in findings:
            expected, observed = finding()
            assert observed != pytest.approx(expected, rel=1e-8, abs=0), finding.__name__


def verdicts(library, construction, check, mode):
    cases = plan(
        [library],
        constructions=[construction],
        checks=[check] if check else [],
        modes=[mode] if mode else [],
        dtypes=["float64"],
    )
    return {str(record.verdict) for case in cases for record in run_case(case)}


@pytest.mark.parametrize(
    "library, construction, check, mode",
    [
        ("silva-networks", "physics", "gradient", "dense"),
        ("silva-networks", "equilibrium", "cotangent-scale", "picard"),
        ("silva-networks", "dae", "special-points", "gauss-2-gmres"),
        ("torchdeq", "equilibrium", "second-derivative", "picard"),
        ("torchdae", "dae", "no-root", "backward-euler"),
        ("jaxopt", "equilibrium", "adjoint-budget", "picard"),
    ],
)
def test_the_gate_finds_it(library, construction, check, mode):
    require_listed_version(library)
    assert "fail" in verdicts(library, construction, check, mode)


@pytest.mark.parametrize(
    "library, construction, check, mode",
    [
        ("silva-networks", "equilibrium", "gradient", "broyden"),
        ("silva-networks", "graph", "", ""),
        ("silva-networks", "dae", "step", "gauss-2"),
        ("torchdeq", "equilibrium", "gradient", "anderson"),
        ("torchdae", "dae", "order", "radau-iia-3"),
        ("jaxopt", "equilibrium", "gradient", "picard"),
        ("optimistix", "equilibrium", "second-derivative", "newton"),
        ("optimistix", "physics", "gradient", ""),
    ],
)
def test_what_a_library_gets_right_passes(library, construction, check, mode):
    require_listed_version(library)
    assert verdicts(library, construction, check, mode) == {"pass"}
