from pathlib import Path

import pytest

from silva_bench import InputError
from silva_bench.records import Verdict
from silva_bench.running import read_run
from silva_bench.running.baseline import read_baseline

KNOWN = '[[known]]\nsubject = "toy"\ncheck = "wrong"\nreason = "reported by Zoë"\n'


def test_known_failures_do_not_block_but_new_and_stale_ones_do(run):
    Path("known.toml").write_text(KNOWN, encoding="utf-8")
    assert run("--baseline", "known.toml", "--checks", "wrong", "--out", "run").returncode == 0
    assert [(r.verdict, r.known) for r in read_run("run").records] == [("fail", "reported by Zoë")]
    assert run("--baseline", "known.toml", "--checks", "wrong,wrong-new").returncode == 1
    assert run("--baseline", "known.toml", "--checks", "fine").returncode == 0
    Path("mended").touch()
    stale = run("--baseline", "known.toml", "--checks", "wrong", "--junit", "junit.xml")
    assert stale.returncode == 1
    assert "STALE" in stale.stdout
    assert 'failures="1"' in Path("junit.xml").read_text()


def test_updating_keeps_reasons_and_entries_that_were_not_run(run):
    path = Path("known.toml")
    path.write_text("\n".join(KNOWN.replace("wrong", name) for name in ("wrong", "fine", "other")), "utf-8")
    arguments = ["--baseline", "known.toml", "--checks", "fine,wrong,wrong-new"]
    assert run(*arguments, "--update-baseline").returncode == 0
    entries = {entry["check"]: entry["reason"] for entry in read_baseline(path).entries}
    assert list(entries) == ["wrong", "other", "wrong-new"]
    assert entries["wrong"] == "reported by Zoë"
    assert run(*arguments).returncode == 0


def test_an_entry_excuses_only_its_own_quantity_and_verdict(toy):
    Path("known.toml").write_text(KNOWN + 'quantity = "z"\nverdict = "fail"\n', encoding="utf-8")
    mark, case = read_baseline(Path("known.toml")).mark, toy.case("wrong", seed=5)
    assert not mark(case.record(Verdict.FAIL, quantity="z")).blocks
    assert mark(case.record(Verdict.FAIL, quantity="gradient")).blocks
    assert mark(case.record(Verdict.ERROR, quantity="z")).blocks


def test_a_file_saved_on_windows_reads_like_a_clean_one(tmp_path):
    (tmp_path / "clean").write_text(KNOWN, encoding="utf-8")
    (tmp_path / "windows").write_text(KNOWN, encoding="utf-8-sig", newline="\r\n")
    assert read_baseline(tmp_path / "windows") == read_baseline(tmp_path / "clean")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (KNOWN.replace("reported by Zoë", " ").encode(), "entry 1 has no reason"),
        (KNOWN.replace("check", "chek").encode(), "did you mean 'check'"),
        (KNOWN.replace("[known]", "known").encode(), r"must start with \[\[known\]\]"),
        (KNOWN.replace("known", "knwon").encode(), "did you mean 'known'"),
        (KNOWN.replace('"toy"', "3").encode(), "subject must be a string"),
        (KNOWN.replace('"toy"', "toy").encode(), "not valid TOML.*line 2"),
        (KNOWN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_malformed_baseline_is_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "known.toml").write_bytes(text)
    with pytest.raises(InputError, match=cause):
        read_baseline(tmp_path / "known.toml")
