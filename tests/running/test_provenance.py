"""What decides whether a run may be resumed."""

import importlib
from pathlib import Path

from silva_bench.running.provenance import code_digest


def test_the_digest_follows_a_module_that_the_users_file_imports(tmp_path, monkeypatch):
    helper = tmp_path / "my_solver_helpers.py"
    helper.write_text("DAMPING = 1")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module(helper.stem)
    before = code_digest([Path(__file__)])
    assert code_digest([Path(__file__)]) == before
    helper.write_text("DAMPING = 2")
    assert code_digest([Path(__file__)]) != before
