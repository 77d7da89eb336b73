"""Step 2's objective: L = L_GMM + λ · (L_true + L_pred)."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from cbslice_jax.core.form.mixture import Mixture
from cbslice_jax.core.support.numerics import as_float, full_precision, ratio

Auxiliary = Literal["true", "predicted", "label", "prediction"]
CATEGORICAL = ("label", "prediction")


class AuxiliaryHead(NamedTuple):
    """A linear layer that reads the posterior over slices."""

    weight: Float[Array, "slices outputs"]
    bias: Float[Array, " outputs"]


class Losses(NamedTuple):
    """The objective and its terms, each a mean over rows."""

    total: Float[Array, ""]
    gmm: Float[Array, ""]
    auxiliary: dict[str, Float[Array, ""]]


def cross_entropy(
    name: str, logits: Float[Array, " outputs"], targets: Float[Array, " outputs"]
) -> Float[Array, ""]:
    """Softmax cross-entropy for classes; for concepts, binary and summed over those that are known."""
    if name in CATEGORICAL:
        return optax.softmax_cross_entropy(logits, targets)
    known = ~jnp.isnan(targets)
    return (optax.sigmoid_binary_cross_entropy(logits, jnp.where(known, targets, 0)) * known).sum()


@jax.jit
@full_precision
def loss(
    mixture: Mixture,
    heads: Mapping[str, AuxiliaryHead],
    concept_logits: Float[Array, "rows concepts"],
    targets: Mapping[str, Float[Array, "rows _"]],
    *,
    aux_weight: float = 10.0,
    mask: Bool[Array, " rows"] | None = None,
    log_prior: Float[Array, "rows slices"] | None = None,
) -> Losses:
    """The CB-SLICE loss. Gradients reach the mixture through the posterior that the heads read.

    Args:
      mixture: the slices.
      heads: the auxiliary heads, by name.
      concept_logits: the errors' logits for the concepts that the mixture covers.
      targets: what each head predicts. "true" is the annotations (NaN for unknown), "predicted"
        is `concept_logits > 0`, and "label" and "prediction" are one-hot classes.
      aux_weight: λ.
      mask: which rows count.
      log_prior: added to each row's log-probability of each slice, for what else is known of it.
    """

    def row_losses(
        logits: Float[Array, " concepts"], targets: Mapping[str, Array], log_prior: Array | None
    ) -> tuple[Array, dict[str, Array]]:
        log_joint = mixture.log_joint(logits) + (0 if log_prior is None else log_prior)
        log_likelihood = jax.nn.logsumexp(log_joint)
        posterior = jnp.exp(log_joint - log_likelihood)
        return -log_likelihood, {
            name: cross_entropy(name, posterior @ head.weight + head.bias, targets[name].astype(logits.dtype))
            for name, head in heads.items()
        }

    logits = as_float(concept_logits)
    counted = jnp.ones(len(logits), bool) if mask is None else mask
    weights = ratio(counted.astype(logits.dtype), counted.sum(dtype=logits.dtype))
    per_row = jax.vmap(row_losses)(jnp.where(counted[:, None], logits, 0), targets, log_prior)
    gmm, auxiliary = jax.tree.map(lambda terms: (weights * terms).sum(), per_row)
    return Losses(gmm + aux_weight * sum(auxiliary.values()), gmm, auxiliary)
