"""Ways to set a row's concepts to its annotations.

A head on logits or probabilities may read more from a concept than present or absent (leakage).
A correction that wipes this out breaks rows that were right, and its failure to repair proves nothing.
"""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, UInt32

from cbslice_jax._core.data import Data
from cbslice_jax._core.evidence.suspects import annotation_hashes
from cbslice_jax._core.heads.kinds import Kinds
from cbslice_jax._core.rows import Rows
from cbslice_jax._core.support.blocks import sums_by, take
from cbslice_jax._core.support.numerics import ratio

NAMES = ("typical", "peers", "misread")
"""Every concept to its typical logit, or to that of rows annotated alike; or only the misread ones."""
FEWEST_PEERS = 5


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
      noise: the share of its annotations that contradict a sure reading in a correct row. A reading is sure
        if it lies beyond `absent` or `present`.
      patterns, peers: the sorted hashes of the rows' annotations, and the mean outputs that are read rightly
        in the rows with each; NaN where those are few.
    """

    kinds: Kinds
    boundary: Float[Array, " concepts"]
    absent: Float[Array, " concepts"]
    present: Float[Array, " concepts"]
    noise: Float[Array, " concepts"]
    patterns: UInt32[Array, " sampled"]
    peers: Float[Array, "sampled concepts"]

    @classmethod
    def of(cls, data: Data) -> Self:
        """Fitted to errors as well as correct rows, or every slice would look repairable."""
        kinds, weights = data.head.kinds, data.sample_weights
        logits, concepts = data.sample.rows.logits, data.sample.rows.concepts

        def mean(values: Array, counts: Array, otherwise: Any = 0) -> Array:
            total = weights @ counts.astype(weights.dtype)
            return jnp.where(total > 0, ratio(weights @ jnp.where(counts, values, 0), total), otherwise)

        boundary = jnp.zeros_like(logits[0])
        if kinds.are_scores:
            boundary = (mean(logits, concepts <= 0.5, kinds.off) + mean(logits, concepts > 0.5, kinds.on)) / 2
        disagrees = jnp.logical_or(*misreadings(kinds, boundary, logits, concepts))
        is_misread = kinds.over_group("max", disagrees)
        absent = mean(logits, (concepts <= 0.5) & ~is_misread, kinds.off).astype(logits.dtype)
        present = mean(logits, (concepts > 0.5) & ~is_misread, kinds.on).astype(logits.dtype)
        is_sure = ((logits <= absent) | (logits >= present)) & ~jnp.isnan(concepts)
        counts, slips = is_sure & data.sample.is_correct[:, None], disagrees.astype(logits.dtype)
        # An encoder's mistakes come several to a row, so only the rows that are best on other concepts count.
        others = slips.sum(1, keepdims=True) - slips
        for _ in range(2):
            counts &= others <= mean(others, counts)
        noise = mean(slips, counts)

        patterns = annotation_hashes(concepts)
        ordered = jnp.sort(patterns)
        is_right = ~is_misread & ~jnp.isnan(concepts) & data.sample.is_real[:, None]
        terms = jnp.hstack([jnp.where(is_right, logits, 0), is_right, data.sample.is_real[:, None]])
        sums = sums_by(jnp.searchsorted(ordered, patterns), terms, len(ordered))
        totals, right, rows = jnp.split(sums, [len(absent), 2 * len(absent)], 1)
        peers = jnp.where((rows >= FEWEST_PEERS) & (4 * right >= rows), ratio(totals, right), jnp.nan)
        return cls(kinds, boundary, absent, present, noise, ordered, peers)

    def misreadings(self, row: Rows) -> tuple[Bool[Array, " concepts"], Bool[Array, " concepts"]]:
        return misreadings(self.kinds, self.boundary, row.logits, row.concepts)

    def misread(self, row: Rows) -> Bool[Array, " concepts"]:
        """The concepts that are read wrongly, with the rest of their groups."""
        return self.kinds.over_group("max", jnp.logical_or(*self.misreadings(row)))

    def __call__(self, row: Rows) -> tuple[Float[Array, "corrections concepts"], Bool[Array, " corrections"]]:
        """A row's logits after each of `NAMES`, and whether each applies. Unannotated concepts stay."""
        typical = jnp.where(row.concepts > 0.5, self.present, self.absent)
        own = annotation_hashes(row.concepts)
        pattern, peers = take((self.patterns, self.peers), jnp.searchsorted(self.patterns, own))
        has_peers = (pattern == own) & (jnp.isnan(row.concepts) | ~jnp.isnan(peers)).all()
        peers = jnp.where(has_peers, peers, typical)
        corrected = jnp.stack([typical, peers, jnp.where(self.misread(row), typical, row.logits)])
        return jnp.where(jnp.isnan(row.concepts), row.logits, corrected), jnp.array([True, has_peers, True])
