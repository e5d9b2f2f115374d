"""The documentation's snippets and the examples, run as a reader would run them."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from silva_bench.cli import main
from silva_bench.running import read_run
from silva_bench.running.xla import quick_compilation_flags

ROOT = Path(__file__).parents[2]
GUIDE = ROOT / "docs" / "your-code.md"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def python(*arguments, folder):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "XLA_FLAGS": quick_compilation_flags()}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def project(tmp_path):
    """A user's folder: the files that the guide spells out, and the runs that other pages open."""
    for block in [*blocks(GUIDE, "python"), *blocks(ROOT / "docs" / "your-benchmarks.md", "python")]:
        if named := re.match(r"# (\w+\.py)\n", block):
            (tmp_path / named[1]).write_text(block)
    (tmp_path / "known.toml").touch()
    for name in ("first", "gate", "sweep"):
        shutil.copytree(ROOT / "tests" / "running" / "format-1", tmp_path / "runs" / name)
    return tmp_path


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if blocks(page, "python")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_python_snippets_of_a_page_run_in_order(page, project):
    snippets = blocks(page, "python")
    for snippet in snippets:
        compile(snippet, page.name, "exec")
    # That one would submit jobs to a cluster.
    (project / "page.py").write_text(
        "\n".join(snippet for snippet in snippets if "SLURMCluster" not in snippet)
    )
    python("page.py", folder=project)


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_the_guides_gate_passes_a_right_layer_and_blocks_a_broken_one(project, monkeypatch):
    monkeypatch.chdir(project)
    shutil.rmtree("runs")
    lines = [
        line for block in blocks(GUIDE, "sh") for line in block.splitlines() if line.startswith("silva-bench")
    ]
    for number, line in enumerate(lines):
        # The whole gate on a plain solver is run by the gate's own tests.
        narrowed = ["--check", "gradient", "--check", "no-root"] * ("verify" in line)
        assert main([*shlex.split(line)[1:], *narrowed, "--jobs", "1", "--out", f"runs/{number}"]) == 0, line
        assert not any(record.failed for record in read_run(f"runs/{number}").records)
    assert "passed" in python("-m", "pytest", "test_layer.py", "-k", "affine/value", folder=project)

    (project / "broken.py").write_text(
        Path("layer.py").read_text().replace("pullback(adjoint)", "pullback(cotangent)")
    )
    gate = ["verify", "--subject", "broken.py:SUBJECT", "--baseline", "known.toml", "--check", "gradient"]
    assert main([*gate, "--jobs", "1"]) == 1


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_reaches_its_answer(example, tmp_path):
    output = python("-W", "error:the check was inconclusive", example, folder=tmp_path)
    if "digits" in example.name:
        assert float(output.rpartition("held-out digits: ")[2].strip().rstrip("%")) > 85
    else:
        assert float(output.rpartition("largest error: ")[2]) < (1e-6 if "dae" in example.name else 0.05)
    assert "verdict: fail" not in output
