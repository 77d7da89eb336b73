"""What `discover` returns."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from cbslice_jax.core.data import Data, Status
from cbslice_jax.core.explain import Explanation, Keywords
from cbslice_jax.core.form.fit import Fit
from cbslice_jax.core.form.loss import Losses
from cbslice_jax.core.form.mixture import Mixture
from cbslice_jax.core.members import Members
from cbslice_jax.core.rank import rank_by_informativeness
from cbslice_jax.core.rules.rules import Rules
from cbslice_jax.core.select import Selection
from cbslice_jax.core.slicer import Slicer
from cbslice_jax.core.support.blocks import take
from cbslice_jax.core.support.shapes import check_shape

SHOWN_SLICES = 10


class Diagnostics(NamedTuple):
    """How the fit went.

    Attributes:
      losses: the mean of each term over each epoch.
      num_errors: how many rows are misclassified.
      num_fitted: how many of them the mixture was fitted to.
    """

    losses: Losses
    num_errors: Int[Array, ""]
    num_fitted: Int[Array, ""]


class Slices(NamedTuple):
    """The result of `discover`. Per-slice arrays are in rank order, with the `active` ones first.

    Attributes:
      assignment: each row's slice; −1 for a correct row or no slice.
      confidence: the log-odds of that slice against the others; 0 without a slice.
      predictions: each row's predicted class.
      status: `Status` flags; 0 if all is well.
      active: which slices have members.
      size: how many.
      informativeness: the paper's SI.
      evidence: how clearly its rule fails more often than the other rows, as a penalised
        log-likelihood ratio; 0 for a slice without one.
      label, prediction: the commonest among the members.
      keywords: the concepts that explain it.
      rules: a short description in annotations, metadata and label; empty where there is none.
      slicer: assigns new rows; see `assign`.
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

    @classmethod
    def ranked(
        cls,
        data: Data,
        fit: Fit | None,
        members: Members,
        explanation: Explanation,
        scores: Array,
    ) -> Self:
        """The steps' results in the order of their scores."""
        check_shape("recipe.rank", scores, len(members.size))
        scores = jnp.where(members.size > 0, jnp.nan_to_num(scores.astype(jnp.float32)), -jnp.inf)
        order = jax.lax.top_k(scores, len(scores))[1]
        size, *figures = take(
            (
                members.size,
                rank_by_informativeness(data, members, explanation),
                explanation.evidence,
                *(counts.argmax(1).astype(jnp.int32) for counts in (members.labels, members.predictions)),
                explanation.keywords,
                explanation.rules,
            ),
            order,
        )
        active = members.size[order] > 0
        _, losses, fitted, flags = fit or (None, None, 0, 0)
        diagnostics = Diagnostics(
            losses or Losses(jnp.zeros(0), jnp.zeros(0), {}), data.num_errors, jnp.int32(fitted)
        )
        # Slice −1 keeps that number, in the first place.
        rank = jnp.full(len(order) + 1, -1, jnp.int32).at[order + 1].set(jax.lax.iota(jnp.int32, len(order)))
        per_row = take(rank, members.assignment + 1), members.confidence, data.predictions
        slicer = members.slicer.reordered(order, active)
        return cls._make((*per_row, data.status | flags, active, size, *figures, slicer, diagnostics))

    def __repr__(self) -> str:
        if isinstance(self.size, jax.core.Tracer) or getattr(self.size, "ndim", None) != 1:
            return f"Slices(size: {getattr(self.size, 'shape', None)}, ...)"
        size, label, prediction, concepts = map(
            np.asarray, (self.size, self.label, self.prediction, self.keywords.concept)
        )
        lines = [
            f"  {rank}: {size[rank]} errors, mostly {label[rank]} → {prediction[rank]}, "
            f"keywords {row[row >= 0].tolist()}"
            for rank, row in enumerate(concepts[: min(SHOWN_SLICES, np.count_nonzero(size))])
        ]
        errors, status = int(self.diagnostics.num_errors), Status(int(self.status)).name
        return "\n".join(
            [
                f"Slices({np.count_nonzero(size)} with {size.sum()} of {errors} errors, status {status})",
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
