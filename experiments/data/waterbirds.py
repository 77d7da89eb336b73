"""Waterbirds (Sagawa et al. 2020), and a set in its layout that is built from CUB alone."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from experiments.data import cub
from experiments.data.dataset import Dataset

PLACES = ("land", "water")
MINORITY_KEPT = 0.06  # the paper's share of each minority group in validation
TRAIN_MISMATCH = 0.05


def load(folder: Path, cub_folder: Path) -> Dataset:
    """All rows, with the test split joined to validation. Concepts are the species' and the scene's."""
    table = pd.read_csv(folder / "metadata.csv")
    by_species = cub.read_concepts(cub_folder).loc[table["img_filename"].str.split("/").str[0]]
    scenes = pd.get_dummies(table["place_filename"].str.split("/").str[2])  # /l/lake/natural/1.jpg: lake
    labels, places = table["y"].to_numpy(), table["place"].to_numpy()
    return Dataset(
        inputs=np.array([str(folder / file) for file in table["img_filename"]]),
        concepts=np.hstack([by_species, scenes]).astype(np.float32),
        labels=labels,
        is_train=table["split"].to_numpy() == 0,
        groups={"landbird on water": labels < places, "waterbird on land": labels > places},
        concept_names=[*by_species, *scenes],
        class_names=["landbird", "waterbird"],
    )


def paste(bird: pd.Series, scene: pd.Series) -> Image.Image:
    """The photograph `scene`, with its own bird's box covered by `bird`'s."""
    source, target = (
        (row.left, row.top, row.left + row.width, row.top + row.height) for row in (bird, scene)
    )
    left, top, right, bottom = map(round, target)
    with Image.open(bird.path) as photograph, Image.open(scene.path) as background:
        composite = background.convert("RGB")
        composite.paste(
            photograph.convert("RGB").crop(source).resize((right - left, bottom - top)), (left, top)
        )
    return composite


def build_from_cub(cub_folder: Path, folder: Path, seed: int = 0) -> Path:
    """Writes a Waterbirds-style folder, unless it exists.

    Photographs of waterbirds serve as water, the others as land.
    As in Waterbirds, 5% of training birds are in the wrong place and validation is balanced.
    """
    if (folder / "metadata.csv").exists():
        return folder
    rng = np.random.default_rng(seed)
    index = cub.read_index(cub_folder)
    # The photographs with the smallest birds show the most scenery.
    is_scenic = (index["width"] * index["height"]).groupby(index["is_waterbird"]).rank(
        method="first", pct=True
    ) <= 0.5
    scenes = dict(iter(index[is_scenic].groupby(["is_train", "is_waterbird"])))
    records = []
    for _, bird in index.iterrows():
        places = [bird.is_waterbird ^ (rng.random() < TRAIN_MISMATCH)] if bird.is_train else [False, True]
        for place in map(int, places):
            scene = scenes[bird.is_train, bool(place)].sample(random_state=rng).iloc[0]
            file = f"{bird.species}/{len(records)}.jpg"
            (folder / bird.species).mkdir(parents=True, exist_ok=True)
            paste(bird, scene).save(folder / file, quality=90)
            place_file = f"/{PLACES[place][0]}/{PLACES[place]}/{scene.file}"
            records.append((file, int(bird.is_waterbird), int(not bird.is_train), place, place_file))
    table = pd.DataFrame(records, columns=["img_filename", "y", "split", "place", "place_filename"])
    table.to_csv(folder / "metadata.csv", index_label="img_id")
    return folder
