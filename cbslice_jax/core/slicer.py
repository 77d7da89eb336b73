"""The fitted slices as a function: the posterior that assigns a row."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from cbslice_jax.core.change import slice_change
from cbslice_jax.core.form.mixture import Mixture
from cbslice_jax.core.rows import Rows
from cbslice_jax.core.rules.seeds import Seeds
from cbslice_jax.core.select import Selection
from cbslice_jax.core.support.blocks import map_rows, rows_per_block, take
from cbslice_jax.core.support.numerics import IMPOSSIBLE, as_float, finite, full_precision
from cbslice_jax.core.support.shapes import check_classes, check_logits, check_shape
from cbslice_jax.core.support.sharding import per_device


def narrow(row: Rows, selection: Selection) -> Rows:
    """Keeps a row's selected concepts. Unused places get logit 0 and no annotation."""
    return row._replace(
        logits=jnp.where(selection.active, finite(row.logits[selection.concepts]), 0),
        concepts=jnp.where(selection.active, row.concepts[selection.concepts], jnp.nan),
    )


def annotation_states(concepts: Float[Array, "*shape"]) -> tuple[Float[Array, "*shape"], ...]:
    """How far each concept is annotated as present, as absent, or not at all."""
    unknown = jnp.isnan(concepts)
    return (
        jnp.where(unknown, 0, concepts),
        jnp.where(unknown, 0, 1 - concepts),
        unknown.astype(concepts.dtype),
    )


def expected_logits(
    concepts: Float[Array, " selected"], usual: Float[Array, "3 selected"]
) -> Float[Array, " selected"]:
    """The usual logits of a row with these annotations."""
    present, absent, unknown = annotation_states(concepts)
    return present * usual[0] + absent * usual[1] + unknown * usual[2]


class Verdict(NamedTuple):
    """One row's likeliest slice, its log-odds, and the row's mean squared distance from it."""

    slice: Int[Array, ""]
    log_odds: Float[Array, ""]
    distance: Float[Array, ""]


class Slicer(NamedTuple):
    """Everything that `assign` needs. A slice's score for a row is

        log weight + log prior + logit_weight · log N(h − usual logits for the row's annotations)

    With `Config.paper()` the prior and the usual logits are 0 and `logit_weight` is 1, which leaves
    the posterior of `mixture`.

    Attributes:
      selection: the concepts that the mixtures cover.
      mixture: the slices over raw logits, for rows without annotations. Unused slices have
        log-weight −10³⁰.
      residuals: the slices over logits less their usual values.
      usual: each concept's mean logit in each of the `annotation_states`.
      seeds: the rules that slices grew from, which give the prior.
      reach: a row that is farther than this from its likeliest slice belongs to none.
    """

    selection: Selection
    mixture: Mixture
    residuals: Mixture
    usual: Float[Array, "3 selected"]
    logit_weight: Float[Array, ""]
    seeds: Seeds
    reach: Float[Array, " slices"]

    def given(self, row: Rows) -> Mixture:
        """The slices over raw logits, given one row's annotations and label."""
        usual = expected_logits(narrow(row, self.selection).concepts, self.usual)
        is_blank = jnp.isnan(row.concepts).all()
        return Mixture(
            self.mixture.log_weights + self.seeds.log_prior(*self.seeds.claim(row)),
            jnp.where(is_blank, self.mixture.means, self.residuals.means + usual[None]),
            jnp.where(is_blank, self.mixture.variances, self.residuals.variances),
        )

    def scores(self, row: Rows) -> Float[Array, " slices"]:
        """One row's unnormalised log-posterior."""
        mixture = self.given(row)
        return mixture.log_weights + self.logit_weight * mixture.log_densities(
            narrow(row, self.selection).logits
        ).sum(-1)

    def verdict(self, row: Rows, scores: Float[Array, " slices"]) -> Verdict:
        best, mixture = scores.argmax().astype(jnp.int32), self.given(row)
        others = jax.nn.logsumexp(jnp.where(jnp.arange(len(scores)) == best, IMPOSSIBLE, scores))
        squares = (narrow(row, self.selection).logits - mixture.means[best]) ** 2 / mixture.variances[best]
        distance = squares.sum() / self.selection.active.sum()
        # A lone slice has no rival, so its most typical members count as the surest.
        log_odds = jnp.where(others > IMPOSSIBLE / 2, scores.max() - others, -distance)
        is_admitted = self.seeds.claim(row)[1] & (scores > IMPOSSIBLE / 2)
        return Verdict(jnp.where(is_admitted[best], best, -1), log_odds, distance)

    def ecsa(
        self,
        row: Rows,
        scores: Float[Array, " slices"],
        off: Float[Array, " selected"],
        on: Float[Array, " selected"],
    ) -> Float[Array, " selected"]:
        """ECSA over the posterior that assigns, with the row's annotations and label held fixed."""
        return slice_change(
            self.given(row), scores, narrow(row, self.selection).logits, off, on, self.logit_weight
        )

    def finished(
        self, size: Int[Array, " slices"], farthest: Float[Array, " slices"], order: Int[Array, " slices"]
    ) -> Self:
        """Drops the slices without members, sets each one's reach, and puts them in order."""
        log_weights = jnp.where(size > 0, self.mixture.log_weights, IMPOSSIBLE)
        per_slice: dict[str, Any] = {
            "mixture": self.mixture._replace(log_weights=log_weights),
            "residuals": self.residuals._replace(log_weights=log_weights),
            "seeds": self.seeds,
            # The fewer the members, the farther a new one may lie beyond them all.
            "reach": 1.5 * jnp.maximum(farthest, 2) * (1 + 4 / jnp.maximum(size, 1).astype(farthest.dtype)),
        }
        return self._replace(**take(per_slice, order))


