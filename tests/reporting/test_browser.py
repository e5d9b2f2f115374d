"""The page on made-up records: awkward names, and far more of them than a real run has."""

import re

from playwright.sync_api import expect

NAME = "<script>document.title='x'</script>|mine"


def test_filtering_and_opening_a_failure(page, store, report, record, timing):
    facts = {
        "expected": "1, 2",
        "observed": "2, 4",
        "message": "<b>scaled</b> by 2",
        "rerun": "silva-bench verify",
    }
    failure = record(NAME, "fail", construction="dae", problem="circle", error=1.0, bound=1e-8, **facts)
    page.goto((report(store([record(), record(NAME), failure, timing("jax", 0.1)])) / "index.html").as_uri())
    cells, listed = page.locator("#matrix button"), page.locator("#list details")
    expect(cells).to_have_text(["1 fail", "1 pass", "1 pass", "1 pass"])
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    page.select_option("[name=subject]", NAME)
    expect(cells).to_have_text(["1 fail", "1 pass"])
    page.fill("[name=text]", "SCALED")
    expect(cells).to_have_text(["1 fail"])
    page.get_by_role("button", name="Clear").click()
    expect(listed).to_have_count(4)

    cells.first.click()
    expect(listed).to_have_count(1)
    expect(listed.locator("dl")).to_be_hidden()
    listed.locator("summary").click()
    expect(listed.locator("dl")).to_be_visible()
    expect(listed.locator("dd")).to_have_text(
        ["case2", "1, 2", "2, 4", "1", "1e-08", facts["message"], facts["rerun"] + "Copy"]
    )

    page.get_by_role("button", name="Clear").click()
    page.locator("#problems a").click()
    expect(page.locator("#list h4")).to_have_text([f"fail {NAME} dae/gradient 1 record"])
    assert page.title() == "silva-bench report: fails"


def test_a_large_run_gives_a_small_page_that_still_finds_one_record(page, store, report, record, timing):
    """Its size is bounded by what is shown, not by how many subjects, problems or failures there are."""
    checks = [
        record(
            f"s{n % 97}",
            "fail" if n % 3 else "pass",
            problem=f"p{n % 401}",
            check=f"c{n % 89}",
            message="é" * 500,
        )
        for n in range(9000)
    ]
    times = [timing(f"s{n % 97}", 1 + n % 7, 2 ** (n % 11)) for n in range(1000)]
    out = report(store([*checks, *times, record("s5", quantity="needle")]))
    assert (out / "report.md").stat().st_size < 2**20
    assert (out / "index.html").stat().st_size < 2**20
    page.goto((out / "index.html").as_uri())
    expect(page.locator("#count")).to_have_text("10,001 records")
    expect(page.locator("#matrix-note")).to_contain_text("30 of 97 subjects and 300 of 402 problems")
    assert page.evaluate("document.querySelectorAll('*').length") < 20_000
    page.click("#more")
    expect(page.locator("#list details")).to_have_count(200)
    page.locator("#list summary").nth(150).click()
    expect(page).to_have_url(re.compile("record="))
    page.reload()
    expect(page.locator("#list details").nth(150).locator("dl")).to_be_in_viewport()
    page.fill("[name=text]", "needle")
    expect(page.locator("#matrix button")).to_have_text(["1 pass"])
