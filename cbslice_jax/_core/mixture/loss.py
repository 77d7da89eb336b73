"""Step 2's objective: L = L_GMM + λ · (L_true + L_pred)."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from cbslice_jax._core.mixture.density import Mixture
from cbslice_jax._core.support.numerics import as_float, full_precision, ratio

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
    name: str, logits: Float[Array, "rows outputs"], targets: Float[Array, "rows outputs"]
) -> Float[Array, " rows"]:
    """Softmax cross-entropy for classes; for concepts, binary and summed over those that are known."""
    if name in CATEGORICAL:
        return optax.softmax_cross_entropy(logits, targets)
    known = ~jnp.isnan(targets)
    # Half the exponentials of optax's form.
    return ((jax.nn.softplus(logits) - jnp.where(known, targets, 0) * logits) * known).sum(-1)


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
    logits = as_float(concept_logits)
    mask = jnp.ones(len(logits), bool) if mask is None else mask
    log_joint = mixture.log_joint(jnp.where(mask[:, None], logits, 0))
    return losses_from(log_joint + (0 if log_prior is None else log_prior), heads, targets, aux_weight, mask)


def losses_from(
    log_joint: Float[Array, "rows slices"],
    heads: Mapping[str, AuxiliaryHead],
    targets: Mapping[str, Float[Array, "rows _"]],
    aux_weight: float,
    mask: Bool[Array, " rows"],
) -> Losses:
    """`loss`, given each row's log-probability together with each slice."""
    log_likelihood, dtype = jax.nn.logsumexp(log_joint, 1), log_joint.dtype
    posterior = jnp.exp(log_joint - log_likelihood[:, None])
    terms = {
        name: cross_entropy(name, posterior @ head.weight + head.bias, targets[name].astype(dtype))
        for name, head in heads.items()
    }
    shares = ratio(mask.astype(dtype), mask.sum(dtype=dtype))
    gmm, auxiliary = jax.tree.map(lambda per_row: (shares * per_row).sum(), (-log_likelihood, terms))
    return Losses(gmm + aux_weight * sum(auxiliary.values()), gmm, auxiliary)
