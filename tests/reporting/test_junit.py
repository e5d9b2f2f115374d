"""Every JUnit test has a name of its own, since a CI server may show only the first of a name."""

from xml.etree import ElementTree

from silva_bench.measuring.scaling import scaling_laws
from silva_bench.running.junit import write_junit


def names(tmp_path, records, stale=()):
    write_junit(tmp_path / "junit.xml", records, stale)
    return [test.get("name") for test in ElementTree.parse(tmp_path / "junit.xml").iter("testcase")]


def test_scaling_laws_are_named_by_what_sets_them_apart(tmp_path, timing):
    variants = [{"mode": "auto"}, {"mode": "picard"}, {"dtype": "float32"}, {"seed": 1}]
    linear = {"problem": "ring", "details": {"workload": {"linear_cost": True}}}
    sweep = [timing("torch", 1.0, width, **linear, **v) for v in variants for width in (256, 1024)]
    assert names(tmp_path, list(scaling_laws(sweep))) == [
        f"torch/equilibrium/ring/scaling/{variant}: memory exponent in width"
        for variant in ("auto/batch=8", "picard/batch=8", "auto/float32/batch=8", "auto/batch=8/seed=1")
    ]


def test_names_that_are_still_equal_are_numbered(tmp_path, record):
    records = [record(case="a", quantity=quantity) for quantity in ("z", "z (2)", "z", "z")]
    assert names(tmp_path, records, ["old", "old"]) == [
        "a: z",
        "a: z (2)",
        "a: z (3)",
        "a: z (4)",
        "old",
        "old (2)",
    ]
