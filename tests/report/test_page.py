import base64
import csv
import html
import io
import re

import numpy as np
import pytest
from PIL import Image

from cbslice_jax._inputs.sources import read_image
from cbslice_jax._report.page import render_page
from cbslice_jax._report.text import percent
from tests.fixtures.toys import CLASSES, CONCEPTS, audited

MARKUP = '"><img src=x.png></script>\x1b[2J\u202e'


def embedded_images(page):
    uris = re.findall(r'<img src="data:image/\w+;base64,([^"]*)"', page)
    return [Image.open(io.BytesIO(base64.b64decode(uri))) for uri in uris]


@pytest.fixture(scope="module")
def marked_up():
    return audited(
        concept_names=[f"={name}{MARKUP}" for name in CONCEPTS],
        class_names=[f"@{name}{MARKUP}" for name in CLASSES],
        ids=[f"=A{row}+1{MARKUP}" for row in range(400)],
        texts=[MARKUP] * 400,
        images=np.zeros((400, 3, 8, 8), np.uint8),
    )


def test_names_stay_text_everywhere(marked_up, tmp_path):
    page = marked_up.to_html()
    assert "&lt;img src=x.png&gt;" in page
    assert "<img src=x.png" not in page
    marked_up.save(tmp_path / "out")
    table = (tmp_path / "out" / "assignments.csv").read_text(encoding="utf-8")
    assert not re.search("[\x1b\u202e]", page + str(marked_up) + table)
    assert all(row["id"].startswith("'=A") for row in csv.DictReader(io.StringIO(table)))
    assert marked_up.to_frame()["label"].str.startswith("'@").all()
    assert marked_up.to_dict()["concept_names"][0] == f"=red{MARKUP}"


def test_a_notebook_shows_the_page_in_a_frame(marked_up):
    source = re.fullmatch(r'<iframe [^<>]* srcdoc="([^"<>]*)"></iframe>', marked_up._repr_html_())[1]
    assert html.unescape(source) == marked_up.to_html()


def test_only_the_pixels_of_real_images_are_embedded(tmp_path):
    Image.new("RGB", (800, 400), "red").save(tmp_path / "toy.jpg", comment=b"private remark")
    (tmp_path / "notes.png").write_text("private remark")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "toy.jpg").read_bytes()[:900])
    others = ["notes.png", "cut.jpg", "missing.png", ".", ""]
    page = audited(images=["toy.jpg"] * 20 + others * 76, image_folder=tmp_path).to_html()
    images = embedded_images(page)
    assert {(image.size, "comment" in image.info) for image in images} == {((160, 80), False)}
    assert images[0].getpixel((5, 5)) == pytest.approx((255, 0, 0), abs=5)
    assert "could not be shown" in page
    assert str(tmp_path) not in page


@pytest.mark.parametrize(
    ("dtype", "top"), [(np.uint16, 4095), (np.int32, 10**6), (np.float32, 1), (np.float32, 900)]
)
def test_deep_images_keep_their_contrast(tmp_path, dtype, top):
    pixels = np.linspace(0, top, 16).reshape(4, 4).astype(dtype)
    Image.fromarray(pixels).save(tmp_path / "deep.tiff")
    for source in (pixels, "deep.tiff", (tmp_path / "deep.tiff").read_bytes()):
        shown = np.asarray(read_image(source, tmp_path))[..., 0]
        np.testing.assert_allclose(shown.ravel(), np.linspace(0, 255, 16), atol=1)


def test_examples_are_the_surest_members():
    report = audited(texts=[f"text of {row}." for row in range(400)])
    members = np.flatnonzero(report.assignment == 0)
    first = int(re.search(r"text of (\d+)\.", report.to_html())[1])
    assert first == members[report.confidence[members].argmax()]


@pytest.mark.parametrize("images", [np.zeros((399, 4, 4), np.uint8), np.zeros((400, 4), np.uint8)])
def test_unusable_images_are_refused(images):
    with pytest.raises(ValueError, match="images"):
        audited(images=images)


def test_the_page_stays_small_with_many_slices_and_classes():
    noise = np.random.default_rng(0).integers(256, size=(400, 200, 200, 3), dtype=np.uint8)
    contents = audited(
        images=noise, texts=["é" * 10_000] * 400, ids=["é" * 900 + str(n) for n in range(400)]
    )._contents
    findings, exhibits = contents[:2]
    findings["slices"], findings["classes"] = findings["slices"][:1] * 40, findings["classes"][:1] * 2000
    exhibits["examples"] = exhibits["examples"][:1] * 40
    assert len(render_page(contents).encode()) < 10**7


def test_percentages_never_round_to_none_or_all():
    shares = [0, 0.0004, 0.045, 0.5, 0.996, 0.9999, 1]
    assert list(map(percent, shares)) == ["0%", "<0.1%", "4.5%", "50%", "99.6%", ">99.9%", "100%"]
