"""Step 2: forms slices from a sample of errors."""

import functools

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, PRNGKeyArray

from cbslice_jax.core import em
from cbslice_jax.core.config import Config
from cbslice_jax.core.losses import Losses
from cbslice_jax.core.mixture import Mixture
from cbslice_jax.core.numerics import IMPOSSIBLE
from cbslice_jax.core.rows import Sample
from cbslice_jax.core.rules import Rules
from cbslice_jax.core.selection import Selection
from cbslice_jax.core.slicer import Slicer, narrow, tag_families, tags
from cbslice_jax.core.training import Parameters, train
from cbslice_jax.core.warm_start import candidate_sizes, warm_start

LOGIT_WEIGHT = 0.3


def fit(
    key: PRNGKeyArray,
    sample: Sample,
    selection: Selection,
    seeds: Rules,
    config: Config,
    optimizer: optax.GradientTransformation | None,
) -> tuple[Slicer, Losses, Bool[Array, ""]]:
    """Returns the slicer, the losses by epoch, and whether the optimiser diverged."""
    start_key, train_key = jax.random.split(key)
    rows = jax.vmap(narrow, (0, None))(sample.rows, selection)
    classes, width, dtype = len(selection.class_ectp), len(selection.concepts), rows.logits.dtype
    capacity = config.slice_capacity

    if config.warm_start:
        is_real, count = sample.is_real[:, None], jnp.maximum(sample.count, 1)
        centre = rows.logits.sum(0, keepdims=True, where=is_real) / count
        scale = jnp.sqrt(((rows.logits - centre) ** 2).sum(0, keepdims=True, where=is_real) / count)
        scale = jnp.where(selection.active[None], jnp.maximum(scale, 1e-2), 1)
        logits = jnp.where(is_real, (rows.logits - centre) / scale, 0)
        model = em.Model(
            tag_families(width, classes), LOGIT_WEIGHT, prior_rows=2.0, prior_variance=0.5, min_variance=0.02
        )
        meets = jax.vmap(seeds.judge)(sample.rows.concepts, sample.rows.labels)[0]
        sizes = candidate_sizes(config)
        joint = warm_start(
            jax.random.uniform(start_key, (len(sizes), max(sizes)), dtype),
            model,
            em.features(logits, jax.vmap(tags, (0, None))(rows, classes)),
            jnp.where(meets.any(1), meets.argmax(1), -1),
            (~seeds.is_empty).sum(),
            sample.count,
            config,
        )
        parameters = Parameters.from_joint(*joint, classes, config)
        in_use = joint.mixture.log_weights > IMPOSSIBLE
        temper = min(1.0, 8 / width)
        logit_weight, log_rates = LOGIT_WEIGHT * temper, joint.log_rates * temper
    else:
        centre, scale, logits = 0.0, 1.0, rows.logits
        parameters = Parameters.at_random(start_key, rows, sample.count, classes, config)
        in_use = jnp.full(capacity, sample.count > 0)
        logit_weight, log_rates = 1.0, jnp.zeros((capacity, 4 * width + 2 * classes), dtype)

    to_mixture = functools.partial(
        Parameters.mixture, config=config, slices=in_use, concepts=selection.active
    )
    targets = {
        "true": rows.concepts,
        "predicted": jnp.where(selection.active[None], rows.logits > 0, jnp.nan),
        "label": jax.nn.one_hot(rows.labels, classes),
        "prediction": jax.nn.one_hot(rows.predictions, classes),
    }
    parameters, history, diverged = train(
        train_key, parameters, to_mixture, logits, targets, sample.count, config, optimizer
    )
    log_weights, means, variances = to_mixture(parameters)
    mixture = Mixture(log_weights, centre + scale * means, scale**2 * variances)
    slicer = Slicer(
        selection, mixture, jnp.asarray(logit_weight, dtype), log_rates, seeds, jnp.zeros(capacity, dtype)
    )
    return slicer, history, diverged & (sample.count > 0)
