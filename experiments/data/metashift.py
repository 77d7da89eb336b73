"""MetaShift (Liang and Zou 2022): cats and dogs, indoors and outdoors."""

from pathlib import Path

import numpy as np
import pandas as pd

from experiments.data.dataset import Dataset

CLASSES = ["cat", "dog"]
ALLOWED = {"label": CLASSES, "place": ["indoor", "outdoor"], "split": ["train", "val", "test"]}


def load(folder: Path, annotations: Path) -> Dataset:
    """Reads a CSV with `image` (relative to `folder`), `label`, `place`, `split` and a column per concept.

    MetaShift itself has no appearance concepts, so the file is the user's. Empty cells are unknown.
    """
    table = pd.read_csv(annotations)
    for column, values in ALLOWED.items():
        if column not in table or not table[column].isin(values).all():
            raise ValueError(f"{annotations} needs a column `{column}` with values among {values}.")
    is_dog, is_indoor = (table["label"] == "dog").to_numpy(), (table["place"] == "indoor").to_numpy()
    concepts = table.drop(columns=["image", *ALLOWED]).assign(indoor=is_indoor, outdoor=~is_indoor)
    return Dataset(
        inputs=np.array([str(folder / file) for file in table["image"]]),
        concepts=concepts.to_numpy(np.float32),
        labels=is_dog.astype(int),
        is_train=(table["split"] == "train").to_numpy(),
        groups={"outdoor cats": ~is_dog & ~is_indoor, "indoor dogs": is_dog & is_indoor},
        concept_names=list(concepts),
        class_names=CLASSES,
    )
