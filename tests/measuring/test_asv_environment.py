import json
import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_asv_lists_every_dependency_because_it_installs_commits_without_them():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    installed = json.loads((ROOT / "asv.conf.json").read_text())["matrix"]["req"]
    assert {re.match(r"[\w-]+", requirement)[0] for requirement in declared} <= set(installed)
