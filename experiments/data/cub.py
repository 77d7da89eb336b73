"""CUB-200-2011 (Wah et al. 2011), with the 112 class-level concepts of Koh et al. 2020."""

from pathlib import Path

import numpy as np
import pandas as pd

from experiments.data.dataset import Dataset

# Species numbers that Waterbirds (Sagawa et al. 2020) labels as waterbirds.
_WATERBIRD_RANGES = (
    (1, 3), (5, 8), (21, 21), (23, 25), (44, 46), (50, 53), (58, 66),
    (71, 72), (84, 84), (86, 90), (100, 102), (106, 106), (141, 147),
)  # fmt: skip
WATERBIRDS = [number for first, last in _WATERBIRD_RANGES for number in range(first, last + 1)]
BOX = ["left", "top", "width", "height"]


def read_index(folder: Path) -> pd.DataFrame:
    """A row per photograph: `file`, `path`, `species`, `is_waterbird`, `is_train` and the bird's box."""
    root = folder / "CUB_200_2011"
    columns = {"images": ["file"], "train_test_split": ["is_train"], "bounding_boxes": BOX}
    index = pd.concat(
        [pd.read_csv(root / f"{name}.txt", sep=" ", names=names) for name, names in columns.items()], axis=1
    )
    return index.assign(
        path=[str(root / "images" / file) for file in index["file"]],
        species=index["file"].str.split("/").str[0],
        is_waterbird=index["file"].str[:3].astype(int).isin(WATERBIRDS),
        is_train=index["is_train"] == 1,
    )


def read_concepts(folder: Path) -> pd.DataFrame:
    """A row of concepts per species, indexed by the name of its image folder."""
    return pd.read_csv(folder / "class_concepts_112.csv", index_col="class")


def load(folder: Path) -> Dataset:
    """Species classification on the official split."""
    index, concepts = read_index(folder), read_concepts(folder)
    labels, species = pd.factorize(index["species"], sort=True)
    return Dataset(
        inputs=index["path"].to_numpy(),
        concepts=concepts.loc[index["species"]].to_numpy(np.float32),
        labels=labels,
        is_train=index["is_train"].to_numpy(),
        groups={},
        concept_names=list(concepts),
        class_names=list(species),
    )
