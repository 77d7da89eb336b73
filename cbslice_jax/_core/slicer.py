"""The fitted slices as functions: which rows each covers, and the posterior that assigns an error."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from cbslice_jax._core.heads.kinds import Kinds
from cbslice_jax._core.mixture.density import Mixture
from cbslice_jax._core.patterns.behaviour import Behaviour
from cbslice_jax._core.patterns.projection import Projection
from cbslice_jax._core.patterns.regions import NOWHERE, Regions
from cbslice_jax._core.rows import Rows
from cbslice_jax._core.rules.rules import NOT_GIVEN, Rules
from cbslice_jax._core.select import Selection
from cbslice_jax._core.support.blocks import map_rows, rows_per_block, take
from cbslice_jax._core.support.numerics import IMPOSSIBLE, finite, full_precision
from cbslice_jax._core.support.shapes import check_logits, check_shape
from cbslice_jax._core.support.sharding import per_device


class Verdict(NamedTuple):
    """One row's likeliest slice or −1, its log-odds, and the row's mean squared distance from it."""

    slice: Int[Array, ""]
    log_odds: Float[Array, ""]
    distance: Float[Array, ""]

    @classmethod
    def of(cls, scores: Array, distances: Array, slices: int, best: Array | None = None) -> Self:
        """The verdict on the likeliest component, or on the one given. Those past the slices hold none."""
        best = scores.argmax() if best is None else best
        others = jax.nn.logsumexp(jnp.where(jnp.arange(len(scores)) == best, IMPOSSIBLE, scores))
        own, distance = take((scores, distances), best)
        # A lone slice has no rival, so its most typical members count as the surest.
        log_odds = jnp.where(others > IMPOSSIBLE / 2, own - others, -distance)
        is_slice = (own > IMPOSSIBLE / 2) & (best < slices)
        return cls(jnp.where(is_slice, best, -1).astype(jnp.int32), log_odds, distance)


def gaussian_scores(
    mixture: Mixture, point: Float[Array, " d"], dimensions: Array | int
) -> tuple[Float[Array, " slices"], Float[Array, " slices"]]:
    """A point's unnormalised log-posterior, and its mean squared distance from each component."""
    return mixture.log_joint(point), ((point - mixture.means) ** 2 / mixture.variances).sum(1) / dimensions


class Slicer(NamedTuple):
    """Everything that `covers` and `assign` need.

    Attributes:
      selection: the concepts that the slices cover.
      kinds: how they are read.
      mixture: the slices as Gaussians over those concepts' logits. Unused slices have log-weight −10³⁰.
      behaviour: the default's model, which assigns rows in place of `mixture`.
      reach: a row that is farther than this from its likeliest slice belongs to none.
      rules, regions: each slice's definition is its rule, or else its region.
      projection: takes embeddings to the axes that the patterns lie on; `None` if they lie in the logits.
    """

    selection: Selection
    kinds: Kinds
    mixture: Mixture
    behaviour: Behaviour | None
    reach: Float[Array, " slices"]
    rules: Rules
    regions: Regions
    projection: Projection | None = None

    @full_precision
    def scores(self, row: Rows) -> Float[Array, " components"]:
        """A row's unnormalised log-posterior."""
        return self._scored(row)[0]

    def _scored(self, row: Rows) -> tuple[Float[Array, " components"], Float[Array, " components"]]:
        if self.behaviour is None:
            logits = self.selection.narrow(row, self.kinds).logits
            return gaussian_scores(self.mixture, logits, self.selection.active.sum())
        return self.behaviour.scores(row, self.selection.place(row, self.kinds))

    def verdict(self, row: Rows, given: Int[Array, ""] | None = None) -> Verdict:
        """The verdict on a row by whatever is known of it, or on its `given` slice."""
        return Verdict.of(*self._scored(row), len(self.reach), given)

    def covers(self, row: Rows) -> Bool[Array, " slices"]:
        """Which slices' definitions a row meets."""
        in_region = self.regions.contain(self.selection.place(row, self.kinds).logits)
        return jnp.where(self.rules.is_empty, in_region, self.rules.matches(row.facts, row.labels))

    def reordered(self, order: Int[Array, " slices"], kept: Bool[Array, " slices"]) -> Self:
        """With the slices in this order, and without those of them that are not `kept`."""

        def ordered(mixture: Mixture, order: Array, kept: Array) -> Mixture:
            log_weights, means, variances = take(mixture, order)
            return Mixture(jnp.where(kept, log_weights, IMPOSSIBLE), means, variances)

        model = self.behaviour and self.behaviour._replace(
            mixture=ordered(self.behaviour.mixture, jnp.append(order, len(order)), jnp.append(kept, True)),
            rules=take(self.behaviour.rules, order),
            precedence=take(self.behaviour.precedence, order),
            grip=take(self.behaviour.grip, order),
            slips=take(self.behaviour.slips, order),
        )
        centre, edge, reach, rules = take(
            (self.regions.centre, self.regions.edge, self.reach, self.rules), order
        )
        regions = Regions(self.regions.outlook, centre, jnp.where(kept, edge, NOWHERE))
        mixture = ordered(self.mixture, order, kept)
        return self._replace(mixture=mixture, behaviour=model, reach=reach, rules=rules, regions=regions)


