import csv
import shutil

import numpy as np
import pytest

from tests.fixtures.toys import CLASSES, CONCEPTS, LARGE_RED_BALLS, audited, main_slice

pytestmark = pytest.mark.skipif(shutil.which("chromium") is None, reason="needs chromium on PATH")
MARKUP = '"><img src=x.png></script></textarea>'


@pytest.fixture(scope="module")
def report():
    return audited(
        class_names=[f"0{number}.{name.replace(' ', '_')}" for number, name in enumerate(CLASSES)],
        concept_names=[name + MARKUP * (name == "red") for name in CONCEPTS],
        ids=[f"toy {row}{MARKUP}" for row in range(400)],
        images=np.zeros((400, 8, 8), np.uint8),
    )


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser, report, tmp_path):
    """The report, in a page that must make no request and no complaint."""
    report.save(tmp_path / "out")
    page, complaints = browser.new_page(viewport={"width": 1280, "height": 800}), []
    page.on(
        "request",
        lambda request: (
            request.url.startswith(("data:", "blob:"))
            or "report.html" in request.url
            or complaints.append(request.url)
        ),
    )
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.goto((tmp_path / "out" / "report.html").as_uri())
    yield page
    page.close()
    assert complaints == []


def shown(page, selector=".slice:visible"):
    return [int(each.get_attribute("id").removeprefix("slice-")) for each in page.locator(selector).all()]


def test_search_covers_classes_and_concepts(page, report):
    rank = main_slice(report, LARGE_RED_BALLS)["rank"]
    for query in ("03.red_ball", "RED BALL", "red_box", "large"):
        page.fill("#slice-search", query)
        assert shown(page) == [rank]
    page.fill("#slice-search", "teddy")
    assert page.inner_text("#slice-status").startswith("0 of 2 slices")
    page.fill("#class-search", "blue ball")
    assert "01.blue_ball: no errors" in page.inner_text("#class-status")
    page.fill("#class-search", "blue box")
    assert page.locator("#classes tbody tr:visible").count() == 1


def test_filters_sorting_and_folding(page, report):
    slices = report.to_dict()["slices"]
    page.select_option("#cause", "concepts")
    assert shown(page) == [found["rank"] for found in slices if found["cause"] == "concepts"]
    page.select_option("#cause", "")
    page.select_option("#order", "size")
    assert [slices[rank]["size"] for rank in shown(page)] == [30, 20]
    page.click("#expand")
    assert len(shown(page, ".slice[open]")) == 2
    page.click("#expand")
    assert shown(page, ".slice[open]") == []


def test_a_slices_rows_can_be_taken_away(page, report):
    with page.expect_download() as download:
        page.click("#slice-0 .download")
    rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
    assert sorted(int(row["row"]) for row in rows) == np.flatnonzero(report.assignment == 0).tolist()
    assert all(row["id"] == f"toy {row['row']}{MARKUP}" for row in rows)
    page.click("#slice-0 .copy")
    assert page.inner_text("#slice-0 .copy") == "Copied"


@pytest.mark.parametrize("link", ['#map a[href="#slice-1"] text', '#classes a[href="#slice-1"]'])
def test_links_open_a_slice_take_the_focus_and_can_be_undone(page, link):
    page.fill("#slice-search", "teddy")
    page.locator(link).first.click()
    assert 1 in shown(page, ".slice[open]:visible")
    assert page.evaluate("document.activeElement.parentElement.id") == "slice-1"
    page.go_back()
    assert page.url.endswith("report.html")


def test_an_address_opens_its_slice(page):
    address = page.url
    page.goto("about:blank")
    page.goto(address + "#slice-1")
    page.wait_for_selector("#slice-1[open]")


def test_the_controls_tell_the_truth_after_back(page):
    page.select_option("#cause", "head")
    page.goto("about:blank")
    page.go_back()
    page.wait_for_timeout(200)
    assert len(shown(page)) == {"head": 1, "": 2}[page.input_value("#cause")]


def test_the_map_names_its_slices(page, report):
    titles = page.locator("#map a title").all_text_contents()
    assert all(
        found["rule"] in title for found, title in zip(report.to_dict()["slices"], titles, strict=True)
    )


def test_three_failures_fit_on_a_laptops_first_screen(page):
    first, second = (each.bounding_box() for each in page.locator(".failures li").all())
    assert second["y"] + 2 * max(first["height"], second["height"]) <= 800


def test_a_phone_keeps_images_and_headers(page):
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator(".figure img").first.is_visible()
    assert page.locator("#classes th").first.is_visible()


def test_print_shows_folded_slices_and_the_filter(page):
    page.check("#confirmed-only")
    page.emulate_media(media="print")
    assert page.evaluate("document.querySelector('#slice-1 .body').checkVisibility()")
    assert "confirmed only" in page.locator("#slice-status:visible").inner_text()
    assert page.evaluate("getComputedStyle(document.querySelector('figure')).breakInside") == "avoid"
