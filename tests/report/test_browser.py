import csv
import shutil
from collections import Counter

import numpy as np
import pytest

import cbslice_jax as cb
from tests.fixtures.toys import (
    CLASSES,
    CONCEPTS,
    LARGE_RED_BALLS,
    SHINY_BLUE_BOXES,
    audited,
    main_slice,
    toys,
)

pytestmark = pytest.mark.skipif(shutil.which("chromium") is None, reason="needs chromium on PATH")
MARKUP = '"><img src=x.png></script></textarea>'


@pytest.fixture(scope="module")
def report():
    return audited(
        class_names=[f"0{number}.{name.replace(' ', '_')}" for number, name in enumerate(CLASSES)],
        concept_names=[name + MARKUP * (name == "red") for name in CONCEPTS],
        ids=[f"toy {row}{MARKUP}" for row in range(400)],
        images=np.zeros((400, 8, 8), np.uint8),
        name="toys, by the first model",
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
            or request.url.partition("#")[0].endswith(("/report.html", "/before.html"))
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
    for query in ("03.red_ball", "RED BALL", "red_box", "large", "ball red-large", "3 lar"):
        page.fill("#slice-search", query)
        assert shown(page) == [rank]
    for query in ("teddy", "hiny", "300 red"):
        page.fill("#slice-search", query)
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
    page.wait_for_selector("#slice-0 .copy:text-is('Copy rows')")


@pytest.mark.parametrize("link", ['#map a[href="#slice-1"] text', '#classes a[href="#slice-1"]'])
def test_links_open_a_slice_take_the_focus_and_can_be_undone(page, link):
    page.fill("#slice-search", "teddy")
    page.locator(link).first.click()
    assert 1 in shown(page, ".slice[open]:visible")
    assert page.evaluate("document.activeElement.parentElement.id") == "slice-1"
    page.go_back()
    assert page.url.endswith("report.html")
    page.wait_for_selector(f"{link.removesuffix(' text')}:focus")
    assert page.evaluate(
        "(box => box.top < innerHeight && box.bottom > 0)(document.activeElement.getBoundingClientRect())"
    )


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
    assert page.evaluate("getComputedStyle(document.querySelector('#classes td')).overflowWrap") != "anywhere"


def test_the_page_names_its_model_its_terms_and_each_classs_mistakes(page):
    header = page.inner_text("header")
    assert all(
        words in header for words in ("toys, by the first model", "A slice is", "encoder reads concepts")
    )
    assert page.locator("#classes .mistaken").all_inner_texts() == [
        "01.blue_ball\xa0(30)",
        "02.red_box\xa0(20)",
    ]


def test_the_concept_that_the_cause_blames_is_the_one_in_the_table(page, report):
    culprit = report.to_dict()["slices"][0]["culprits"][0]["concept"]
    rows = [row.locator("td").all_inner_texts() for row in page.locator("#slice-0 .keywords tbody tr").all()]
    assert [row[0] for row in rows if row[1] == "to blame"] == [culprit]
    assert all(row[2].endswith("in 100%") for row in rows)


@pytest.fixture(scope="module")
def comparison():
    """Shiny blue boxes are mended, shiny blue balls break, and so do three other rows."""
    data = toys()
    logits, is_ball = data["concept_logits"], data["labels"] == 1
    logits[SHINY_BLUE_BOXES, 2:4] *= -1
    logits[is_ball & (data["concepts"][:, 5] == 1), 2:4] *= -1
    logits[np.flatnonzero((data["labels"] == 3) & (data["concepts"][:, 4] == 0))[:3], 2:4] *= -1
    ids = [f"={row}{MARKUP}" for row in range(400)]
    after = audited(concept_logits=logits, predictions=None, ids=ids, name="second")
    return cb.compare(audited(ids=ids, name="first"), after)


@pytest.fixture
def compared(page, comparison, tmp_path):
    comparison.save(tmp_path / "diff")
    page.goto((tmp_path / "diff" / "report.html").as_uri())
    return page


def test_a_comparison_opens_with_an_answer_and_shows_states_apart_from_evidence(compared):
    assert compared.inner_text("#answer").startswith(
        "No: it is no better overall, and one group now always fails"
    )
    assert compared.inner_text(".names") == "Before: first. After: second."
    states = [compared.locator(f"#{part} .tag").all_inner_texts() for part in ("new", "failing", "fixed")]
    assert states == [["Always fails"], ["Still fails"], ["Fixed"]]
    assert compared.locator("#fixed .rates b").all_inner_texts() == ["100% fail (30)", "0% fail (0)"]


def test_every_broken_row_is_accounted_for_and_can_be_taken_away(compared, comparison, tmp_path):
    found = comparison.to_dict()
    assert "3 broken" in compared.inner_text("#other-rows")
    assert (
        sum(int(each) for each in compared.locator("#classes td:last-child").all_inner_texts())
        == found["broken"]
    )
    compared.click("#other-rows summary")
    assert compared.locator("#other-rows tbody tr:visible").count() == 3
    with compared.expect_download() as download:
        compared.click("#other-rows .download")
    rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
    assert [(row["label"], row["before"], row["after"]) for row in rows] == [
        ("red ball", "red ball", "red box")
    ] * 3
    changes = list(csv.DictReader((tmp_path / "diff" / "changes.csv").read_text().splitlines()))
    assert Counter(row["slice"] for row in changes) == {"0": 30, "new": found["broken"] - 3, "-1": 3}
    assert all(row["id"].startswith("'=") for row in changes + rows)


def test_a_compared_slice_leads_to_the_same_slice_of_its_audit(compared):
    title = compared.inner_text("#failing h3").partition(": ")[2]
    compared.click("#failing h3 a")
    compared.wait_for_selector(".slice:target[open]")
    assert compared.inner_text(".slice:target summary b") == title


def test_a_comparison_fits_a_phone(compared):
    compared.set_viewport_size({"width": 360, "height": 700})
    assert compared.evaluate("document.documentElement.scrollWidth") == 360
