"""Ways to set a row's concepts to its annotations.

A head on logits or probabilities may read more from a concept than present or absent (leakage).
A correction that wipes this out breaks rows that were right, and its failure to repair proves nothing.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Bool, Float

from cbslice_jax._core.data import Data, Rows
from cbslice_jax._core.heads.kinds import Kinds
from cbslice_jax._core.select import Selection
from cbslice_jax._core.support.numerics import ratio

NAMES = ("typical", "peers", "misread")
"""Every concept to its typical logit, or to that of rows with like annotations; or only the misread ones."""
RIDGE = 1.0


def misreadings(
    kinds: Kinds, boundary: Float[Any, " concepts"], logits: Any, concepts: Any
) -> tuple[Bool[Any, "*rows concepts"], Bool[Any, "*rows concepts"]]:
    """The false positives and the false negatives, in NumPy or JAX."""
    seen = sees(kinds, boundary, logits)
    return seen & (concepts <= 0.5), ~seen & (concepts > 0.5)


def sees(kinds: Kinds, boundary: Float[Any, " concepts"], logits: Any) -> Bool[Any, "*rows concepts"]:
    """Which concepts the model sees. A score has no natural zero, so it is held against its `boundary`."""
    return logits > boundary if kinds.are_scores else kinds.present(logits)


class Corrections(NamedTuple):
    """What the logits look like where they agree with the annotations.

    Attributes:
      boundary: midway between each concept's mean outputs where it is absent and where it is present.
      absent, present: its mean outputs where it is rightly read as each.
      annotations, logits, slopes: a linear regression of the outputs on the selected annotations.
    """

    kinds: Kinds
    selection: Selection
    boundary: Float[Array, " concepts"]
    absent: Float[Array, " concepts"]
    present: Float[Array, " concepts"]
    annotations: Float[Array, " selected"]
    logits: Float[Array, " concepts"]
    slopes: Float[Array, "selected concepts"]

    @classmethod
    def of(cls, data: Data, selection: Selection) -> Self:
        """Fitted to errors as well as correct rows, or every slice would look repairable."""
        kinds, weights = data.head.kinds, data.sample_weights
        logits, concepts = data.sample.rows.logits, data.sample.rows.concepts

        def mean(values: Array, counts: Array, otherwise: Any = 0) -> Array:
            total = weights @ counts.astype(weights.dtype)
            return jnp.where(total > 0, ratio(weights @ jnp.where(counts, values, 0), total), otherwise)

        boundary = jnp.zeros_like(logits[0])
        if kinds.are_scores:
            boundary = (mean(logits, concepts <= 0.5, kinds.off) + mean(logits, concepts > 0.5, kinds.on)) / 2
        is_misread = kinds.over_group("max", jnp.logical_or(*misreadings(kinds, boundary, logits, concepts)))
        absent = mean(logits, (concepts <= 0.5) & ~is_misread, kinds.off).astype(logits.dtype)
        present = mean(logits, (concepts > 0.5) & ~is_misread, kinds.on).astype(logits.dtype)

        targets = jnp.where(is_misread, jnp.where(concepts > 0.5, present, absent), logits)
        selected = selection.of(concepts, jnp.nan)
        annotations, centre = mean(selected, ~jnp.isnan(selected)), ratio(weights @ targets, weights.sum())
        unusual = jnp.nan_to_num(selected - annotations)
        # Relative to the number of rows, so that float32 can solve for annotations that repeat each other.
        ridge = (RIDGE + 1e-4 * weights.sum()) * jnp.eye(len(annotations), dtype=logits.dtype)
        factor = jnp.linalg.cholesky((unusual.T * weights) @ unusual + ridge, symmetrize_input=False)
        slopes = cho_solve((factor, True), (unusual.T * weights) @ (targets - centre))
        return cls(kinds, selection, boundary, absent, present, annotations, centre, slopes)

    def misreadings(self, row: Rows) -> tuple[Bool[Array, " concepts"], Bool[Array, " concepts"]]:
        return misreadings(self.kinds, self.boundary, row.logits, row.concepts)

    def misread(self, row: Rows) -> Bool[Array, " concepts"]:
        """The concepts that are read wrongly, with the rest of their groups."""
        return self.kinds.over_group("max", jnp.logical_or(*self.misreadings(row)))

    def __call__(self, row: Rows) -> Float[Array, "corrections concepts"]:
        """A row's logits after each of `NAMES`. A concept without an annotation stays as it is."""
        typical = jnp.where(row.concepts > 0.5, self.present, self.absent)
        unusual = jnp.nan_to_num(self.selection.of(row.concepts, jnp.nan) - self.annotations)
        fitted = self.logits + unusual @ self.slopes
        peers = jnp.where(self.misread(row._replace(logits=fitted)), typical, fitted)
        corrected = jnp.stack([typical, peers, jnp.where(self.misread(row), typical, row.logits)])
        return jnp.where(jnp.isnan(row.concepts), row.logits, corrected)
