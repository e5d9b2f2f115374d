"""Records as JUnit XML, for CI servers."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from silva_bench.records import Record, Verdict
from silva_bench.running.explain import explain, printable, title


def write_junit(path: Path, records: Sequence[Record], stale: Sequence[str] = ()) -> None:
    """One test per record, and a failed one per stale baseline entry: red exactly when the run is."""
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="silva-bench")
    for record in records:
        classname = printable(f"{record.subject}.{record.construction}")
        test = SubElement(suite, "testcase", classname=classname, name=title(record))
        if record.verdict != Verdict.PASS:
            reason = f"known: {record.known}" if record.known else f"{record.verdict}: {record.message}"
            SubElement(test, _tag(record), message=printable(reason)).text = explain(record)
    for entry in stale:
        test = SubElement(suite, "testcase", classname="baseline", name=printable(entry))
        SubElement(test, "failure", message="stale baseline entry: this no longer fails")
    if not any(record.counts or record.blocks for record in records):
        test = SubElement(suite, "testcase", classname="run", name="something passed")
        SubElement(test, "failure", message="nothing passed")
    _number_repeats(suite)
    suite.set("tests", str(len(suite)))
    for count, tag in {"failures": "failure", "errors": "error", "skipped": "skipped"}.items():
        suite.set(count, str(len(suite.findall(f"testcase/{tag}"))))
    indent(root)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _number_repeats(suite: Element) -> None:
    """GitLab shows only the first test of a name, which could hide a failure behind a pass."""
    taken: set[str] = set()
    repeats: Counter[str] = Counter()
    for test in suite:
        name = first = test.attrib["name"]
        while name in taken:
            repeats[first] += 1
            name = f"{first} ({repeats[first] + 1})"
        taken.add(name)
        test.set("name", name)


def _tag(record: Record) -> str:
    if not record.blocks:
        return "skipped"
    return "error" if record.verdict == Verdict.ERROR else "failure"
