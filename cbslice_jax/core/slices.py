"""What `discover` returns."""

from typing import NamedTuple

from jaxtyping import Array, Bool, Float, Int

from cbslice_jax.core.explain import Keywords
from cbslice_jax.core.form.loss import Losses
from cbslice_jax.core.form.mixture import Mixture
from cbslice_jax.core.rules.rules import Rules
from cbslice_jax.core.select import Selection
from cbslice_jax.core.slicer import Slicer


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
      evidence: how clearly the rule that a slice grew from fails more often than the other rows,
        as a penalised log-likelihood ratio; 0 for a slice without one.
      label, prediction: the commonest among the members.
      keywords: the concepts with the highest ECSA.
      rules: a short description of each slice in annotations and label.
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

    @property
    def mixture(self) -> Mixture:
        """The slices as Gaussians over the raw logits of `selection.concepts`."""
        return self.slicer.mixture

    @property
    def selection(self) -> Selection:
        """The error-prone concepts."""
        return self.slicer.selection
