"""What `discover` returns."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from cbslice_jax._core.data import Data, Status
from cbslice_jax._core.evidence.causes import Diagnosis, Harm
from cbslice_jax._core.explain import Explanation, Keywords
from cbslice_jax._core.fit import Fit
from cbslice_jax._core.members import Members
from cbslice_jax._core.mixture.density import Mixture
from cbslice_jax._core.mixture.loss import Losses
from cbslice_jax._core.rank import rank_by_informativeness
from cbslice_jax._core.rules.rules import Rules
from cbslice_jax._core.select import Selection
from cbslice_jax._core.slicer import Slicer, covered_rows
from cbslice_jax._core.support.blocks import sums_by, take
from cbslice_jax._core.support.shapes import check_shape

SHOWN_SLICES = 10


class Diagnostics(NamedTuple):
    """How the fit went.

    Attributes:
      losses: the mean of each term over each epoch.
      num_errors: how many rows are misclassified.
      num_fitted: how many of them the mixture was fitted to.
      harm: the share of correct rows that each way of correcting concepts breaks, and whether it is used.
      annotation_noise: for each concept, the share of annotations that contradict a sure reading in a
        correct row.
      boundary: for a head on scores, the score above which each concept counts as seen.
    """

    losses: Losses
    num_errors: Int[Array, ""]
    num_fitted: Int[Array, ""]
    harm: Harm
    annotation_noise: Float[Array, " concepts"]
    boundary: Float[Array, " concepts"]


class Slices(NamedTuple):
    """The result of `discover`. Per-slice arrays are in rank order, with the `active` ones first.

    Attributes:
      assignment: each row's slice; −1 for a correct row or no slice.
      confidence: the log-odds of that slice against the others; 0 without a slice.
      predictions: each row's predicted class.
      status: `Status` flags; 0 if all is well.
      active: which slices are in use.
      size: how many members each has. A rule has none if other slices hold all its errors.
      informativeness: the paper's SI.
      evidence: how clearly its rule fails more often than the other rows, as a penalised
        log-likelihood ratio; 0 for a slice without one.
      label, prediction: the commonest among the members.
      keywords: the concepts that explain it.
      rules: a short description in annotations, metadata and label; empty where there is none.
      slicer: finds the slices among new rows; see `covers` and `assign`.
      covered: which slices' definitions each row meets, whether it is right or wrong.
      suspect_labels: the misclassified rows whose label is probably wrong.
      p_value, confirmed, error_rate, error_rate_interval, usual_rate: see `steps.Confirmation`.
      cause: a `Cause`.
      diagnosis: the evidence for it; see `steps.Diagnosis`.
    """

    assignment: Int[Array, " rows"]
    confidence: Float[Array, " rows"]
    predictions: Int[Array, " rows"]
    status: Int[Array, ""]
    active: Bool[Array, " slices"]
    size: Int[Array, " slices"]
    informativeness: Float[Array, " slices"]
    evidence: Float[Array, " slices"]
    label: Int[Array, " slices"]
    prediction: Int[Array, " slices"]
    keywords: Keywords
    rules: Rules
    slicer: Slicer
    diagnostics: Diagnostics
    covered: Bool[Array, "rows slices"]
    p_value: Float[Array, " slices"]
    confirmed: Bool[Array, " slices"]
    error_rate: Float[Array, " slices"]
    error_rate_interval: Float[Array, "slices 2"]
    usual_rate: Float[Array, " slices"]
    cause: Int[Array, " slices"]
    diagnosis: Diagnosis
    suspect_labels: Bool[Array, " rows"]

    @classmethod
    def ranked(
        cls,
        data: Data,
        fit: Fit,
        members: Members,
        explanation: Explanation,
        diagnosis: Diagnosis,
        diagnostics: Diagnostics,
        scores: Array,
    ) -> Self:
        """The steps' results in the order of their scores."""
        check_shape("recipe.rank", scores, len(members.size))
        assert explanation.confirmation is not None
        rules, rows = explanation.rules, data.sample.rows
        is_used = (members.size > 0) | ~rules.is_empty
        order = jax.lax.top_k(
            jnp.where(is_used, jnp.nan_to_num(scores.astype(jnp.float32)), -jnp.inf), len(scores)
        )[1]
        meets = rules.matches(rows.facts, rows.labels) & data.sample.is_error[:, None] & ~rules.is_empty

        def commonest(
            counts: Int[Array, "slices classes"], classes: Int[Array, " rows"]
        ) -> Int[Array, " slices"]:
            # A rule whose errors are all in other slices goes by those errors.
            by_rule = sums_by(classes, meets.astype(jnp.float32), data.num_classes).argmax(0)
            return jnp.where(members.size > 0, counts.argmax(1), by_rule).astype(jnp.int32)

        per_slice = {
            "active": is_used,
            "size": members.size,
            "informativeness": rank_by_informativeness(data, members, explanation),
            "evidence": explanation.evidence,
            "label": commonest(members.labels, rows.labels),
            "prediction": commonest(members.predictions, rows.predictions),
            "keywords": explanation.keywords,
            "rules": rules,
            "cause": diagnosis.cause,
            "diagnosis": diagnosis,
            **explanation.confirmation._asdict(),
        }
        slicer = members.slicer._replace(rules=rules).reordered(order, take(is_used, order))
        # Slice −1 keeps that number, in the first place.
        rank = jnp.full(len(order) + 1, -1, jnp.int32).at[order + 1].set(jax.lax.iota(jnp.int32, len(order)))
        return cls(
            assignment=take(rank, members.assignment + 1),
            confidence=members.confidence,
            predictions=data.rows.predictions,
            covered=covered_rows(slicer, data.rows) & data.is_usable[:, None],
            suspect_labels=data.rows.suspects.any,
            status=data.status | fit.status,
            slicer=slicer,
            diagnostics=diagnostics,
            **take(per_slice, order),
        )

    def per_row(self) -> dict[str, Any]:
        """The fields that have an entry for each row."""
        return {
            name: getattr(self, name)
            for name in ("assignment", "confidence", "predictions", "covered", "suspect_labels")
        }

    def __repr__(self) -> str:
        if isinstance(self.size, jax.core.Tracer) or getattr(self.size, "ndim", None) != 1:
            return f"Slices(size: {getattr(self.size, 'shape', None)}, ...)"
        size, label, prediction, concepts = map(
            np.asarray, (self.size, self.label, self.prediction, self.keywords.concept)
        )
        count = np.count_nonzero(self.active)
        lines = [
            f"  {rank}: {size[rank]} errors, mostly {label[rank]} → {prediction[rank]}, "
            f"keywords {row[row >= 0].tolist()}"
            for rank, row in enumerate(concepts[: min(SHOWN_SLICES, count)])
        ]
        errors, status = int(self.diagnostics.num_errors), Status(int(self.status)).name
        return "\n".join(
            [
                f"Slices({count} with {size.sum()} of {errors} errors, status {status})",
                *lines,
            ]
        )

    @property
    def mixture(self) -> Mixture:
        """The slices as Gaussians over the raw logits of `selection.concepts`."""
        return self.slicer.mixture

    @property
    def selection(self) -> Selection:
        """The error-prone concepts."""
        return self.slicer.selection
