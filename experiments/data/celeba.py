"""CelebA (Liu et al. 2015): the attribute `Male` is the label and the other 39 are concepts."""

from pathlib import Path

import numpy as np
import pandas as pd

from experiments.data.dataset import Dataset


def read_table(folder: Path, name: str, **text_options: object) -> pd.DataFrame:
    """`name`.txt as published, or else its .csv copy, indexed by image file."""
    if (text := folder / f"{name}.txt").exists():
        return pd.read_csv(text, sep=r"\s+", index_col=0, **text_options)
    return pd.read_csv(folder / f"{name}.csv", index_col=0)


def load(folder: Path) -> Dataset:
    """The official training and validation splits. The groups go against a stereotype of each class."""
    split = read_table(folder, "list_eval_partition", header=None).iloc[:, 0]
    split = split[split < 2]
    table = read_table(folder, "list_attr_celeba", skiprows=1).loc[split.index] == 1
    male = table.pop("Male").to_numpy()
    return Dataset(
        inputs=np.array([str(folder / "img_align_celeba" / file) for file in table.index]),
        concepts=table.to_numpy(np.float32),
        labels=male.astype(int),
        is_train=split.to_numpy() == 0,
        groups={
            "women without lipstick": ~male & ~table["Wearing_Lipstick"].to_numpy(),
            "blond men": male & table["Blond_Hair"].to_numpy(),
        },
        concept_names=list(table),
        class_names=["female", "male"],
    )
