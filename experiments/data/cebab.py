"""CEBaB (Abraham et al. 2022): restaurant reviews, with four aspects labelled by crowdworkers."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.data.dataset import Dataset

SPLITS = ("train_inclusive", "dev", "test")
ASPECTS = ("food", "service", "ambiance", "noise")
STARS_TO_LABEL = {"1": 0, "2": 0, "4": 1, "5": 1}


def load(folder: Path) -> Dataset:
    """Reviews that are clearly negative or positive. `dev` and `test` together are the validation set.

    An aspect that the text does not mention ("unknown" in the files) is neither positive nor negative.
    One that was not annotated, or has no majority, is NaN.
    """
    table = pd.concat({split: pd.read_json(folder / f"{split}.json", dtype=False) for split in SPLITS})
    table = table[table["review_majority"].isin(STARS_TO_LABEL)]
    concepts = {}
    for aspect in ASPECTS:
        votes = table[f"{aspect}_aspect_majority"]
        annotated = votes.isin(["Positive", "Negative", "unknown"])
        for sentiment in ("Positive", "Negative"):
            concepts[f"{aspect} {sentiment.lower()}"] = np.where(annotated, votes == sentiment, np.nan)
    return Dataset(
        inputs=table["description"].to_numpy(),
        concepts=np.stack(list(concepts.values()), axis=1).astype(np.float32),
        labels=table["review_majority"].map(STARS_TO_LABEL).to_numpy(),
        is_train=table.index.get_level_values(0) == SPLITS[0],
        groups={},
        concept_names=list(concepts),
        class_names=["negative", "positive"],
    )


def with_patterns(reviews: Dataset, patterns: Iterable[tuple[str, str]]) -> Dataset:
    """Makes a group of each (concept, class) pattern, such as ("food positive", "negative")."""
    groups = {
        f"{concept}, {label} review": (reviews.concepts[:, reviews.concept_names.index(concept)] == 1)
        & (reviews.labels == reviews.class_names.index(label))
        for concept, label in patterns
    }
    return replace(reviews, groups=groups)