def _new_rows(
    slicer: Slicer, embeddings: ArrayLike | None, concept_logits: ArrayLike, *known: ArrayLike | None
) -> Rows:
    check_logits(concept_logits, slicer.selection.class_ectp.shape[1])
    rows = Rows.checked(concept_logits, *known)
    if (projection := slicer.projection) is not None:
        if embeddings is None:
            raise ValueError("These slices were formed in `embeddings`: give those of the new rows too.")
        check_shape("embeddings", embeddings, len(rows.logits), len(projection.centre))
        rows = rows._replace(embeddings=jnp.asarray(embeddings, rows.logits.dtype)).projected(projection)
    elif embeddings is not None:
        raise ValueError("These slices were formed without `embeddings`: leave them out.")
    if rows.metadata is None:
        # A rule's metadata tests then all read this one column, as indices out of range do.
        rows = rows._replace(metadata=jnp.full_like(rows.labels, NOT_GIVEN, jnp.int8)[:, None])
    return rows


def covered_rows(slicer: Slicer, rows: Rows) -> Bool[Array, "rows slices"]:
    """`Slicer.covers` for this device's rows."""
    block = rows_per_block(max(rows.logits.shape[1], len(slicer.reach)))
    return map_rows(lambda row: slicer.covers(row._replace(logits=finite(row.logits))), rows, block=block)


@jax.jit
@full_precision
def covers(
    slicer: Slicer,
    concept_logits: Float[ArrayLike, "rows concepts"],
    concepts: Float[ArrayLike, "rows concepts"] | None = None,
    labels: Int[ArrayLike, " rows"] | None = None,
    embeddings: Float[ArrayLike, "rows width"] | None = None,
    metadata: Int[ArrayLike, "rows tests"] | None = None,
) -> Bool[Array, "rows slices"]:
    """Which rows each slice covers, right or wrong. A row may be in several.

    A pattern's region needs only the logits, or the embeddings if it was formed in those.
    A rule covers nothing where its facts are unknown.
    """
    rows = _new_rows(slicer, embeddings, concept_logits, concepts, labels, None, metadata)
    return per_device(lambda _, slicer, rows: (covered_rows(slicer, rows), None), slicer, rows)[0]


@jax.jit
@full_precision
def assign(
    slicer: Slicer,
    concept_logits: Float[ArrayLike, "rows concepts"],
    predictions: Int[ArrayLike, " rows"] | None = None,
    concepts: Float[ArrayLike, "rows concepts"] | None = None,
    labels: Int[ArrayLike, " rows"] | None = None,
    metadata: Int[ArrayLike, "rows tests"] | None = None,
    embeddings: Float[ArrayLike, "rows width"] | None = None,
) -> tuple[Int[Array, " rows"], Float[Array, " rows"]]:
    """Puts new rows into fitted slices, using whatever is known of them.

    Returns:
      Each row's slice and its log-odds. The slice is −1, with confidence 0, for a row that resembles
      none or whose prediction is known to be correct.
    """
    rows = _new_rows(slicer, embeddings, concept_logits, concepts, labels, predictions, metadata)

    def on_device(_: object, slicer: Slicer, rows: Rows) -> tuple[tuple[Array, Array], None]:
        def assign_row(row: Rows) -> tuple[Int[Array, ""], Float[Array, ""]]:
            best, log_odds, distance = slicer.verdict(row._replace(logits=finite(row.logits)))
            is_correct = (row.labels >= 0) & (row.labels == row.predictions)
            belongs = (best >= 0) & (distance <= slicer.reach[best]) & ~is_correct
            return jnp.where(belongs, best, -1), jnp.where(belongs, log_odds, 0)

        return map_rows(assign_row, rows, block=rows_per_block(slicer.mixture.means.size // 8 + 1)), None

    return per_device(on_device, slicer, rows)[0]
