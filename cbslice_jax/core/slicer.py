"""The fitted slices as a function: the posterior that assigns a row."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from cbslice_jax.core.data import Rows
from cbslice_jax.core.form.behaviour import Behaviour
from cbslice_jax.core.form.mixture import Mixture
from cbslice_jax.core.kinds import Kinds
from cbslice_jax.core.rules.rules import NOT_GIVEN
from cbslice_jax.core.select import Selection
from cbslice_jax.core.support.blocks import map_rows, rows_per_block, take
from cbslice_jax.core.support.numerics import IMPOSSIBLE, finite, first_largest, full_precision, namespace
from cbslice_jax.core.support.shapes import check_logits
from cbslice_jax.core.support.sharding import per_device


class Verdict(NamedTuple):
    """One row's likeliest slice or −1, its log-odds, and the row's mean squared distance from it."""

    slice: Int[Array, ""]
    log_odds: Float[Array, ""]
    distance: Float[Array, ""]

    @classmethod
    def of(cls, mixture: Mixture, point: Array, scores: Array, best: Array, dimensions: Array | int) -> Self:
        is_best = jnp.arange(len(scores)) == best
        others = jax.nn.logsumexp(jnp.where(is_best, IMPOSSIBLE, scores))
        _, means, variances = take(mixture, best)
        distance, own = ((point - means) ** 2 / variances).sum() / dimensions, take(scores, best)
        # A lone slice has no rival, so its most typical members count as the surest.
        log_odds = jnp.where(others > IMPOSSIBLE / 2, own - others, -distance)
        return cls(jnp.where(own > IMPOSSIBLE / 2, best, -1).astype(jnp.int32), log_odds, distance)


class Slicer(NamedTuple):
    """Everything that `assign` needs.

    Attributes:
      selection: the concepts that the slices cover.
      kinds: how they are read.
      mixture: the slices as Gaussians over those concepts' logits. Unused slices have log-weight −10³⁰.
      behaviour: the default's model, which assigns rows whose label and prediction are known.
      reach: a row that is farther than this from its likeliest slice belongs to none.
    """

    selection: Selection
    kinds: Kinds
    mixture: Mixture
    behaviour: Behaviour | None
    reach: Float[Array, " slices"]

    def scores(self, row: Rows) -> Float[Array, " components"]:
        """The unnormalised log-posterior of a row that is known as well as those that were fitted."""
        return self._scored(row)[1]

    def _scored(self, row: Rows) -> tuple[Float[Array, " features"], Float[Array, " components"]]:
        narrowed, model = self.selection.narrow(row, self.kinds), self.behaviour
        if model is None:
            return narrowed.logits, self.mixture.log_joint(narrowed.logits)
        features, meets = model.features(narrowed), model.prior.rules.matches(row.facts, row.labels)
        return features, model.mixture.expanded(features) + model.prior.given(row, meets)

    def fitted_verdict(self, row: Rows) -> Verdict:
        """The verdict by `scores`."""
        if (model := self.behaviour) is None:
            return self.plain_verdict(row)
        features, scores = self._scored(row)
        verdict = Verdict.of(model.mixture, features, scores, first_largest(scores), len(features))
        is_own = (model.component == verdict.slice) & (model.component >= 0)
        return verdict._replace(slice=jnp.where(is_own.any(), is_own.argmax().astype(jnp.int32), -1))

    def plain_verdict(self, row: Rows, given: Int[Array, ""] | None = None) -> Verdict:
        """The verdict by `mixture`, among the slices whose rule the row might meet; or on the `given` one."""
        logits = self.selection.narrow(row, self.kinds).logits
        scores = self.mixture.log_joint(logits)
        if (model := self.behaviour) is not None:
            is_open = model.prior.rules.matches(row.facts, row.labels, if_unknown=True)[model.component]
            scores = jnp.where(is_open, scores, IMPOSSIBLE)
        best = first_largest(scores) if given is None else given
        return Verdict.of(self.mixture, logits, scores, best, self.selection.active.sum())

    def verdict(self, row: Rows) -> Verdict:
        """The verdict on a new row, by whatever is known of it."""
        if self.behaviour is None:
            return self.plain_verdict(row)
        applies = self.behaviour.applies(row)
        return jax.tree.map(
            lambda a, b: jnp.where(applies, a, b), self.fitted_verdict(row), self.plain_verdict(row)
        )

    def reordered(self, order: Int[Any, " slices"], kept: Bool[Any, " slices"]) -> Self:
        """With the slices in this order, and without those of them that are not `kept`. In NumPy or JAX."""
        xp, (log_weights, means, variances) = namespace(order), (field[order] for field in self.mixture)
        model = self.behaviour and self.behaviour._replace(
            component=xp.where(kept, self.behaviour.component[order], -1)
        )
        mixture = Mixture(xp.where(kept, log_weights, IMPOSSIBLE), means, variances)
        return self._replace(mixture=mixture, behaviour=model, reach=self.reach[order])


@jax.jit
@full_precision
def assign(
    slicer: Slicer,
    concept_logits: Float[ArrayLike, "rows concepts"],
    predictions: Int[ArrayLike, " rows"] | None = None,
    concepts: Float[ArrayLike, "rows concepts"] | None = None,
    labels: Int[ArrayLike, " rows"] | None = None,
    metadata: Int[ArrayLike, "rows tests"] | None = None,
) -> tuple[Int[Array, " rows"], Float[Array, " rows"]]:
    """Puts new rows into fitted slices, using whatever is known of them.

    Returns:
      Each row's slice and its log-odds. The slice is −1, with confidence 0, for a row that resembles
      none or whose prediction is known to be correct.
    """
    check_logits(concept_logits, slicer.selection.class_ectp.shape[1])
    rows = Rows.checked(concept_logits, concepts, labels, predictions, metadata)
    if metadata is None:
        # A rule's metadata tests then all read this one column, as indices out of range do.
        rows = rows._replace(metadata=jnp.full_like(rows.labels, NOT_GIVEN, jnp.int8)[:, None])

    def on_device(_: object, slicer: Slicer, rows: Rows) -> tuple[tuple[Array, Array], None]:
        def assign_row(row: Rows) -> tuple[Int[Array, ""], Float[Array, ""]]:
            best, log_odds, distance = slicer.verdict(row._replace(logits=finite(row.logits)))
            is_correct = (row.labels >= 0) & (row.labels == row.predictions)
            belongs = (best >= 0) & (distance <= slicer.reach[best]) & ~is_correct
            return jnp.where(belongs, best, -1), jnp.where(belongs, log_odds, 0)

        return map_rows(assign_row, rows, block=rows_per_block(slicer.mixture.means.size // 4 + 1)), None

    return per_device(on_device, slicer, rows)[0]
