"""A case: a trained model's outputs on validation rows, and the groups that it is known to fail on."""

from hashlib import sha256
from pathlib import Path
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import logit

import cbslice_jax as cb

MIN_ERRORS, MIN_ERROR_RATIO = 10, 2.0


class Outputs(NamedTuple):
    """All that a method may see. The names are those of the .npz format."""

    concept_logits: Float[np.ndarray, "rows concepts"]
    concepts: Float[np.ndarray, "rows concepts"] | None
    labels: Int[np.ndarray, " rows"]
    predictions: Int[np.ndarray, " rows"]
    head_weight: Float[np.ndarray, "concepts outputs"] | None
    head_bias: Float[np.ndarray, " outputs"] | None
    head_inputs: str | None
    concept_names: np.ndarray
    class_names: np.ndarray
    embeddings: Float[np.ndarray, "rows width"] | None = None

    @property
    def errors(self) -> Bool[np.ndarray, " rows"]:
        return self.predictions != self.labels

    @property
    def points(self) -> Float[np.ndarray, "rows _"]:
        """What a baseline clusters."""
        return self.concept_logits if self.embeddings is None else self.embeddings

    @property
    def head(self) -> cb.LinearHead | None:
        if self.head_weight is None:
            return None
        return cb.LinearHead(self.head_weight, self.head_bias, inputs=str(self.head_inputs))

    @property
    def log_probs(self) -> Float[np.ndarray, "rows classes"]:
        """Without a head, all that is known is which class won."""
        if self.head is None:
            return np.log(0.9 * np.eye(len(self.class_names))[self.predictions] + 0.1 / len(self.class_names))
        return np.asarray(jax.nn.log_softmax(cb.class_logits(self.head, self.concept_logits)), np.float64)

    @property
    def losses(self) -> Float[np.ndarray, " rows"]:
        return -self.log_probs[np.arange(len(self.labels)), self.labels]


class Case(NamedTuple):
    """`groups` indexes `group_names`, with -1 for none. Only scoring reads them."""

    outputs: Outputs
    groups: Int[np.ndarray, " rows"]
    group_names: np.ndarray

    @classmethod
    def from_planted(cls, outputs: Outputs, planted: dict[str, Bool[np.ndarray, " rows"]]) -> Self:
        """Keeps the groups that the model does fail on: 10 errors, and twice the other rows' error rate.

        A row in several planted groups belongs to the first that counts.
        """
        groups, names, errors = np.full(len(outputs.labels), -1, np.int32), [], outputs.errors
        others = ~np.any(list(planted.values()), axis=0)
        for name, members in planted.items():
            members = members & (groups < 0)
            if (
                errors[members].sum() >= MIN_ERRORS
                and errors[members].mean() >= MIN_ERROR_RATIO * errors[others].mean()
            ):
                groups[members] = len(names)
                names.append(name)
        return cls(outputs, groups, np.array(names, str))

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as file:
            arrays = dict(file)
        if "concept_probs" in arrays:
            arrays["concept_logits"] = logit(arrays["concept_probs"]).clip(-17, 17).astype(np.float32)
        outputs = Outputs(*(arrays.get(name) for name in Outputs._fields))
        return cls(outputs, arrays["groups"], arrays["group_names"])

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        arrays = {name: array for name, array in self.outputs._asdict().items() if array is not None}
        np.savez_compressed(path, **arrays, groups=self.groups, group_names=self.group_names)

    def without_annotations(self) -> Self:
        return self._replace(outputs=self.outputs._replace(concepts=None))

    def without_embeddings(self) -> Self:
        return self._replace(outputs=self.outputs._replace(embeddings=None))

    def fingerprint(self) -> str:
        """A hash of the contents, which saving and loading leave unchanged."""
        arrays = (*self.outputs, self.groups)
        return sha256(
            b"".join(np.asarray(array).tobytes() for array in arrays if array is not None)
        ).hexdigest()

    def summary(self) -> str:
        """The size, the errors, and each group's errors out of its rows."""
        errors = self.outputs.errors
        groups = [
            f"{name} {errors[self.groups == index].sum()}/{np.sum(self.groups == index)}"
            for index, name in enumerate(self.group_names)
        ]
        return f"{errors.sum()} errors in {len(errors)} rows; " + ("; ".join(groups) or "no failing group")
