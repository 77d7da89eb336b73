"""Step 4: a score for each slice. The highest ranks first."""

import math

import jax
import jax.numpy as jnp
from jax.scipy.special import entr
from jaxtyping import Array, Float, Int

from cbslice_jax._core.data import Data
from cbslice_jax._core.explain import Explanation
from cbslice_jax._core.members import Members
from cbslice_jax._core.support.numerics import as_float, full_precision, length, ratio, shares_of, unit
from cbslice_jax._core.support.sharding import on_any_mesh

SIZE_SCALE = 10.0
PURITY = 0.5
"""A fix is better aimed where more rows fail, so gain grows with this power of the error rate."""
UNCONFIRMED = 0.5
"""An error counts this much where its slice may be chance."""


def _informativeness(
    predictions: Float[Array, "slices classes"], direction: Float[Array, "slices concepts"], size_scale: float
) -> Float[Array, " slices"]:
    size = predictions.sum(-1)
    shares = jnp.maximum(ratio(predictions, size[:, None]), 1e-30)
    consistency = 1 - entr(shares).sum(-1) / math.log(shares.shape[1])
    # The mean cosine between unit vectors and their centroid is the centroid's length.
    return -jnp.expm1(-size / size_scale) * (consistency + (1 + length(direction)[:, 0]) / 2) / 2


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
    direction = ratio(membership.T @ unit(logits), counts.sum(1, keepdims=True))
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
    """The errors that one fix should remove, with those of a slice that is not confirmed at a half.

    For a rule, those beyond the usual rate, less those that other slices account for. For a
    pattern, its members times how closely they agree in direction.
    """
    tested = explanation.confirmation
    assert tested is not None
    sample, slicer, dtype = data.sample, members.slicer, tested.error_rate.dtype
    worth, in_sample = jnp.where(tested.confirmed, 1, UNCONFIRMED), members.in_sample.astype(dtype)
    meets = explanation.rules.matches(sample.rows.facts, sample.rows.labels).T & sample.is_error
    is_left = jnp.where(
        members.in_sample, 1, 1 - jnp.where(tested.confirmed, 1, 1 - UNCONFIRMED**2) @ in_sample
    )
    excess = (tested.error_rate - tested.usual_rate) * explanation.rule_rows
    by_rule = excess * (shares_of(meets, dtype) * is_left).sum(1)
    units = unit(members.view(slicer.selection.place(sample.rows, slicer.kinds)))
    by_pattern = members.size * length(shares_of(members.in_sample, units.dtype) @ units)[:, 0]
    return worth * tested.error_rate**PURITY * jnp.where(explanation.rules.is_empty, by_pattern, by_rule)
