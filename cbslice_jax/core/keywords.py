"""Step 3: the concepts that explain each slice."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import lax, nn
from jaxtyping import Array, Bool, Float, Int

from cbslice_jax.core.numerics import full_precision, ratio

NEGLIGIBLE_ECSA = 1e-6
"""Below this, a mean ECSA is rounding error in float32."""


class Keywords(NamedTuple):
    """Each slice's concepts with the highest ECSA, best first.

    Attributes:
      concept: the concept's index; −1 for an unused place.
      ecsa: its mean ECSA over the members.
      predicted: its mean predicted probability. Above 0.5, the model sees it.
      actual: its mean annotation; −1 where no member is annotated.
    """

    concept: Int[Array, "slices keywords"]
    ecsa: Float[Array, "slices keywords"]
    predicted: Float[Array, "slices keywords"]
    actual: Float[Array, "slices keywords"]


def membership(posterior: Float[Array, "rows slices"]) -> Float[Array, "rows slices"]:
    """Each row's posterior for its own slice, which is the likeliest, and zero for the others."""
    return posterior * nn.one_hot(posterior.argmax(-1), posterior.shape[-1], dtype=posterior.dtype)


class Profile(NamedTuple):
    """Weighted sums over each slice's members, which add up across blocks and devices."""

    size: Float[Array, "slices concepts"]
    ecsa: Float[Array, "slices concepts"]
    predicted: Float[Array, "slices concepts"]
    actual: Float[Array, "slices concepts"]
    annotated: Float[Array, "slices concepts"]

    @classmethod
    def of(
        cls,
        membership: Float[Array, "rows slices"],
        ecsa: Float[Array, "rows concepts"],
        logits: Float[Array, "rows concepts"],
        concepts: Float[Array, "rows concepts"],
    ) -> Self:
        values = [
            jnp.ones_like(ecsa),
            ecsa,
            nn.sigmoid(logits),
            jnp.nan_to_num(concepts),
            ~jnp.isnan(concepts),
        ]
        return cls(*jnp.split(membership.T @ jnp.concatenate(values, 1), len(values), 1))

    def keywords(self, count: int, active: Bool[Array, " concepts"] | bool = True) -> Keywords:
        ecsa, predicted = ratio(self.ecsa, self.size), ratio(self.predicted, self.size)
        ecsa = jnp.where(ecsa > NEGLIGIBLE_ECSA, ecsa, 0)
        actual = jnp.where(self.annotated > 0, ratio(self.actual, self.annotated), -1)
        # Where no intervention moves a slice, the concepts that set it apart break the tie.
        unusual = jnp.abs(predicted - ratio(self.predicted.sum(0), self.size.sum(0))[None])
        usable = jnp.broadcast_to(active, ecsa.shape) & (self.size > 0)
        score = jnp.where(usable, jnp.where(ecsa > 0, ecsa, unusual - 1), -2)
        concept = lax.top_k(score, min(count, score.shape[1]))[1]
        usable, *means = jnp.take_along_axis(jnp.stack([usable, ecsa, predicted, actual]), concept[None], 2)
        return Keywords(jnp.where(usable > 0, concept, -1), *means)


@full_precision
def keywords(
    membership: Float[Array, "rows slices"],
    ecsa: Float[Array, "rows concepts"],
    concept_logits: Float[Array, "rows concepts"],
    concepts: Float[Array, "rows concepts"],
    *,
    count: int = 5,
) -> Keywords:
    """Averages ECSA over each slice's members, and keeps the top `count` concepts."""
    return Profile.of(membership, ecsa, concept_logits, concepts).keywords(count)
