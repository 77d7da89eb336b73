"""Step 3: the concepts that explain each slice."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import lax, nn
from jaxtyping import Array, Bool, Float, Int

from cbslice_jax.core.support.numerics import full_precision, ratio

NEGLIGIBLE_ECSA = 0.05
"""Interventions this weak move next to no member out of a slice."""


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

    def keywords(
        self,
        count: int,
        active: Bool[Array, " concepts"] | bool = True,
        in_rule: Bool[Array, "slices concepts"] | None = None,
    ) -> Keywords:
        """The `count` active concepts with the highest mean ECSA.

        Given `in_rule`, concepts with a `NEGLIGIBLE_ECSA` count as tied. Those in the slice's rule
        win the tie, and then those whose predicted value sets the slice apart.
        """
        ecsa, predicted = ratio(self.ecsa, self.size), ratio(self.predicted, self.size)
        actual = jnp.where(self.annotated > 0, ratio(self.actual, self.annotated), -1)
        score = ecsa
        if in_rule is not None:
            unusual = jnp.abs(predicted - ratio(self.predicted.sum(0), self.size.sum(0))[None])
            score = jnp.where(ecsa > NEGLIGIBLE_ECSA, 2 + ecsa, in_rule + unusual)
        usable = jnp.broadcast_to(active, ecsa.shape) & (self.size > 0)
        count = min(count, ecsa.shape[1])
        is_kept = nn.one_hot(
            lax.top_k(jnp.where(usable, score, -1), count)[1], ecsa.shape[1], dtype=bool
        ).any(1)
        ecsa, concept = lax.top_k(jnp.where(usable & is_kept, ecsa, -1), count)
        means = jnp.take_along_axis(jnp.stack([predicted, actual]), concept[None], 2)
        return Keywords(jnp.where(ecsa >= 0, concept, -1), jnp.maximum(ecsa, 0), *means)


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
