"""Users' names and messages stay text in every format."""

import csv
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

NAME = "=<script>x</script>|$a$_[b](c)"
MESSAGE = "@sum(1)\n```\n# <img src=x> | &amp; **b**\x1b\ud800"


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture
def reports(store, report, timing):
    """The same run twice: with hostile text and with plain words."""

    def make(name, message):
        records = [timing(name, 0.1, width, problem=name, mode="_" + name) for width in (8, 64)]
        records.append(timing(name, 0.1, verdict="fail", message=message, rerun=message, observed=message))
        return report(store(records, command=message, versions={name: name}))

    return make(NAME, MESSAGE), make("plain", "words")


def test_text_adds_no_element_to_the_page(reports):
    hostile, plain = (Parsed((out / "index.html").read_text()) for out in reports)
    assert hostile.tags == plain.tags
    assert NAME in hostile.texts


def test_text_adds_no_element_to_the_markdown(reports):
    render = MarkdownIt("commonmark").enable("table").render
    hostile, plain = (Parsed(render((out / "report.md").read_text())) for out in reports)
    assert hostile.tags == plain.tags
    assert NAME in hostile.texts


def test_text_stays_text_in_figures_and_csv(reports):
    out, _ = reports
    figures = [ElementTree.parse(path).getroot() for path in out.glob("figures/*.svg")]
    assert figures and all(NAME in "".join(figure.itertext()) for figure in figures)
    assert not any(element.tag.endswith("script") for figure in figures for element in figure.iter())
    with (out / "results.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["subject"] for row in rows} == {f"'{NAME}"}
    assert rows[2]["message"].startswith("'@sum(1)\n")