def as_rows(
    concept_logits: ArrayLike,
    concepts: ArrayLike | None,
    labels: ArrayLike | None,
    predictions: ArrayLike | None,
    *,
    width: int | None = None,
) -> Rows:
    """Checks shapes, casts, and marks whatever is `None` as unknown."""
    check_logits(concept_logits, width)
    logits = as_float(concept_logits)
    check_shape("concepts", concepts, *logits.shape)
    check_classes("labels", labels, len(logits))
    check_classes("predictions", predictions, len(logits))

    def as_classes(values: ArrayLike | None) -> Int[Array, " rows"]:
        if values is None:
            return jnp.full_like(logits[:, 0], -1, jnp.int32)
        values = jnp.ravel(values)
        return jnp.where(values == values.astype(jnp.int32), values.astype(jnp.int32), -1)

    annotations = jnp.full_like(logits, jnp.nan) if concepts is None else jnp.asarray(concepts, logits.dtype)
    return Rows(logits, annotations, as_classes(labels), as_classes(predictions))


@jax.jit
@full_precision
def assign(
    slicer: Slicer,
    concept_logits: Float[ArrayLike, "rows concepts"],
    predictions: Int[ArrayLike, " rows"] | None = None,
    concepts: Float[ArrayLike, "rows concepts"] | None = None,
    labels: Int[ArrayLike, " rows"] | None = None,
) -> tuple[Int[Array, " rows"], Float[Array, " rows"]]:
    """Puts new rows into fitted slices, using whatever is known of them.

    Returns:
      Each row's slice and its log-odds. The slice is −1, with confidence 0, for a row that resembles
      none or whose prediction is known to be correct.
    """
    rows = as_rows(concept_logits, concepts, labels, predictions, width=slicer.selection.class_ectp.shape[1])

    def on_device(_: object, slicer: Slicer, rows: Rows) -> tuple[tuple[Array, Array], None]:
        def assign_row(row: Rows) -> tuple[Int[Array, ""], Float[Array, ""]]:
            best, log_odds, distance = slicer.verdict(row, slicer.scores(row))
            is_correct = (row.labels >= 0) & (row.labels == row.predictions)
            belongs = (best >= 0) & (distance <= slicer.reach[best]) & ~is_correct
            return jnp.where(belongs, best, -1), jnp.where(belongs, log_odds, 0)

        return map_rows(assign_row, rows, block=rows_per_block(slicer.mixture.means.size)), None

    return per_device(on_device, slicer, rows)[0]
