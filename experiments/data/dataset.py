"""The record that every loader returns."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

Rows = Bool[np.ndarray, " rows"]


@dataclass(frozen=True)
class Dataset:
    """Training and validation rows, with the groups that a model is expected to fail on."""

    inputs: Shaped[np.ndarray, "rows ..."]  # pixels, features, texts or image paths
    concepts: Float[np.ndarray, "rows concepts"]  # NaN where unknown
    labels: Int[np.ndarray, " rows"]
    is_train: Rows
    groups: dict[str, Rows]
    concept_names: list[str]
    class_names: list[str]

    def keep(self, rows: Rows | Int[np.ndarray, " kept"]) -> Self:
        """The data set without the other rows."""
        return replace(
            self,
            inputs=self.inputs[rows],
            concepts=self.concepts[rows],
            labels=self.labels[rows],
            is_train=self.is_train[rows],
            groups={name: members[rows] for name, members in self.groups.items()},
        )

    def thin(self, rng: np.random.Generator, *, train: float = 1.0, validation: float = 1.0) -> Self:
        """Keeps each member of a group with its split's probability, and all other rows."""
        grouped = np.any([np.zeros_like(self.is_train), *self.groups.values()], axis=0)
        return self.keep(~grouped | (rng.random(len(grouped)) < np.where(self.is_train, train, validation)))
