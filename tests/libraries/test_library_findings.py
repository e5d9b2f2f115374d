"""The library subjects, and the findings that docs/findings.md lists."""

import re
import runpy
from importlib.metadata import version
from pathlib import Path

import jax
import pytest

from silva_bench.checks import all_checks, plan, run_case
from silva_bench.errors import InputError
from silva_bench.reporting.findings import read_reason
from silva_bench.running.baseline import read_baseline
from silva_bench.subjects import PEERS, is_installed, load_subject
from silva_bench.subjects.loading import package_of

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "findings.md").read_text()


def section(library):
    return PAGE.split(f"\n## {library} ")[1].split("\n## ")[0]


def listed(library):
    """The kind of each finding, by its reproducer."""
    tables = re.findall(r"^\| (Fault|Limit) \|.*\n((?:\|.*\n)+)", section(library), re.MULTILINE)
    return {name: kind.lower() for kind, rows in tables for name in re.findall(r"`(\w+)` \|\n", rows)}


def require_listed_version(library):
    if not is_installed(library):
        pytest.skip(f"{library} is not installed")
    if not section(library).startswith(f"{version(package_of(library))}\n"):
        pytest.skip(f"the findings are for another version of {library}")


@pytest.mark.parametrize("library", [library for library in PEERS if listed(library)])
def test_each_finding_shows_without_the_harness(library):
    require_listed_version(library)
    script = ROOT / "examples" / "findings" / f"in_{library.replace('-', '_')}.py"
    assert "silva_bench" not in script.read_text()
    findings = runpy.run_path(str(script))["FINDINGS"]
    assert {finding.__name__ for finding in findings} == set(listed(library))
    with jax.enable_x64():
        for finding in findings:
            expected, observed = finding()
            assert observed != pytest.approx(expected, rel=1e-8, abs=0), finding.__name__


@pytest.mark.parametrize("library", PEERS)
def test_each_known_failure_is_a_listed_finding_in_a_case_that_exists(library):
    entries = read_baseline(ROOT / "baselines" / f"{library}.toml").entries
    for entry in entries:
        kind, _, script = read_reason(entry["reason"])
        assert (entry["subject"], listed(library).get(script)) == (library, kind), entry
        assert (entry["construction"], entry["check"]) in all_checks(), entry


def test_the_committed_scoreboard_has_every_library_and_explains_every_failure():
    page = (ROOT / "reports" / "scoreboard" / "scoreboard.md").read_text()
    for library in PEERS:
        assert f"\n| {library} {section(library).split()[0]} |" in page
    rows = re.findall(r"^\| \d+ \| (\S+) \| \S+ (\w+) \|.*\| (\w+) \|$", page, re.MULTILINE)
    assert rows
    assert [row for row in rows if listed(row[0]).get(row[2]) != row[1]] == []


@pytest.mark.parametrize("library", PEERS)
def test_an_absent_library_comes_with_what_to_install(library, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(InputError, match=f"not installed; run: pip install .*{package_of(library)}"):
        load_subject.__wrapped__(library)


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
        ("torchdiffeq", "ode", "at-rest", "dopri5"),
        ("jax-odeint", "ode", "small-budget", ""),
        ("lineax", "linear-solve", "scale", "bicgstab"),
        ("jax-scipy", "linear-solve", "no-solution", "cg"),
        ("torchopt", "equilibrium", "second-derivative", ""),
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
        ("diffrax", "ode", "each-output", "tsit5"),
        ("torchdiffeq", "ode", "order", "rk4"),
        ("torchode", "ode", "tolerance", "tsit5"),
        ("xitorch", "linear-solve", "value", ""),
        ("lineax", "linear-solve", "value", "cg"),
        ("jax-custom-root", "equilibrium", "second-derivative", ""),
    ],
)
def test_what_a_library_gets_right_passes(library, construction, check, mode):
    require_listed_version(library)
    # A whole construction includes checks, such as `torch-func`, that a library may refuse.
    assert verdicts(library, construction, check, mode) - (set() if check else {"refused"}) == {"pass"}
