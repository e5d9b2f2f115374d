import runpy
from pathlib import Path


def test_the_reference_page_is_current():
    script = runpy.run_path(Path(__file__).parents[1] / "docs" / "make_reference.py")
    written = script["PAGE"].read_text(encoding="utf-8")
    assert written == script["reference"](), "run: python docs/make_reference.py"
