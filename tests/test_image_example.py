import numpy as np
import pandas as pd
import pytest
from PIL import Image

import cbslice_jax as cb
from examples import name_images


def write_photos(folder, rows, dark):
    """Random patches of colour. The first few are dark, and the classifier is wrong on them."""
    rng, files = np.random.default_rng(0), [f"{row}.png" for row in range(rows)]
    for row, file in enumerate(files):
        pixels = rng.integers(60, 256, (4, 4, 3), np.uint8) // (12 if row < dark else 1)
        Image.fromarray(pixels).resize((64, 64)).save(folder / file)
    labels = np.resize(["cat", "dog"], rows)
    predictions = np.where(np.arange(rows) < dark, np.roll(labels, 1), labels)
    pd.DataFrame({"file": files, "label": labels, "prediction": predictions}).to_csv(folder / "rows.csv")
    return [str(folder), str(folder / "rows.csv"), str(folder / "report")]


def test_dark_images_are_found_and_named(tmp_path, monkeypatch):
    def embed(images, phrases, name):
        rng, is_dark = np.random.default_rng(0), [np.mean(image) < 50 for image in images]
        vectors = rng.normal(size=(len(phrases), 64))
        darkness = 2 * np.outer(is_dark, vectors[phrases.index("a dark photo")])
        return rng.normal(size=darkness.shape) + darkness, vectors

    monkeypatch.setattr(name_images, "embed", embed)
    name_images.main(write_photos(tmp_path, rows=200, dark=30))
    assert cb.load(tmp_path / "report").to_dict()["slices"][0]["words"][0] == "a dark photo"


def test_a_missing_image_is_reported_before_the_model_is_loaded(tmp_path, capsys):
    arguments = write_photos(tmp_path, rows=4, dark=0)
    (tmp_path / "2.png").unlink()
    with pytest.raises(SystemExit):
        name_images.main(arguments)
    assert "1 of 4 images are missing" in capsys.readouterr().err


@pytest.mark.slow
def test_siglip_names_dark_images(tmp_path):
    pytest.importorskip("transformers")
    (tmp_path / "phrases.txt").write_text("in snow\na dark photo\non grass\na bright photo\n")
    arguments = write_photos(tmp_path, rows=48, dark=16)
    report = name_images.main([*arguments, "--phrases", str(tmp_path / "phrases.txt")])
    assert report.to_dict()["slices"][0]["words"][0] == "a dark photo"
