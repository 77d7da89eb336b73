"""Pairs of MNIST digits (LeCun, Cortes and Burges), with rare groups and hidden corruptions."""

import gzip
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from cbslice_jax.demo.mnist_sum import Recipe, build_mnist_sum
from experiments.data.corruptions import Corruption
from experiments.data.dataset import Dataset

SIDE = 28


def read_idx(path: Path) -> np.ndarray:
    """A gzipped idx file of bytes: a magic number that ends in the rank, the sizes, then the values."""
    content = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def load(folder: Path, rng: np.random.Generator, recipe: Recipe) -> Dataset:
    """MNIST-Sum. Training pairs come from MNIST's training digits, validation pairs from its test digits."""
    train, validation = (
        build_mnist_sum(
            rng,
            read_idx(folder / f"{split}-images-idx3-ubyte.gz"),
            read_idx(folder / f"{split}-labels-idx1-ubyte.gz"),
            recipe,
        )
        for split in ("train", "t10k")
    )
    groups = np.r_[train.groups, validation.groups]
    return Dataset(
        inputs=np.r_[train.images, validation.images],
        concepts=np.r_[train.concepts, validation.concepts],
        labels=np.r_[train.labels, validation.labels],
        is_train=np.arange(len(groups)) < len(train.groups),
        groups={name: groups == index for index, name in enumerate(train.group_names)},
        concept_names=train.concept_names,
        class_names=train.class_names,
    )


def label_by_pair(data: Dataset) -> Dataset:
    """Makes each (left, right) pair a class, so that classes are many and concepts are class-level."""
    left, right = (half.argmax(axis=1) for half in np.split(data.concepts[:, :-1], 2, axis=1))
    count = left.max() + 1
    names = [f"{a}, {b}" for a in data.concept_names[:count] for b in data.concept_names[count:-1]]
    return replace(data, labels=left * count + right, class_names=names)


def concept_per_class(data: Dataset) -> Dataset:
    """Replaces the concepts by one for each class, so that classes share none."""
    one_hot = np.eye(len(data.class_names), dtype=np.float32)[data.labels]
    return replace(data, concepts=one_hot, concept_names=[f"is {name}" for name in data.class_names])


def film(data: Dataset, rng: np.random.Generator, tracks: int, frames: int = 25) -> Dataset:
    """Adds groups of noisy, shifted frames of one validation image, whose left digit is unusually turned."""
    sources = np.repeat(rng.choice(np.flatnonzero(~data.is_train), tracks, replace=False), frames)
    grown = data.keep(np.r_[: len(data.labels), sources])
    added = np.arange(len(data.labels), len(grown.labels))
    for row, angle in zip(added, np.repeat(rng.uniform(50, 310, tracks), frames), strict=True):
        image = grown.inputs[row].astype(float)
        image[:, :SIDE] = ndimage.rotate(image[:, :SIDE], angle + rng.normal(0, 5), reshape=False, order=1)
        image = ndimage.shift(image, (*rng.normal(0, 0.5, 2), 0), order=1) * rng.uniform(0.7, 1)
        grown.inputs[row] = np.clip(image + rng.normal(0, 10, image.shape), 0, 255)
    rows = np.arange(len(grown.labels))
    groups = {f"track {index}": np.isin(rows, track) for index, track in enumerate(np.split(added, tracks))}
    return replace(grown, groups=grown.groups | groups)


@dataclass(frozen=True)
class Hidden:
    """A corruption of a share of the validation rows that show the given digits and sum.

    It changes the left digit if `left` is given, else the right digit if `right` is, else both.
    """

    corruption: Corruption
    share: float
    left: int | None = None
    right: int | None = None
    total: int | None = None


def corrupt(data: Dataset, rng: np.random.Generator, hidden: Iterable[Hidden]) -> Dataset:
    """Applies each corruption to rows of MNIST-Sum that are in no group yet, and makes them a group."""
    images, groups = data.inputs.copy(), dict(data.groups)
    for spec in hidden:
        rows = ~data.is_train & (rng.random(len(images)) < spec.share)
        for members in groups.values():
            rows &= ~members
        shown = [f"{d}-{side}" for d, side in ((spec.left, "left"), (spec.right, "right")) if d is not None]
        rows &= data.concepts[:, [data.concept_names.index(name) for name in shown]].all(axis=1)
        if spec.total is not None:
            rows &= data.labels == spec.total
            shown.append(f"sum {spec.total}")
        for start in [0] if spec.left is not None else [SIDE] if spec.right is not None else [0, SIDE]:
            half = np.s_[rows, :, start : start + SIDE]
            images[half] = spec.corruption(images[half], rng)
        groups[f"{spec.corruption.__name__} on {', '.join(shown) or 'any row'}"] = rows
    return replace(data, inputs=images, groups=groups)


def as_features(data: Dataset) -> Dataset:
    """Pixels at half the resolution, as vectors: an MLP trains on these in seconds."""
    blocks = data.inputs.reshape(len(data.inputs), SIDE // 2, 2, SIDE, 2, 3)
    return replace(data, inputs=blocks.mean(axis=(2, 4), dtype=np.float32).reshape(len(blocks), -1) / 255)
