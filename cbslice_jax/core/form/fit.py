"""Step 2: forms slices from a sample of errors."""

import functools
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from cbslice_jax.core.config import Config
from cbslice_jax.core.form.em import moments
from cbslice_jax.core.form.loss import Losses
from cbslice_jax.core.form.mixture import Mixture
from cbslice_jax.core.form.optimise import Examples, Parameters, train
from cbslice_jax.core.form.warm_start import assigning_model, warm_start
from cbslice_jax.core.rows import Rows, Sample
from cbslice_jax.core.rules.seeds import Seeds
from cbslice_jax.core.select import Selection
from cbslice_jax.core.slicer import Slicer, annotation_states, expected_logits, narrow
from cbslice_jax.core.support.blocks import rows_per_block, sum_blocks, take
from cbslice_jax.core.support.numerics import IMPOSSIBLE, ratio
from cbslice_jax.core.support.sharding import Devices

MIN_SCALE = 1e-2


def usual_logits(
    devices: Devices, rows: Rows, usable: Bool[Array, " rows"], selection: Selection
) -> Float[Array, "3 selected"]:
    """Each concept's mean logit over the rows in each of the `annotation_states`."""

    def totals(some: tuple[Rows, Array], counted: Bool[Array, " block"]) -> Float[Array, "2 3 selected"]:
        logits, concepts, _, _ = jax.vmap(narrow, (0, None))(some[0], selection)
        states, weights = annotation_states(concepts), (some[1] & counted).astype(logits.dtype)
        terms = [state * jnp.nan_to_num(logits) for state in states] + list(states)
        return (weights @ jnp.concatenate(terms, 1)).reshape(2, len(states), -1)

    sums, counts = devices.total(
        sum_blocks(
            totals, (rows, usable), count=len(usable), block=rows_per_block(8 * len(selection.concepts))
        )
    )
    return jnp.where(counts > 0, ratio(sums, counts), ratio(sums.sum(0), counts.sum(0))[None])


class Scale(NamedTuple):
    """The mean and standard deviation of each concept's values."""

    centre: Float[Array, "1 concepts"]
    deviation: Float[Array, "1 concepts"]

    @classmethod
    def standardise(
        cls,
        values: Float[Array, "rows concepts"],
        is_real: Bool[Array, " rows"],
        active: Bool[Array, " concepts"],
    ) -> tuple[Float[Array, "rows concepts"], Self]:
        weights = ratio(is_real.astype(values.dtype), is_real.sum(dtype=values.dtype))[None]
        centre = weights @ values
        centred = jnp.where(is_real[:, None], values - centre, 0)
        deviation = jnp.where(active[None], jnp.maximum(jnp.sqrt(weights @ centred**2), MIN_SCALE), 1)
        return centred / deviation, cls(centre, deviation)

    def restore(self, mixture: Mixture) -> Mixture:
        """A mixture over standardised values, in the original units."""
        return Mixture(
            mixture.log_weights,
            self.centre + self.deviation * mixture.means,
            self.deviation**2 * mixture.variances,
        )


def fit(
    start_key: PRNGKeyArray,
    train_key: PRNGKeyArray,
    sample: Sample,
    selection: Selection,
    usual: Float[Array, "3 selected"] | None,
    seeds: Seeds,
    config: Config,
    optimizer: optax.GradientTransformation | None,
) -> tuple[Slicer, Losses, Bool[Array, ""]]:
    """Returns the slicer, the losses by epoch, and whether the optimiser diverged.

    Args:
      usual: the `usual_logits` for a warm start; `None` for the published one.
    """
    rows = jax.vmap(narrow, (0, None))(sample.rows, selection)
    classes, width, dtype = len(selection.class_ectp), len(selection.concepts), rows.logits.dtype
    targets = {
        "true": rows.concepts,
        "predicted": jnp.where(selection.active[None], rows.logits > 0, jnp.nan),
        "label": jax.nn.one_hot(rows.labels, classes),
        "prediction": jax.nn.one_hot(rows.predictions, classes),
    }
    targets = {name: targets[name].astype(dtype) for name in config.auxiliary}

    def optimise(
        start: Parameters, in_use: Bool[Array, " slices"], examples: Examples
    ) -> tuple[Mixture, Losses, Bool[Array, ""]]:
        to_mixture = functools.partial(
            Parameters.mixture, config=config, slices=in_use, concepts=selection.active
        )
        parameters, history, diverged = train(
            train_key, start, to_mixture, examples, sample.size, config, optimizer
        )
        return to_mixture(parameters), history, diverged & (sample.size > 0)

    if usual is None:
        start = Parameters.at_random(start_key, rows, sample.size, classes, config)
        in_use = jnp.full(config.slice_capacity, sample.size > 0)
        mixture, history, diverged = optimise(start, in_use, Examples(rows.logits, targets))
        residuals, usual, logit_weight = mixture, jnp.zeros((3, width), dtype), 1.0
    else:
        model = assigning_model(width)
        expected = jax.vmap(expected_logits, (0, None))(rows.concepts, usual)
        (logits, raw_logits), scales = jax.vmap(Scale.standardise, (0, None, None))(
            jnp.stack([rows.logits - expected, rows.logits]), sample.is_real, selection.active
        )
        scale, raw_scale = take(scales, 0), take(scales, 1)
        warm, seeds, prior = warm_start(start_key, logits, sample, seeds, config)
        posterior = (
            jax.nn.softmax(moments(logits) @ model.coefficients(warm).T + prior) * sample.is_real[:, None]
        )
        start = Parameters.from_mixture(warm, posterior, targets)
        trained, history, diverged = optimise(
            start, warm.log_weights > IMPOSSIBLE, Examples(logits, targets, prior)
        )
        residuals, logit_weight = scale.restore(trained), model.logit_weight

        # Over raw logits, each slice differs from its residual form as it did before training.
        warm, raw = scale.restore(warm), raw_scale.restore(model.maximise(posterior.T @ moments(raw_logits)))
        mixture = Mixture(
            trained.log_weights,
            residuals.means + raw.means - warm.means,
            residuals.variances * raw.variances / warm.variances,
        )

    reach = jnp.zeros(config.slice_capacity, dtype)
    return (
        Slicer(
            selection,
            mixture,
            residuals,
            usual,
            jnp.asarray(logit_weight, dtype),
            seeds,
            reach,
        ),
        history,
        diverged,
    )
