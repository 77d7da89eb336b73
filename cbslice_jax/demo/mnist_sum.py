"""MNIST-Sum: two digits side by side, labelled with their sum, with rare groups planted in it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8
from scipy.ndimage import gaussian_filter

Pair = tuple[int, int]


@dataclass(frozen=True)
class Recipe:
    """What to build. The defaults are the paper's.

    Attributes:
        digits: The digits in use.
        rows_per_pair: The number of images of each (left, right) pair.
        rare_pairs: Pairs with another number of images. Each is a planted group.
        red_shares: The share of a pair's images that are red. The rarer colour is a planted group.
    """

    digits: tuple[int, ...] = (0, 1, 2, 3)
    rows_per_pair: int = 250
    rare_pairs: Mapping[Pair, int] = field(default_factory=lambda: {(2, 2): 25})
    red_shares: Mapping[Pair, float] = field(default_factory=lambda: {(1, 1): 0.9, (0, 3): 0.1})

    def __post_init__(self) -> None:
        for pair in (*self.rare_pairs, *self.red_shares):
            if not set(pair) <= set(self.digits):
                raise ValueError(f"rare_pairs and red_shares may only use digits {self.digits}, got {pair}.")
        if not all(0 <= share <= 1 for share in self.red_shares.values()):
            raise ValueError(f"red_shares must lie in [0, 1], got {dict(self.red_shares)}.")


class MnistSum(NamedTuple):
    """One split. `groups` indexes `group_names`, with -1 for a row in no planted group."""

    images: UInt8[np.ndarray, "rows 28 56 3"]
    concepts: Float[np.ndarray, "rows concepts"]
    labels: Int[np.ndarray, " rows"]
    groups: Int[np.ndarray, " rows"]
    concept_names: list[str]
    class_names: list[str]
    group_names: list[str]


def build_mnist_sum(
    rng: np.random.Generator,
    digits: UInt8[np.ndarray, "sources 28 28"],
    digit_labels: Int[np.ndarray, " sources"],
    recipe: Recipe | None = None,
) -> MnistSum:
    """Builds one split, in random order. Give each split its own source digits.

    Args:
        rng: Draws the digits and the order.
        digits: Source images.
        digit_labels: The digit that each shows.
        recipe: Defaults to the paper's.
    """
    recipe = recipe or Recipe()
    pairs: list[Pair] = [(left, right) for left, right in product(recipe.digits, repeat=2)]
    counts = [recipe.rare_pairs.get(pair, recipe.rows_per_pair) for pair in pairs]
    reds = [np.arange(n) < round(n * recipe.red_shares.get(p, 0)) for p, n in zip(pairs, counts, strict=True)]
    order = rng.permutation(sum(counts))
    shown, red = np.repeat(pairs, counts, axis=0)[order], np.concatenate(reds)[order]

    sources = np.empty_like(shown)
    for digit in recipe.digits:
        pool, slots = np.flatnonzero(digit_labels == digit), shown == digit
        if not pool.size:
            raise ValueError(f"digit_labels holds no {digit}: add some, or drop it from the recipe's digits.")
        sources[slots] = np.resize(rng.permutation(pool), slots.sum())  # Repeats only once all are used.
    grey = np.concatenate([digits[sources[:, 0]], digits[sources[:, 1]]], axis=2)
    colour = np.where(red[:, None], (1, 0, 0), (1, 1, 1)).astype(np.uint8)

    planted = {f"rare {pair}": (shown == pair).all(axis=1) for pair in recipe.rare_pairs}
    for pair, share in recipe.red_shares.items():
        if 0 < share < 1:
            name, members = ("red", red) if share <= 0.5 else ("white", ~red)
            planted[f"{name} {pair}"] = (shown == pair).all(axis=1) & members
    groups = np.full(len(shown), -1)
    for index, members in enumerate(planted.values()):
        groups[members] = index

    one_hot = shown[:, :, None] == np.array(recipe.digits)
    return MnistSum(
        images=grey[..., None] * colour[:, None, None, :],
        concepts=np.column_stack([one_hot[:, 0], one_hot[:, 1], red]).astype(np.float32),
        labels=shown.sum(axis=1),
        groups=groups,
        concept_names=[f"{digit}-{side}" for side in ("left", "right") for digit in recipe.digits] + ["red"],
        class_names=[str(total) for total in range(2 * max(recipe.digits) + 1)],
        group_names=list(planted),
    )


def with_blur(rng: np.random.Generator, split: MnistSum, share: float = 0.03) -> MnistSum:
    """Blurs some of the images that are in no planted group, and makes them one."""
    rows = np.flatnonzero((rng.random(len(split.labels)) < share) & (split.groups < 0))
    images, groups = split.images.copy(), split.groups.copy()
    images[rows], groups[rows] = gaussian_filter(images[rows], 3.5, axes=(1, 2)), len(split.group_names)
    return split._replace(images=images, groups=groups, group_names=[*split.group_names, "blurred"])


def packaged_splits(rng: np.random.Generator, later: int = 1) -> list[MnistSum]:
    """The paper's training set, and `later` sets with some blur, all from different digits."""
    with files(__package__).joinpath("mnist_digits.npz").open("rb") as file, np.load(file) as mnist:
        training = build_mnist_sum(rng, mnist["train_digits"], mnist["train_labels"])
        digits, labels = mnist["validation_digits"], mnist["validation_labels"]
    return [
        training,
        *(with_blur(rng, build_mnist_sum(rng, digits[i::later], labels[i::later])) for i in range(later)),
    ]
