"""Builders that plant failures in each family of data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cbslice_jax.demo.mnist_sum import Recipe
from experiments.data import cebab, cub, digits, waterbirds
from experiments.data.corruptions import Corruption
from experiments.data.dataset import Dataset, Rows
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
    concept_per_class: bool = False,
    tracks: int = 0,
) -> Dataset:
    """Pairs of the first `count` digits, labelled by their sum or `by_pair`. `pixels` selects the CNN."""
    data = digits.load(
        sources.mnist, sources.rng, Recipe(tuple(range(count)), rows_per_pair, rare or {}, red or {})
    )
    data = digits.corrupt(data, sources.rng, hidden)
    data = digits.film(data, sources.rng, tracks) if tracks else data
    data = digits.label_by_pair(data) if by_pair else data
    data = digits.concept_per_class(data) if concept_per_class else data
    return data if pixels else digits.as_features(data)


def bird_backgrounds(sources: Sources, kept: float, train_kept: float = 1.0) -> Dataset:
    """Waterbirds-style birds, with a share of those in the wrong place kept in each split."""
    data = waterbirds.load(
        waterbirds.build_from_cub(sources.cub, sources.work / "cub_waterbirds"), sources.cub
    )
    data = with_features(data, image_features(ImageFiles(data.inputs, IMAGE_SIZE), sources.work))
    return data.thin(sources.rng, train=train_kept, validation=kept)


def unnamed_backgrounds(sources: Sources, kept: float) -> Dataset:
    """`bird_backgrounds`, without the two concepts for the place."""
    data = bird_backgrounds(sources, kept)
    return replace(data, concepts=data.concepts[:, :-2], concept_names=data.concept_names[:-2])


def birds_anywhere(sources: Sources, species: Sequence[int], hidden: dict[Corruption, float]) -> Dataset:
    """Classification of `species`, with each corruption on a share of all validation photographs."""
    data = cub.load(sources.cub)
    draws, shares = sources.rng.random(len(data.labels)), np.cumsum([*hidden.values()])
    chosen = np.searchsorted(shares, draws)
    spoilt = {f"{each.__name__} on any species": (each, chosen == index) for index, each in enumerate(hidden)}
    return _spoilt_birds(sources, data, species, spoilt)


def bird_families(sources: Sources, families: Sequence[str]) -> Dataset:
    """All species, with nothing planted. A group is the species with a word in their name."""
    data = _spoilt_birds(sources, cub.load(sources.cub), range(1, 51), {})
    names = np.array(data.class_names)[data.labels]
    return replace(data, groups={family: np.char.find(names, family) >= 0 for family in families})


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
    spoilt = {
        f"{each.__name__} on {data.class_names[number - 1]}": (
            each,
            (data.labels == number - 1) & (sources.rng.random(len(data.labels)) < 0.7),
        )
        for number, each in hidden.items()
    }
    return _spoilt_birds(sources, data, species, spoilt)


def _spoilt_birds(
    sources: Sources, data: Dataset, species: Sequence[int], spoilt: dict[str, tuple[Corruption, Rows]]
) -> Dataset:
    """Features of `species`, with a group for each corruption of some validation rows."""
    images = ImageFiles(data.inputs, IMAGE_SIZE)
    features, groups = image_features(images, sources.work), {}
    for name, (corruption, rows) in spoilt.items():
        groups[name] = rows = rows & ~data.is_train
        features[rows] = image_features(corruption(np.asarray(images[rows]), sources.rng), sources.work)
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
