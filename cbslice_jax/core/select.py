"""Step 1: the error-prone concepts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from cbslice_jax.core.config import Config
from cbslice_jax.core.heads import BaseHead
from cbslice_jax.core.rows import Sample
from cbslice_jax.core.support.blocks import rows_per_block, sum_blocks
from cbslice_jax.core.support.numerics import finite, ratio


class Selection(NamedTuple):
    """The concepts that slices are formed on.

    Attributes:
      concepts: their indices.
      active: which of those are in use.
      class_ectp: mean ECTP over each class's errors; zero for a class without errors.
    """

    concepts: Int[Array, " selected"]
    active: Bool[Array, " selected"]
    class_ectp: Float[Array, "classes concepts"]


def top_concepts(class_scores: Float[Array, "classes concepts"], per_class: int) -> Bool[Array, " concepts"]:
    """The union of each class's best concepts. A class whose scores are all zero adds none.

    >>> top_concepts(jnp.array([[0.1, 0.9, 0.2], [0.0, 0.0, 0.0]]), 2).tolist()
    [False, True, True]
    """
    concepts = class_scores.shape[1]
    scores, best = lax.top_k(class_scores, min(per_class, concepts))
    return ((best[..., None] == jnp.arange(concepts)[None, None]) & (scores[:, :1, None] > 0)).any((0, 1))


def select_concepts(head: BaseHead, sample: Sample, classes: int, config: Config) -> Selection:
    """Keeps the concepts with the highest mean ECTP among each class's errors."""
    concepts = sample.rows.logits.shape[1]
    capacity = concepts if config.concept_filter == "none" else min(concepts, config.max_concepts or concepts)
    per_class = config.concepts_per_class or (10 if classes == 2 else 3)
    keeps_all = config.concept_filter != "ectp" and capacity == concepts
    # A confident concept has almost no ECTP, even where flipping it would repair the error.
    adds_repair = config.concept_filter == "ectp+repair" and not keeps_all

    def scores(
        logits: Float[Array, " concepts"], label: Int[Array, ""], context: PyTree
    ) -> Float[Array, "kinds concepts"]:
        change = head.ectp(logits, context)
        if not adds_repair:
            return change[None]
        flipped = head.intervened(logits, jnp.where(logits > 0, *head.extremes).astype(logits.dtype), context)
        return jnp.stack([change, flipped[:, label] >= flipped.max(-1)])

    def class_totals(
        rows: PyTree, counted: Bool[Array, " block"]
    ) -> tuple[Float[Array, "kinds classes concepts"], Float[Array, " classes"]]:
        logits, labels, context = rows
        in_class = jax.nn.one_hot(jnp.where(counted, labels, -1), classes, dtype=logits.dtype)
        row_scores = jnp.nan_to_num(jax.vmap(scores)(logits, labels, context), posinf=0).astype(logits.dtype)
        return jnp.einsum("rc,rsk->sck", in_class, row_scores), in_class.sum(0)

    totals, errors = sum_blocks(
        class_totals,
        (finite(sample.rows.logits), sample.rows.labels, sample.context),
        count=sample.size,
        block=min(128, rows_per_block(head.elements_per_row(concepts, classes))),
    )
    class_ectp = ratio(totals[0], errors[:, None])
    if keeps_all:
        return Selection(jnp.arange(concepts, dtype=jnp.int32), jnp.ones(concepts, bool), class_ectp)

    chosen = top_concepts(totals.reshape(-1, concepts), per_class)
    share = ratio(totals.sum(1), totals.sum((1, 2))[:, None]).mean(0)
    kept = lax.top_k(chosen + share, capacity if adds_repair else min(capacity, classes * per_class))[1]
    # A head that no concept can move leaves nothing to choose by.
    return Selection(kept, chosen[kept] | adds_repair | ~chosen.any(), class_ectp)
