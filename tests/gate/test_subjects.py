"""Defining and loading subjects and problems, and planning their cases."""

import subprocess
import sys
from pathlib import Path

import pytest

from silva_bench.checks import all_checks, plan, run_case
from silva_bench.checks.table import with_table
from silva_bench.errors import InputError
from silva_bench.frameworks import arrays_for
from silva_bench.subjects import load_subject, loading, subject

NEWTON = f"{Path(__file__).with_name('plain_newton.py')}:TORCH"


def solve(f, params, z0, *, tol, max_iter, solver="picard"):
    return z0


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ({"name": ""}, "non-empty"),
        ({"backend": "pytorch"}, "did you mean 'torch'"),
        ({"fixedpoint": solve}, "did you mean 'fixed_point'"),
        ({"fixed_point": 3}, "must be a function"),
        ({"fixed_point": lambda f, z0, *, tol, max_iter: z0}, "called with 3 arguments"),
        ({"fixed_point": lambda f, params, z0, tol: z0}, "does not fit: .*'max_iter'"),
        ({"modes": {"physics_loss": {}}}, "function in modes"),
        ({"modes": {"fixed_point": ["anderson"]}}, "dict of keywords"),
        ({"modes": {"fixed_point": {"fast": {"method": "anderson"}}}}, "does not fit fixed_point"),
        ({"modes": ["anderson"]}, "modes must be a dict"),
        ({"modes": {"fixed_point": {1: {}}}}, "name must be a string"),
        ({"lacks": ["wings"]}, "unknown name in lacks"),
        ({"lacks": "dae-gradient-in-time"}, "must be a list"),
        ({"lacks": None}, "must be a list"),
        ({"backend": "JAX"}, "did you mean 'jax'"),
    ],
)
def test_bad_definitions_name_their_cause(definition, message):
    with pytest.raises(InputError, match=message):
        subject(**{"name": "mine", "backend": "torch", "fixed_point": solve} | definition)


def test_lacks_may_be_a_generator():
    lacks = (feature for feature in ["dae-gradient-in-time"])
    assert subject(name="mine", backend="torch", fixed_point=solve, lacks=lacks).lacks == {
        "dae-gradient-in-time"
    }


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        ("LAYER = 1", "LAYERS", "did you mean 'LAYER'"),
        ("", "LAYER", "there is none"),
        ("LAYER = 1", "LAYER", "silva_bench.subject"),
        ("1 / 0", "LAYER", "raised ZeroDivisionError"),
        ("", "", "FILE.py:NAME"),
    ],
)
def test_bad_files_name_their_cause(tmp_path, monkeypatch, source, name, message):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "layer.py").write_text(source)
    with pytest.raises(InputError, match=message):
        load_subject(f"{tmp_path / 'layer.py'}:{name}")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("torhc", "did you mean 'torch'"),
        ("missing-transpos", "'missing-transpose'"),
        ("no.py:X", "no such file"),
    ],
)
def test_unknown_subjects(spec, message):
    with pytest.raises(InputError, match=message):
        load_subject(spec)


def test_an_absent_peer_comes_with_an_install_hint(monkeypatch):
    monkeypatch.setattr(loading, "is_installed", lambda name: False)
    with pytest.raises(InputError, match="pip install --no-deps .*silva-networks"):
        load_subject.__wrapped__("silva-networks")


def test_subjects_and_problems_by_entry_point_or_file(tmp_path):
    (tmp_path / "my_layer.py").write_text(
        "import numpy as np\n"
        "from silva_bench.subjects import load_subject\n"
        "from silva_problems import FixedPointProblem\n"
        f"SUBJECT = load_subject({NEWTON!r})\n"
        "PROBLEM = FixedPointProblem(name='cosine', transition=lambda xp, params, z: params[0] * xp.cos(z),\n"
        "    draw=lambda rng: ({'a': rng.uniform(0.5, 1, (2, 3))}, np.zeros((2, 3))))\n"
    )
    (metadata := tmp_path / "my_layer-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: my-layer\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "[silva_bench.subjects]\nmine = my_layer:SUBJECT\n[silva_bench.problems]\ncosine = my_layer:PROBLEM\n"
    )
    program = (
        "from silva_bench.checks import plan, run_case\n"
        "cases = plan(['mine'], problems=['cosine', 'my_layer.py:PROBLEM'])\n"
        "print(len(cases), *{record.verdict for case in cases for record in run_case(case)})"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["8", "pass"], done.stderr


def test_planning_our_backends_imports_nothing_heavy():
    program = (
        "import sys; from silva_bench.checks import plan; plan(['torch', 'jax'])\n"
        "print([name for name in ('torch', 'jax', 'scipy', 'mpmath', 'hypothesis') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


@pytest.mark.parametrize("kind", ["problems", "constructions", "checks", "modes", "dtypes"])
def test_unknown_filters_are_refused(kind):
    with pytest.raises(InputError, match=f"unknown {kind[:-1]} 'nonsense'"):
        plan(["torch"], **{kind: ["nonsense"]})


def test_an_empty_selection_is_refused():
    with pytest.raises(InputError, match="no check matches"):
        plan([NEWTON], constructions=["physics"])


def test_what_is_not_offered_is_unsupported():
    (physics,) = (case for case in plan([NEWTON]) if case.construction == "physics")
    (damping,) = plan([NEWTON], checks=["damping"])
    assert [record.verdict for case in (physics, damping) for record in run_case(case)] == ["unsupported"] * 2


def test_the_default_plan_covers_each_problem_mode_and_dtype_of_the_thorough_one():
    default, thorough = (
        plan(["jax"], constructions=["equilibrium", "physics"], thorough=flag) for flag in (False, True)
    )
    assert len({case.id for case in default}) == len(default) < len(thorough)
    for field in ("problem", "mode", "dtype"):
        assert (
            len(
                {
                    frozenset((c.construction, getattr(c, field)) for c in cases)
                    for cases in (default, thorough)
                }
            )
            == 1
        )


def test_the_documented_table_is_current():
    page = (Path(__file__).parents[2] / "docs/checks.md").read_text()
    assert page == with_table(page), "run: python -m silva_bench.checks.table docs/checks.md"
    assert all(entry.summary for entry in all_checks().values())


def test_a_gpu_case_multiplies_float32_in_full_and_restores_the_flag():
    import jax

    before = jax.config.jax_default_matmul_precision
    with arrays_for("jax", "float32", "cuda").scope(0):
        assert jax.config.jax_default_matmul_precision == "highest"
    assert jax.config.jax_default_matmul_precision == before
