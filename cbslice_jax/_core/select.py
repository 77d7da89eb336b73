"""Step 1: the error-prone concepts."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from cbslice_jax._core.data import Data
from cbslice_jax._core.heads.kinds import Kinds
from cbslice_jax._core.rows import Rows
from cbslice_jax._core.support.blocks import rows_per_block, sum_blocks, sums_by
from cbslice_jax._core.support.numerics import ratio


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

    def of(self, values: Float[Array, "*rows concepts"], unused: float = 0) -> Float[Array, "*rows selected"]:
        """The selected columns, with `unused` in the places that are not in use."""
        return jnp.where(self.active, jnp.take(values, self.concepts, -1, mode="clip"), unused)

    def narrow(self, rows: Rows, kinds: Kinds) -> Rows:
        """The rows with only these concepts, as standard logits."""
        return rows._replace(
            logits=self.of(kinds.standard(rows.logits)), concepts=self.of(rows.concepts, jnp.nan)
        )

    def place(self, rows: Rows, kinds: Kinds) -> Rows:
        """The rows as patterns see them: narrowed, and with any embeddings in the logits' place."""
        narrowed = self.narrow(rows, kinds)
        return narrowed if rows.embeddings is None else narrowed._replace(logits=rows.embeddings)


def top_concepts(class_scores: Float[Array, "classes concepts"], per_class: int) -> Bool[Array, " concepts"]:
    """The union of each class's best concepts. A class whose scores are all zero adds none.

    >>> top_concepts(jnp.array([[0.1, 0.9, 0.2], [0.0, 0.0, 0.0]]), 2).tolist()
    [False, True, True]
    """
    concepts = class_scores.shape[1]
    scores, best = lax.top_k(class_scores, min(per_class, concepts))
    return ((best[..., None] == jnp.arange(concepts)[None, None]) & (scores[:, :1, None] > 0)).any((0, 1))


@dataclasses.dataclass(frozen=True, kw_only=True)
class SelectByECTP:
    """Keeps the concepts with the highest mean ECTP among each class's errors.

    Attributes:
      per_class: the paper's t_e; `None` is 3, or 10 with two classes.
      capacity: the most concepts to keep; `None` is no limit.
      fill: also keep those whose flip repairs errors, and then fill the capacity. A confident concept
        has almost no ECTP even where it is the cause, and a hidden cause leaves traces in all of them.
      max_errors: the most errors to look at; `None` is all.
    """

    per_class: int | None = None
    capacity: int | None = 128
    fill: bool = True
    max_errors: int | None = 2048

    def __call__(self, data: Data) -> Selection:
        head, classes, sample = data.head, data.num_classes, data.errors(self.max_errors)
        concepts = sample.rows.logits.shape[1]
        capacity, per_class = (
            min(concepts, self.capacity or concepts),
            self.per_class or (10 if classes == 2 else 3),
        )
        keeps_all = self.fill and capacity == concepts

        def scores(logits: Array, label: Int[Array, ""], context: PyTree) -> Float[Array, "kinds concepts"]:
            change = head.ectp(logits, context)
            if keeps_all or not self.fill:
                return change[None]
            flipped = head.intervened(logits, ~head.kinds.present(logits), context)
            return jnp.stack([change, flipped[:, label] >= flipped.max(-1)])

        def class_totals(rows: PyTree, counted: Bool[Array, " block"]) -> tuple[Array, Array]:
            row_scores = jnp.nan_to_num(jax.vmap(scores)(*rows), posinf=0).astype(rows[0].dtype)
            labels = jnp.where(counted, rows[1], -1)
            return sums_by(labels, row_scores, classes), sums_by(labels, counted.astype(jnp.int32), classes)

        totals, errors = sum_blocks(
            class_totals,
            (sample.rows.logits, sample.rows.labels, sample.context),
            count=sample.size,
            block=min(
                max(128, data.num_rows // 32), rows_per_block(head.elements_per_row(concepts, classes))
            ),
        )
        class_ectp = ratio(totals[:, 0], errors[:, None])
        if keeps_all:
            return Selection(jnp.arange(concepts, dtype=jnp.int32), jnp.ones(concepts, bool), class_ectp)

        chosen = top_concepts(totals.reshape(-1, concepts), per_class)
        share = ratio(totals.sum(0), totals.sum((0, 2))[:, None]).mean(0)
        kept = lax.top_k(chosen + share, capacity if self.fill else min(capacity, classes * per_class))[1]
        # A head that no concept can move leaves nothing to choose by.
        return Selection(kept, chosen[kept] | self.fill | ~chosen.any(), class_ectp)
