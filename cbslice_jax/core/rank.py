"""Step 4: a score for each slice. The highest ranks first."""

import math

import jax
import jax.numpy as jnp
from jax.scipy.special import entr
from jaxtyping import Array, Float, Int

from cbslice_jax.core.data import Data
from cbslice_jax.core.explain import Explanation
from cbslice_jax.core.members import Members
from cbslice_jax.core.support.numerics import as_float, full_precision, ratio
from cbslice_jax.core.support.sharding import on_any_mesh

SIZE_SCALE = 10.0
CHANCE_COHERENCE = 1.3
"""Clustering pure noise in d dimensions gives a coherence of about this / √d."""


def _length(vectors: Float[Array, "rows concepts"]) -> Float[Array, " rows"]:
    return jnp.sqrt(jnp.maximum((vectors**2).sum(-1), 1e-24))


def _informativeness(
    predictions: Float[Array, "slices classes"], direction: Float[Array, "slices concepts"], size_scale: float
) -> Float[Array, " slices"]:
    size = predictions.sum(-1)
    shares = jnp.maximum(ratio(predictions, size[:, None]), 1e-30)
    consistency = 1 - entr(shares).sum(-1) / math.log(shares.shape[1])
    # The mean cosine between unit vectors and their centroid is the centroid's length.
    return -jnp.expm1(-size / size_scale) * (consistency + (1 + _length(direction)) / 2) / 2


@on_any_mesh
@full_precision
def informativeness(
    membership: Float[Array, "rows slices"],
    concept_logits: Float[Array, "rows concepts"],
    predictions: Int[Array, " rows"],
    num_classes: int,
    *,
    size_scale: float = SIZE_SCALE,
) -> Float[Array, " slices"]:
    """SI = ρ · ½ · (MC + (1 + SC) / 2), in [0, 1]; zero for an empty slice.

    MC is how far the members agree on their prediction, SC the mean cosine between their logits
    and their centroid, and ρ = 1 − exp(−size / `size_scale`).

    Args:
      membership: each member's posterior for its own slice, and zero elsewhere; see `membership`.
    """
    logits = as_float(concept_logits)
    counts = membership.T @ jax.nn.one_hot(predictions, num_classes, dtype=logits.dtype)
    direction = ratio(membership.T @ (logits / _length(logits)[:, None]), counts.sum(1, keepdims=True))
    return _informativeness(counts, direction, size_scale)


def rank_by_informativeness(
    data: Data, members: Members, explanation: Explanation
) -> Float[Array, " slices"]:
    """The paper's SI."""
    return _informativeness(members.weighted_predictions, members.direction, SIZE_SCALE)


def rank_by_evidence(data: Data, members: Members, explanation: Explanation) -> Float[Array, " slices"]:
    """How clearly a slice's rule fails more often than the other rows. The rest follow by SI."""
    evidence = explanation.evidence
    return jnp.where(evidence > 0, 1 + evidence, rank_by_informativeness(data, members, explanation))


def rank_by_gain(data: Data, members: Members, explanation: Explanation) -> Float[Array, " slices"]:
    """The errors that one fix should remove.

    For a rule, those beyond the usual rate. For a pattern, its errors times its coherence beyond chance.
    """
    model, usual_rate = members.slicer.behaviour, data.num_errors / jnp.maximum(data.class_sizes.sum(), 1)
    has_rule, coherence = explanation.evidence > 0, _length(members.direction) ** 2
    if model is not None:
        has_rule, coherence = model.rule_numbers[model.component].any(1), model.coherence[model.component]
    chance = jnp.minimum(CHANCE_COHERENCE / jnp.sqrt(members.slicer.selection.active.sum()), 0.9)
    excess = jnp.where(
        has_rule & (explanation.rule_rows > 0), members.size - usual_rate * explanation.rule_rows, 0
    )
    return jnp.maximum(excess, members.size * jnp.maximum((coherence - chance) / (1 - chance), 0.02))
