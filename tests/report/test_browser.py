"""The pages in headless Chromium. Each test fails on a console message or a request for anything else."""

import os
import shutil

import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright
from report import studies

from ruvcheck.app.batches.job import NO_ENDPOINT
from ruvcheck.app.comparison.judging import compare
from ruvcheck.report.documents import index
from ruvcheck.report.documents.page import page as as_page
from ruvcheck.report.figures.styles import ORANGE

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture
def visit(browser, tmp_path):
    trouble, pages = [], []

    def visit(write, drawn=True, **options):
        write(path := tmp_path / "page.html")
        pages.append(page := browser.new_page(**options))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
        page.goto(path.as_uri())
        if drawn:
            page.wait_for_selector("body[data-drawn]", timeout=120_000)
            assert page.locator(".drawing svg").count() == page.locator("figure").count() > 0
        return page

    yield visit
    for page in pages:
        page.close()
    assert not trouble


def test_the_figures_draw_and_the_controls_work(visit, replayed):
    page, endpoint = visit(replayed.save), replayed.endpoint()
    assert page.locator("figure[data-name]").count() == len(replayed.figures)

    page.get_by_role("radio", name="a random subject").check()
    expect(page.locator("figure[data-name=strata]")).to_be_hidden()
    expect(page.locator("figure[data-name=strata_by_subject] svg")).to_be_visible()
    table = page.locator(".tabled:visible", has_text="Residuals by stratum")
    expect(table).to_contain_text(f"{endpoint.strata[0].subject.ratio.estimate:.2f}")

    points = page.locator(".picker .mark-symbol.role-mark").last.locator("path")
    for subject in ("1", "100"):
        page.locator(".picker select").select_option(subject)
        expect(points).to_have_count(len(endpoint.observations.filter(subject=subject)))

    who = max((s.influential_observation for s in endpoint.strata), key=lambda who: who.row)
    ring = page.locator("figure[data-name=residuals] .role-mark path[fill=transparent]").last
    ring.hover()
    expect(page.locator("#tip")).to_contain_text(f"Subject: {who.subject}\nTime: {who.time:g}")
    ring.click()
    expect(page.locator(".picker select")).to_have_value(who.subject)

    page.emulate_media(media="print")
    expect(page.locator("aside")).to_be_hidden()
    expect(page.locator("figure[data-name=profiles] svg")).to_be_visible()


def test_markup_stays_text_and_a_phone_needs_no_sideways_scroll(visit, marked_up):
    page = visit(marked_up.save, viewport={"width": 375, "height": 700})
    assert page.locator("#bold").count() == 0
    assert page.locator(".picker option").all_text_contents() == studies.IDS
    labels = page.locator("figure[data-name=groups] text").all_text_contents()
    assert {studies.COLUMN, *studies.LEVELS} <= set(labels)
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_without_scripts_the_text_the_tables_and_the_switch_remain(visit, misfit):
    page = visit(misfit.save, drawn=False, java_script_enabled=False)
    expect(page.locator(".statement")).to_have_text(misfit.endpoint().verdict)
    expect(page.locator(".notice")).to_be_visible()
    page.get_by_role("radio", name="a random subject").check()
    expect(page.locator(".tabled[data-weighting=subject]")).to_be_visible()


def test_a_subject_without_censored_rows_is_drawn_among_those_with_some(visit):
    result = studies.judged(studies.fit(12), lloq=0.25)
    cut = result.endpoint().observations.group_by("subject").agg(pl.col("censored").any())
    page = visit(result.save)
    for censored in (True, False):
        subject = cut.filter(censored=censored)["subject"].min()
        page.locator(".picker select").select_option(subject)
        expect(page.locator(f".picker .role-mark path[stroke='{ORANGE}']")).to_have_count(int(censored))


def test_a_comparison_has_its_page(visit):
    runs = compare(studies.fit(extra_sd=0.08), studies.fit(), sd="W", names=studies.LEVELS[:2])
    page = visit(lambda path: runs.write(html=path))
    expect(page.locator(".statement")).to_have_text(runs.changes[0].message)
    assert page.get_by_role("cell", name="Cured").count() == len(runs.changes[0].cured) > 0
    assert f"2: {studies.LEVELS[1]}" in page.locator("figure:visible text").all_text_contents()


def test_the_index_links_each_report_and_shows_each_error(visit, tmp_path):
    good = NO_ENDPOINT | {
        "path": "<b>run",
        "error": None,
        "endpoint": "DV",
        "status": "findings",
        "reference": "table",
    }
    good |= {"n_observations": 1200, "n_subjects": 40, "findings": ["heavy_tails"], "cautions": []}
    good |= {"verdict": "The tails are heavy.", "report": "run #1 50%.html"}
    folder = str(tmp_path / ("long" * 20)) + os.sep
    good["path"] = folder + good["path"]
    bad = NO_ENDPOINT | {"path": f"{folder}bad", "error": f"{folder}bad: has no <ID> column", "report": None}
    (tmp_path / good["report"]).touch()
    text = as_page(index.describe([good, bad]))
    page = visit(lambda path: path.write_text(text, "utf-8"), False, viewport={"width": 800, "height": 600})
    assert text.count("long" * 20) == 1
    assert page.locator(".scrolls").last.evaluate("box => box.scrollWidth <= box.clientWidth")
    assert (
        page.get_by_role("link", name="<b>run").evaluate("link => link.href")
        == (tmp_path / good["report"]).as_uri()
    )
    expect(page.locator("tr", has_text="bad")).to_contain_text("has no <ID> column")
