"""The training objectives. Unknown (NaN) annotations add nothing to any of them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Scalar

from cbslice_jax.models.cbm import ConceptModel

# An annotation of 0 or 1 has no finite logit, so a classifier on logits is shown those of 5% and 95%.
_LOGIT_MARGIN = 0.05


class Batch(NamedTuple):
    """Rows of a training set."""

    inputs: Any
    concepts: Float[Array | np.ndarray, "batch concepts"]
    labels: Int[Array | np.ndarray, " batch"]

    def take(self, rows: Int[np.ndarray, " chosen"]) -> "Batch":
        """These rows, as NumPy arrays."""
        return jax.tree.map(lambda array: np.asarray(array[rows]), self)


def concept_loss(
    logits: Float[Array, "batch concepts"], concepts: Float[ArrayLike, "batch concepts"]
) -> Scalar:
    """Binary cross-entropy, summed over the known concepts and averaged over rows."""
    losses = optax.sigmoid_binary_cross_entropy(logits, jnp.nan_to_num(concepts))
    return jnp.where(jnp.isnan(concepts), 0, losses).sum(axis=-1).mean()


def label_loss(key: PRNGKeyArray, model: ConceptModel, encoded: Batch, intervention_rate: float) -> Scalar:
    """The classifier's cross-entropy, with a random share of the concepts replaced by their annotations."""
    logits, *context = encoded.inputs
    values = model.bottleneck(logits)
    if intervention_rate > 0:
        annotated = encoded.concepts
        if model.inputs == "logits":
            annotated = jax.scipy.special.logit(jnp.clip(annotated, _LOGIT_MARGIN, 1 - _LOGIT_MARGIN))
        replace = jax.random.bernoulli(key, intervention_rate, values.shape) & ~jnp.isnan(annotated)
        values = jnp.where(replace, annotated, values)
    class_logits = model.classifier(values, *context)
    return optax.softmax_cross_entropy_with_integer_labels(class_logits, encoded.labels).mean()
