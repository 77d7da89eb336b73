"""The fitted slices as a function: the posterior that assigns a row."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from cbslice_jax.core.blocks import map_rows, rows_per_block
from cbslice_jax.core.divergence import expected_change, kl
from cbslice_jax.core.mixture import Mixture
from cbslice_jax.core.numerics import IMPOSSIBLE, as_float, finite, full_precision
from cbslice_jax.core.rows import Rows
from cbslice_jax.core.rules import Rules
from cbslice_jax.core.selection import Selection
from cbslice_jax.core.shapes import check_classes, check_logits, check_shape
from cbslice_jax.core.sharding import per_device

RULE_PENALTY = 16.0
"""The log-odds that a slice loses where the rules say that the row belongs elsewhere."""


def tags(row: Rows, classes: int) -> Float[Array, " tags"]:
    """A row's one-hot facts: concepts predicted present and absent, annotated so, and its classes."""
    predicted = row.logits > 0
    annotated = jnp.nan_to_num(jnp.stack([row.concepts, 1 - row.concepts])).ravel()
    one_hot = (jnp.arange(classes) == index for index in (row.labels, row.predictions))
    return jnp.concatenate([predicted, ~predicted, annotated, *one_hot], dtype=row.logits.dtype)


def tag_families(concepts: int, classes: int) -> tuple[int, ...]:
    """Numbers the `tags` so that those which exclude one another share a number."""
    predicted, annotated = tuple(range(concepts)), tuple(range(concepts, 2 * concepts))
    return 2 * predicted + 2 * annotated + (-1,) * classes + (-2,) * classes


def narrow(row: Rows, selection: Selection) -> Rows:
    """Keeps a row's selected concepts. Unused places get logit 0 and no annotation."""
    return row._replace(
        logits=jnp.where(selection.active, finite(row.logits[selection.concepts]), 0),
        concepts=jnp.where(selection.active, row.concepts[selection.concepts], jnp.nan),
    )


class Verdict(NamedTuple):
    """One row's likeliest slice, its log-odds, and the row's mean squared distance from it."""

    slice: Int[Array, ""]
    log_odds: Float[Array, ""]
    distance: Float[Array, ""]


class Slicer(NamedTuple):
    """Everything that `assign` needs. A slice's score for a row is

        log weight + logit_weight · log N(h) + tags · log_rates − RULE_PENALTY · [rules disagree]

    With `Config.paper()`, only the first two terms are in use, and `logit_weight` is 1.

    Attributes:
      selection: the concepts that the mixture covers.
      mixture: the slices, over those concepts' raw logits. Unused slices have log-weight −10³⁰.
      log_rates: each slice's weighted log-probability of each of the `tags`.
      seeds: the rule that each slice grew from; empty for a slice found by EM.
      reach: a row that is farther than this from its likeliest slice belongs to none.
    """

    selection: Selection
    mixture: Mixture
    logit_weight: Float[Array, ""]
    log_rates: Float[Array, "slices tags"]
    seeds: Rules
    reach: Float[Array, " slices"]

    def admits(self, row: Rows) -> Bool[Array, " slices"]:
        """The slices whose rule the row may meet; those without a rule, if it meets none."""
        meets, may_meet = self.seeds.judge(row.concepts, row.labels)
        return jnp.where(meets.any(), jnp.arange(len(meets)) == meets.argmax(), may_meet) & (
            self.mixture.log_weights > IMPOSSIBLE
        )

    def scores(self, row: Rows) -> Float[Array, " slices"]:
        """One row's unnormalised log-posterior."""
        narrowed = narrow(row, self.selection)
        log_density = self.mixture.log_densities(narrowed.logits).sum(-1)
        log_tags = self.log_rates @ tags(narrowed, len(self.selection.class_ectp))
        return (
            self.mixture.log_weights
            + self.logit_weight * log_density
            + log_tags
            - RULE_PENALTY * ~self.admits(row)
        )

    def verdict(self, row: Rows, scores: Float[Array, " slices"]) -> Verdict:
        best = scores.argmax().astype(jnp.int32)
        others = jax.nn.logsumexp(jnp.where(jnp.arange(len(scores)) == best, IMPOSSIBLE, scores))
        squares = (
            narrow(row, self.selection).logits - self.mixture.means[best]
        ) ** 2 / self.mixture.variances[best]
        distance = squares.sum() / self.selection.active.sum()
        # A lone slice has no rival, so its most typical members count as the surest.
        log_odds = jnp.where(others > IMPOSSIBLE / 2, scores.max() - others, -distance)
        return Verdict(jnp.where(self.admits(row).any(), best, -1), log_odds, distance)

    def ecsa(
        self,
        row: Rows,
        scores: Float[Array, " slices"],
        off: Float[Array, " selected"],
        on: Float[Array, " selected"],
    ) -> Float[Array, " selected"]:
        """ECSA over the posterior that assigns, with the row's annotations and classes held fixed."""
        logits, before = narrow(row, self.selection).logits, jax.nn.log_softmax(scores)
        present, absent, _ = jnp.split(self.log_rates.T, [len(logits), 2 * len(logits)])

        def divergence(values: Float[Array, " selected"]) -> Float[Array, " selected"]:
            flip = (values > 0).astype(logits.dtype) - (logits > 0)
            shifts = self.logit_weight * self.mixture.shifts(logits, values) + flip[:, None] * (
                present - absent
            )
            return kl(before[None] + shifts, before)

        return expected_change(divergence, logits, off, on)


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
