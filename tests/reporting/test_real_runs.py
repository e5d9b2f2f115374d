"""One report of small real runs, read in a browser: a change to any producer's records shows here."""

import io
import re
import shlex
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

import pytest
from matplotlib.image import imread
from playwright.sync_api import expect

from silva_bench import load_results
from silva_bench.cli import main

WRONG = shlex.quote(f"{Path(__file__).parents[1] / 'running' / 'detached_layer.py'}:SUBJECT")
MODEL = shlex.quote(f"{Path(__file__).with_name('small_model.py')}:MODEL")
BROKEN_CHECKS = (
    "value",
    "gradient",
    "cotangent-scale",
    "second-derivative",
    "wide",
    "no-root",
    "small-budget",
)
TORCH = "--subject torch --dtype float64"
RING = "--problem ring-0.5 --study width"
COMMANDS = {
    "policies": f"verify {TORCH} --construction equilibrium --check jfb --check shine-refinement",
    "orders": f"verify {TORCH} --check order --mode gauss-2 --mode gauss-3",
    "wrong": f"verify --subject {WRONG} --dtype float64 --check " + " --check ".join(BROKEN_CHECKS),
    "crashed": f"verify --subject {WRONG} --dtype float32 --check value --problem manufactured-tanh",
    "library": "verify --subject silva-networks --dtype float64 --check value --problem manufactured-tanh",
    "model": f"bench --workload {MODEL}",
    "widths": f"bench {TORCH} {RING} --mode auto --mode jfb --width 8 --width 16",
    "sizes": f"bench {TORCH} --study tolerance --study iterations --mode picard --width 8",
    "capped": f"bench {TORCH} --problem ring --study width --mode dense --width 8 --width 20000",
    "peers": "bench --peers --subject torch --problem equilibrium-tanh-0.3-32x1",
    "faults": f"selftest {TORCH} --construction graph",
    "training": f"train reaction-diffusion --problem linear-ivp {TORCH} --steps 2 --max-iae 100",
    "interrupted": f"bench --subject jax {RING} --mode jfb --width 8 --width 16",
    "elsewhere": f"bench --subject torchdeq {RING} --mode picard --width 8",
}
SECTIONS = {
    "your-workloads": ([], ["small", "Memory (MB)"]),
    "scoreboard": ([], ["silva-networks", "detached"]),
    "ranking": ([], ["Peak memory (MB)", "machine 1", "machine 2"]),
    "torch-against-jax": (["Steady time", "Peak memory"], ["torch memory (MB)"]),
    "against-other-libraries": (["Speed-up"], ["equilibrium-tanh-0.3-32x1", "Peer's memory (MB)"]),
    "time-and-memory-against-width": (["Time against", "Memory against"], ["over the cap", "torchdeq"]),
    "against-iterations-and-batch-size": (["Memory against iteration budget"], ["torch picard"]),
    "work-against-precision": (["Solvers", "Tableaux", "Libraries"], []),
    "orders-of-convergence": (["Order on even steps"], ["gauss-3"]),
    "approximate-gradients": (["against contraction", "against refinement", "against time"], ["at 0.99"]),
    "training": (["True error", "Loss", "Solution beside", "Error over space and time"], ["linear-ivp"]),
    "planted-faults": ([], ["Caught by", "graph"]),
    "how-this-was-measured": ([], ["silva-bench bench --peers", "MKL_NUM_THREADS=3"]),
}
"""Words in the figures' descriptions, and in the tables."""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for name, command in COMMANDS.items():
        with pytest.MonkeyPatch.context() as patch:
            if name == "elsewhere":  # other thread settings make another machine
                patch.setenv("MKL_NUM_THREADS", "3")
            status = main([*shlex.split(command), "--jobs", "1", "--out", str(folder / name)])
        assert status == (name in ("wrong", "crashed")), name
    results = folder / "interrupted" / "results.jsonl"
    results.write_bytes(results.read_bytes()[:-20])
    return [folder / name for name in COMMANDS]


@pytest.fixture(scope="module")
def out(runs):
    folder = runs[0].parent / "report"
    assert main(["report", *map(str, runs), "--out", str(folder)]) == 0
    return folder


@pytest.fixture(scope="module")
def frame(runs):
    with pytest.warns(UserWarning, match="cut off|incomplete"):
        return load_results(runs)


@pytest.fixture
def page(page, out):
    page.goto((out / "index.html").as_uri())
    expect(page.locator("#matrix button").first).to_be_attached()
    return page


