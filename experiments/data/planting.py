"""Builders that plant failures in each family of data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cbslice_jax.demo.mnist_sum import Recipe
from experiments.data import cebab, cub, digits, waterbirds
from experiments.data.corruptions import Corruption
from experiments.data.dataset import Dataset
from experiments.data.digits import Hidden
from experiments.data.features import ImageFiles, image_features, text_features, with_features

IMAGE_SIZE = 192


@dataclass(frozen=True)
class Sources:
    """What a builder draws on."""

    mnist: Path
    cub: Path
    cebab: Path
    work: Path
    rng: np.random.Generator


def digit_pairs(
    sources: Sources,
    count: int,
    rows_per_pair: int,
    *,
    rare: dict[tuple[int, int], int] | None = None,
    red: dict[tuple[int, int], float] | None = None,
    hidden: Sequence[Hidden] = (),
    by_pair: bool = False,
    pixels: bool = False,
) -> Dataset:
    """Pairs of the first `count` digits, labelled by their sum or `by_pair`. `pixels` selects the CNN."""
    data = digits.load(
        sources.mnist, sources.rng, Recipe(tuple(range(count)), rows_per_pair, rare or {}, red or {})
    )
    data = digits.corrupt(data, sources.rng, hidden)
    data = digits.label_by_pair(data) if by_pair else data
    return data if pixels else digits.as_features(data)


def bird_backgrounds(sources: Sources, kept: float, train_kept: float = 1.0) -> Dataset:
    """Waterbirds-style birds, with a share of those in the wrong place kept in each split."""
    data = waterbirds.load(
        waterbirds.build_from_cub(sources.cub, sources.work / "cub_waterbirds"), sources.cub
    )
    data = with_features(data, image_features(ImageFiles(data.inputs, IMAGE_SIZE), sources.work))
    return data.thin(sources.rng, train=train_kept, validation=kept)


def unseen_birds(sources: Sources, species: Sequence[int], target: str | None = None) -> Dataset:
    """Waterbird or not, or else the concept `target`, with all photographs of `species` in validation."""
    data = cub.load(sources.cub)
    data = with_features(data, image_features(ImageFiles(data.inputs, IMAGE_SIZE), sources.work))
    groups = {f"unseen {data.class_names[number - 1]}": data.labels == number - 1 for number in species}
    data = replace(data, groups=groups, is_train=data.is_train & ~np.isin(data.labels + 1, species))
    if target is None:
        is_waterbird = np.isin(data.labels + 1, cub.WATERBIRDS)
        return replace(data, labels=is_waterbird.astype(int), class_names=["landbird", "waterbird"])
    column = data.concept_names.index(target)
    return replace(
        data,
        labels=data.concepts[:, column].astype(int),
        class_names=[f"not {target}", target],
        concepts=np.delete(data.concepts, column, axis=1),
        concept_names=[name for name in data.concept_names if name != target],
    )


def corrupted_birds(sources: Sources, species: Sequence[int], hidden: dict[int, Corruption]) -> Dataset:
    """Classification of `species`, where 70% of the validation photographs of some are corrupted."""
    data = cub.load(sources.cub)
    images = ImageFiles(data.inputs, IMAGE_SIZE)
    features, groups = image_features(images, sources.work), {}
    for number, corruption in hidden.items():
        rows = ~data.is_train & (data.labels == number - 1) & (sources.rng.random(len(images)) < 0.7)
        features[rows] = image_features(corruption(np.asarray(images[rows]), sources.rng), sources.work)
        groups[f"{corruption.__name__} on {data.class_names[number - 1]}"] = rows
    data = replace(with_features(data, features), groups=groups).keep(np.isin(data.labels + 1, species))
    kept, labels = np.unique(data.labels, return_inverse=True)
    return replace(data, labels=labels, class_names=[data.class_names[label] for label in kept])


def unseen_reviews(
    sources: Sources, patterns: Sequence[tuple[str, str]], train_share: float = 0.7
) -> Dataset:
    """CEBaB, where a share of the official training split trains and all reviews of `patterns` validate."""
    data = cebab.load(sources.cebab)
    data = cebab.with_patterns(with_features(data, text_features(data.inputs, sources.work)), patterns)
    # Edits of one review are adjacent in the files, so a cut by position keeps them on one side.
    is_train = np.arange(len(data.labels)) < train_share * data.is_train.sum()
    return replace(data, is_train=is_train).thin(sources.rng, train=0.0)
