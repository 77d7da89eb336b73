"""The training objectives. Unknown (NaN) annotations add nothing to any of them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, Scalar

from cbslice_jax._core.heads.kinds import Kinds
from cbslice_jax.models.cbm import ConceptModel

# An annotation of 0 or 1 has no finite logit, so a classifier on logits is shown those of 5% and 95%.
_LOGIT_MARGIN = 0.05


class Batch(NamedTuple):
    """Rows of a training set."""

    inputs: Any
    concepts: Float[Array | np.ndarray, "batch concepts"]
    labels: Int[Array | np.ndarray, " batch"]
    weights: Float[Array | np.ndarray, " batch"]

    def take(self, rows: Int[np.ndarray, " chosen"]) -> Batch:
        """These rows, as NumPy arrays."""
        return jax.tree.map(lambda array: np.asarray(array[rows]), self)


def concept_loss(logits: Float[Array, "batch concepts"], batch: Batch, kinds: Kinds) -> Scalar:
    """Cross-entropy, binary or over a group, summed over the known concepts. A weighted mean over rows."""
    targets = jnp.nan_to_num(batch.concepts)
    losses = optax.sigmoid_binary_cross_entropy(logits, targets)
    if kinds.groups:
        shifted = logits - jax.lax.stop_gradient(kinds.over_group("max", logits))
        surprise = jnp.log(kinds.over_group("sum", jnp.exp(shifted))) - shifted
        losses = jnp.where(kinds.is_grouped, targets * surprise, losses)
    return (batch.weights * jnp.where(jnp.isnan(batch.concepts), 0, losses).sum(axis=-1)).mean()


def label_loss(key: PRNGKeyArray, model: ConceptModel, encoded: Batch, intervention_rate: float) -> Scalar:
    """The classifier's cross-entropy, with a random share of the concepts replaced by their annotations."""
    logits, *context = encoded.inputs
    values = model.bottleneck(logits)
    if intervention_rate > 0:
        annotated = encoded.concepts
        if model.inputs == "logits":
            annotated = jax.scipy.special.logit(jnp.clip(annotated, _LOGIT_MARGIN, 1 - _LOGIT_MARGIN))
        # A group is replaced as a whole, by its highest draw, whose chance to be low is the rate again.
        kinds, draws = model.kinds, jax.random.uniform(key, values.shape)
        draws = kinds.over_group("max", draws) ** kinds.over_group("sum", jnp.ones(values.shape[-1]))
        replace = (draws < intervention_rate) & ~kinds.over_group("max", jnp.isnan(annotated))
        values = jnp.where(replace, annotated, values)
    class_logits = model.classifier(values, *context)
    return (
        encoded.weights * optax.softmax_cross_entropy_with_integer_labels(class_logits, encoded.labels)
    ).mean()