def facts(page, text):
    """Of the first record that the text filter finds."""
    page.fill("[name=text]", text)
    page.locator("#list summary").first.click()
    names, values = (page.locator(f"#list [open] {tag}").all_text_contents() for tag in ("dt", "dd"))
    return dict(zip(names, values, strict=True))


@pytest.mark.parametrize("name", SECTIONS)
def test_each_section_shows_its_runs(page, name):
    figures, words = SECTIONS[name]
    page.click(f"nav a[href='#{name}']")
    section = page.locator(f"#{name}")
    expect(section.locator("h2")).to_be_in_viewport()
    drawn = section.locator("img").evaluate_all("all => all.filter(i => i.naturalWidth).map(i => i.alt)")
    assert [each for each in figures if each not in "\n".join(drawn)] == []
    assert [each for each in words if each not in section.text_content()] == []


def test_the_first_screen_claims_only_what_was_earned(page):
    headline = page.locator(".headline").inner_text()
    assert headline.startswith("Fails: detached, ")
    assert headline.endswith(
        "Incomplete: jax. Passes: torch, selftest, silva-networks. Only timed: small, torchdeq."
    )
    for subject, result in {"jax": "incomplete", "torchdeq": "only timed", "torch": "passes"}.items():
        expect(page.locator(f"#overview tr:has(th:text-is('{subject}')) td").first).to_have_text(result)
    expect(page.locator(".warning", has_text="different hardware")).to_be_visible()


def test_failing_checks_are_listed_and_grouped_one_by_one(page, frame):
    failures = frame[frame.failed & (frame.subject == "detached")].groupby("check").size()
    page.get_by_text(f"All {len(failures)} failing checks").click()
    expect(page.locator("#problems li:visible")).to_have_count(len(failures))
    page.get_by_text("The records of every failing check").click()
    expect(page.locator("#list h4")).to_have_count(len(failures))
    expect(page.locator("#list h4", has_text="/gradient ")).to_contain_text(f"{failures['gradient']} records")


def test_a_jfb_record_says_how_far_it_is_from_the_exact_gradient(page, frame):
    (row,) = frame[(frame.check == "jfb") & (frame.quantity == "gradient at contraction 0.9")].itertuples()
    shown = facts(page, f"{row.case}: {row.quantity}")
    assert "against the jfb formula" in shown["error"]
    assert shown["bias"] == f"{row.details['bias']:.0%} off the exact gradient"
    expect(page.locator("#approximate-gradients tr", has_text="jfb").first).to_contain_text(
        f"{row.details['bias']:.2f}"
    )


def test_peak_memory_is_in_the_record_and_in_a_table(page, frame):
    (row,) = frame[(frame.subject == "torchdeq") & (frame.check == "width")].itertuples()
    megabytes = f"{row.peak_bytes / 1e6:.3g}"
    assert facts(page, row.case)["peak memory"] == f"{megabytes} MB"
    expect(page.locator("#time-and-memory-against-width tr", has_text="torchdeq")).to_contain_text(megabytes)


def test_crashed_and_capped_cases_say_why(page):
    assert "the worker died" in facts(page, "error detached float32")["diagnosis"]
    assert "over the cap" in facts(page, "capped")["diagnosis"]


def test_the_text_filter_finds_what_the_page_shows(page):
    page.locator("#problems a").first.click()
    page.locator("#list summary").first.click()
    places = "#problems a", "#list summary .muted", "#list dd", "#count + div summary"
    for text in [page.locator(place).first.inner_text() for place in places]:
        page.get_by_role("button", name="Clear").click()
        page.fill("[name=text]", text)
        expect(page.locator("#list h4").first).to_contain_text("fail detached equilibrium/gradient")


