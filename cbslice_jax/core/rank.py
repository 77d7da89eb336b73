"""Step 4: slice informativeness."""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.scipy.special import entr
from jaxtyping import Array, Float, Int

from cbslice_jax.core.support.numerics import as_float, full_precision, ratio


class Coherence(NamedTuple):
    """Weighted sums over each slice's members, which add up across blocks and devices."""

    predictions: Float[Array, "slices classes"]
    directions: Float[Array, "slices concepts"]

    @classmethod
    def of(
        cls,
        membership: Float[Array, "rows slices"],
        logits: Float[Array, "rows concepts"],
        predictions: Int[Array, " rows"],
        num_classes: int,
    ) -> Self:
        one_hot = jax.nn.one_hot(predictions, num_classes, dtype=logits.dtype)
        return cls(membership.T @ one_hot, membership.T @ (logits / _length(logits)[:, None]))

    def informativeness(self, size_scale: float = 10.0) -> Float[Array, " slices"]:
        size = self.predictions.sum(-1)
        shares, centroid = (ratio(total, size[:, None]) for total in self)
        consistency = 1 - entr(jnp.maximum(shares, 1e-30)).sum(-1) / math.log(shares.shape[1])
        # The mean cosine between unit vectors and their centroid is the centroid's length.
        return -jnp.expm1(-size / size_scale) * (consistency + (1 + _length(centroid)) / 2) / 2


def _length(vectors: Float[Array, "rows concepts"]) -> Float[Array, " rows"]:
    return jnp.sqrt(jnp.maximum((vectors**2).sum(-1), 1e-24))


@full_precision
def informativeness(
    membership: Float[Array, "rows slices"],
    concept_logits: Float[Array, "rows concepts"],
    predictions: Int[Array, " rows"],
    num_classes: int,
    *,
    size_scale: float = 10.0,
) -> Float[Array, " slices"]:
    """SI = ρ · ½ · (MC + (1 + SC) / 2), in [0, 1]; zero for an empty slice.

    MC is how far the members agree on their prediction, SC the mean cosine between their logits
    and their centroid, and ρ = 1 − exp(−size / `size_scale`).

    Args:
      membership: each member's posterior for its own slice, and zero elsewhere; see `membership`.
    """
    return Coherence.of(membership, as_float(concept_logits), predictions, num_classes).informativeness(
        size_scale
    )
