"""A small case with an obvious failing group, and small folders in the layouts of the data sets."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from experiments.case import Case, Outputs

SPECIES = ["001.Black_footed_Albatross", "004.Groove_billed_Ani"]


@pytest.fixture(scope="session")
def easy_case():
    """Concept 0 is the label. It is mispredicted wherever concept 1 holds, and rarely elsewhere."""
    rng = np.random.default_rng(0)
    rows = np.arange(400)
    labels, planted = rows % 2, (rows % 2 == 0) & (rows < 60)
    concepts = np.column_stack([labels, planted, np.zeros(400), rows % 10 == 1]).astype(np.float32)
    logits = (8 * concepts - 4 + rng.normal(0, 0.5, concepts.shape)).astype(np.float32)
    logits[planted, 0] *= -1
    logits[-16:, 0] *= -0.25
    outputs = Outputs(
        concept_logits=logits,
        concepts=concepts,
        labels=labels.astype(np.int32),
        predictions=(logits[:, 0] > 0).astype(np.int32),
        head_weight=np.eye(4, 1, dtype=np.float32),
        head_bias=np.zeros(1, np.float32),
        head_inputs="logits",
        concept_names=np.array(list("abcd")),
        class_names=np.array(["no", "yes"]),
    )
    return Case.from_planted(outputs, {"planted": planted})


@pytest.fixture
def write_image():
    def write(path, colour=(0, 0, 0), size=(40, 30)):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, colour).save(path)

    return write


@pytest.fixture
def cub_folder(tmp_path, write_image):
    """A blue waterbird and a green landbird, with 24 photographs each."""
    folder = tmp_path / "cub"
    root = folder / "CUB_200_2011"
    files = [f"{species}/{index}.jpg" for species in SPECIES for index in range(24)]
    for file in files:
        write_image(root / "images" / file, (0, 0, 255) if file.startswith("001") else (0, 255, 0))
    columns = {"images": files, "train_test_split": [0, 1] * 24, "bounding_boxes": ["14 9 12.4 12"] * 48}
    for name, values in columns.items():
        (root / f"{name}.txt").write_text("".join(f"{i} {value}\n" for i, value in enumerate(values, 1)))
    pd.DataFrame({"class": SPECIES, "hooked": [1, 0], "black": [0, 1]}).to_csv(
        folder / "class_concepts_112.csv", index=False
    )
    return folder


@pytest.fixture
def mnist_folder(tmp_path):
    """Digit d is a bar on row d, of value 255 in the training files and 200 in the test files."""
    labels = np.arange(10, dtype=np.uint8)
    for split, value in (("train", 255), ("t10k", 200)):
        images = np.zeros((10, 28, 28), np.uint8)
        images[labels, labels] = value
        for name, array in (("images-idx3", images), ("labels-idx1", labels)):
            header = np.array([0x800 + array.ndim, *array.shape], ">u4")
            (tmp_path / f"{split}-{name}-ubyte.gz").write_bytes(
                gzip.compress(header.tobytes() + array.tobytes())
            )
    return tmp_path


@pytest.fixture
def cebab_folder(tmp_path):
    reviews = [
        {"description": f"{stars} stars", "review_majority": stars, "food_aspect_majority": food}
        | {
            "service_aspect_majority": "unknown",
            "ambiance_aspect_majority": "",
            "noise_aspect_majority": "no majority",
        }
        for stars, food in [("1", "Positive"), ("3", "Positive"), ("no majority", ""), ("5", "Negative")]
    ]
    for split in ("train_inclusive", "dev", "test"):
        (tmp_path / f"{split}.json").write_text(json.dumps(reviews))
    return tmp_path