def test_a_link_a_reload_and_back_keep_the_view(page, browser):
    everything, listed = page.locator("#count").inner_text(), page.locator("#count")
    page.select_option("[name=subject]", "detached")
    page.locator("[name=text]").press_sequentially("gradient")
    filtered = listed.inner_text()
    page.locator("#matrix button").nth(1).click()
    cell = listed.inner_text()
    page.locator("#list summary").nth(2).click()
    expect(page).to_have_url(re.compile("record="))
    record = page.locator("#list [open]").inner_text()

    page.reload()
    with browser.new_context() as context:
        elsewhere = context.new_page()
        elsewhere.goto(page.url)
        for each in (page, elsewhere):
            expect(each.locator("#list [open]")).to_be_in_viewport()
            assert each.locator("#list [open]").inner_text() == record
            expect(each.locator("[name=text]")).to_have_value("gradient")
            expect(each.locator("#count")).to_have_text(cell)

    page.click("nav a:text-is('Ranking')")
    expect(page.locator("#ranking h2")).to_be_in_viewport()
    expect(listed).to_have_text(cell)
    page.go_back()
    expect(page.locator("#list [open]")).to_be_in_viewport()
    page.go_back()
    expect(page.locator("#list [open]")).to_have_count(0)
    page.go_back()
    expect(listed).to_have_text(filtered)
    page.go_back()
    expect(page.locator("[name=text]")).to_have_value("")
    expect(page.locator("[name=subject]")).to_have_value("detached")
    page.go_back()
    expect(listed).to_have_text(everything)
    page.go_forward()
    expect(page.locator("[name=subject]")).to_have_value("detached")


def test_the_rerun_command_is_copied(page, frame):
    (row,) = frame[frame.verdict == "error"].itertuples()
    facts(page, row.case)
    page.get_by_role("button", name="Copy").click()
    page.fill("[name=text]", "")
    page.keyboard.press("Control+v")
    expect(page.locator("[name=text]")).to_have_value(row.rerun)


def test_the_keyboard_reaches_any_cells_records_and_comes_back(page):
    cells, press = page.locator("#matrix button"), page.keyboard.press
    page.get_by_role("button", name="Clear").focus()
    press("Tab")
    expect(cells.first).to_be_focused()
    press("Tab")
    expect(page.locator("#list summary").first).to_be_focused()
    for key in ("Escape", "End", "ArrowLeft"):
        press(key)
    expect(cells.nth(-2)).to_be_focused()
    for key in ("Enter", "Tab", "Enter"):
        press(key)
    expect(page.locator("#count")).to_contain_text(" of ")
    expect(page.locator("#list [open] dl")).to_be_in_viewport()
    press("Escape")
    expect(cells.nth(-2)).to_be_focused()


def test_row_names_stay_in_view_on_a_phone(page):
    page.evaluate("document.querySelectorAll('details.table').forEach(table => table.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
    scrolled = page.locator(".scroll").evaluate_all(
        """boxes => boxes.filter(box => (box.scrollLeft = 10000) && box.scrollLeft).map(box => {
            const name = box.querySelector("tbody th[scope=row]").getBoundingClientRect();
            return [name.left, name.right];
        })"""
    )
    assert len(scrolled) > 5
    assert all(left >= 0 and right < 0.55 * page.viewport_size["width"] for left, right in scrolled)
    assert page.locator("#ranking tbody th").first.get_attribute("data-also") == "width 8"


@pytest.mark.parametrize(("scheme", "lightness"), [("light", 1.0), ("dark", 0.07)])
def test_page_and_figures_follow_the_theme(page, scheme, lightness):
    page.emulate_media(color_scheme=scheme)
    for part in ("#ranking", "#training img"):
        pixels = imread(io.BytesIO(page.locator(part).first.screenshot()))[..., :3].mean(axis=-1)
        assert pixels.mean() == pytest.approx(lightness, abs=0.12)
        assert pixels.max() - pixels.min() > 0.7


def legend(path):
    """Each series' name, and the colour and shape of its marker."""
    root = ElementTree.parse(path).getroot()
    shapes = {each.get("id"): each.get("d") for each in root.iterfind(".//{*}defs/{*}path")}
    entries = list(root.iterfind(".//{*}g[@id='legend_1']/{*}g"))
    for line, label in zip(entries[::2], entries[1::2], strict=True):
        if (marker := line.find(".//{*}use")) is not None:
            (link,) = (value for name, value in marker.items() if name.endswith("href"))
            colour = re.search(r"stroke: (#\w+)", marker.get("style"))[1]
            yield "".join(label.itertext()).partition(",")[0].strip(), (colour, shapes[link[1:]])


def test_a_series_looks_the_same_everywhere_and_unlike_its_neighbours(out):
    looks, charts = defaultdict(set), defaultdict(int)
    for path in out.glob("figures/*.svg"):
        entries = dict(legend(path))
        assert len(set(entries.values())) == len(entries), path.name
        for name, look in entries.items():
            looks[name].add(look)
            charts[name] += 1
    assert charts["torch auto"] > 3 and charts["torch jfb"] > 1 and charts["gauss-2"] > 1
    assert [name for name, found in looks.items() if len(found) > 1] == []
