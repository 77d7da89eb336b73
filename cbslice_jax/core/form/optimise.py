"""Minimises the CB-SLICE loss with optax."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from cbslice_jax.core.config import Config
from cbslice_jax.core.form.loss import CATEGORICAL, AuxiliaryHead, Losses, loss
from cbslice_jax.core.form.mixture import Mixture
from cbslice_jax.core.rows import Rows
from cbslice_jax.core.support.blocks import take
from cbslice_jax.core.support.numerics import IMPOSSIBLE

FLOOR = 1e-4
"""The published floor of variances and mixture weights."""
UNUSED_VARIANCE = 1 / (2 * math.pi)
"""At this variance, an unused concept's log-density is exactly zero."""


class Examples(NamedTuple):
    """The per-row arguments of `loss`."""

    logits: Float[Array, "rows concepts"]
    targets: dict[str, Float[Array, "rows _"]]
    log_prior: Float[Array, "rows slices"] | None = None


class Parameters(NamedTuple):
    """What the optimiser moves. `spreads` are log-variances after a warm start, else variances."""

    logits: Float[Array, " slices"]
    means: Float[Array, "slices concepts"]
    spreads: Float[Array, "slices concepts"]
    heads: dict[str, AuxiliaryHead]

    def mixture(
        self, config: Config, slices: Bool[Array, " slices"], concepts: Bool[Array, " concepts"]
    ) -> Mixture:
        """The mixture that these stand for, over the slices and concepts in use."""
        means = jnp.where(concepts[None], self.means, 0)
        if config.model == "linear":
            # With unit variances, the posterior is softmax(means @ h + logits).
            log_weights, variances = self.logits + (means**2).sum(1) / 2, jnp.ones_like(means)
        elif config.warm_start:
            log_weights = jax.nn.log_softmax(jnp.where(slices, self.logits, IMPOSSIBLE))
            variances = jnp.exp(self.spreads)
        else:
            log_weights, variances = (
                jnp.log(jax.nn.softmax(self.logits) + FLOOR),
                jnp.maximum(self.spreads, FLOOR),
            )
        return Mixture(
            jnp.where(slices, log_weights, IMPOSSIBLE),
            means,
            jnp.where(concepts[None], variances, UNUSED_VARIANCE),
        )

    @classmethod
    def from_mixture(
        cls,
        mixture: Mixture,
        posterior: Float[Array, "rows slices"],
        targets: dict[str, Float[Array, "rows _"]],
    ) -> Self:
        """Starts each auxiliary head at the log-odds of its targets in each slice."""

        def head(name: str, targets: Float[Array, "rows outputs"]) -> AuxiliaryHead:
            hits, misses = (posterior.T @ jnp.nan_to_num(values) + 0.5 for values in (targets, 1 - targets))
            weight = jnp.log(hits if name in CATEGORICAL else hits / misses)
            return AuxiliaryHead(weight, jnp.zeros_like(weight[0]))

        heads = {name: head(name, values) for name, values in targets.items()}
        return cls(jnp.maximum(mixture.log_weights, -30), mixture.means, jnp.log(mixture.variances), heads)

    @classmethod
    def at_random(
        cls, key: PRNGKeyArray, rows: Rows, count: Int[Array, ""], classes: int, config: Config
    ) -> Self:
        """The published start, around a first batch of errors."""
        slices, width, dtype = config.slice_capacity, rows.logits.shape[1], rows.logits.dtype
        batch_key, means_key, heads_key = jax.random.split(key, 3)
        batch = take(
            rows,
            _shuffle(jax.random.bits(batch_key, rows.labels.shape, jnp.uint32), count)[: config.batch_size],
        )
        is_real = (jnp.arange(len(batch.labels)) < jnp.maximum(count, 1))[:, None]
        centre = batch.logits.mean(0, where=is_real)
        variance = ((batch.logits - centre[None]) ** 2).sum(0, where=is_real) / jnp.maximum(
            is_real.sum() - 1, 1
        )
        in_class = jax.nn.one_hot(batch.labels, classes, dtype=dtype) * is_real
        class_centres = in_class.T @ batch.logits / jnp.maximum(in_class.sum(0), 1)[:, None]
        centres = jnp.where(in_class.any(0).all(), class_centres[jnp.arange(slices) % classes], centre[None])
        noise = jax.random.normal(means_key, (slices, width), dtype)
        means = (
            noise / math.sqrt(3 * width)
            if config.model == "linear"
            else centres + variance[None] ** 0.25 * noise
        )

        outputs = {"true": width, "predicted": width, "label": classes, "prediction": classes}
        bound = slices**-0.5
        layers = jax.random.uniform(
            heads_key, (len(outputs), slices + 1, max(width, classes)), dtype, -bound, bound
        )
        heads: dict[str, AuxiliaryHead] = {
            name: AuxiliaryHead(layer[1:, : outputs[name]], layer[0, : outputs[name]])
            for name, layer in zip(config.auxiliary, layers, strict=False)
        }
        return cls(
            jnp.zeros(slices, dtype),
            means,
            jnp.broadcast_to(jnp.maximum(variance, FLOOR), means.shape),
            heads,
        )


def _shuffle(bits: UInt32[Array, " capacity"], count: Int[Array, ""]) -> Int[Array, " capacity"]:
    """Permutes the first `count` indices by random bits, in time proportional to `count` (Fisher–Yates)."""

    def insert(index: Int[Array, ""], order: Int[Array, " capacity"]) -> Int[Array, " capacity"]:
        other = ((bits[index] >> 8).astype(jnp.float32) / 2**24 * (index + 1)).astype(jnp.int32)
        return order.at[index].set(order[other]).at[other].set(index)

    return lax.fori_loop(jnp.int32(0), count, insert, jnp.zeros(len(bits), jnp.int32))


def default_optimizer(config: Config, batches: Int[Array, ""] | int) -> optax.GradientTransformation:
    """Adam after a warm start; otherwise the published SGD, its rate halved every 30 epochs."""
    if config.warm_start:
        return optax.adam(0.01)
    return optax.sgd(lambda step: 0.01 * 0.5 ** (step // (30 * batches)), momentum=0.9)


class _Optimised(NamedTuple):
    flat: optax.Params
    state: optax.OptState


def train(
    key: PRNGKeyArray,
    parameters: Parameters,
    to_mixture: Callable[[Parameters], Mixture],
    examples: Examples,
    count: Int[Array, ""],
    config: Config,
    optimizer: optax.GradientTransformation | None,
) -> tuple[Parameters, Losses, Bool[Array, ""]]:
    """Optimises on the first `count` rows. An epoch that ends in NaN or infinity is undone.

    Returns:
      The parameters, each epoch's mean losses, and whether any epoch was undone.
    """
    size = config.batch_size
    rows_per_epoch = count if config.batches_per_epoch is None else config.batches_per_epoch * size
    batches = (rows_per_epoch + size - 1) // size
    # One flat vector makes the default's update a single kernel. Other optimisers may read the structure.
    flat, unravel = ravel_pytree(parameters) if optimizer is None else (parameters, lambda tree: tree)
    transformation = optax.with_extra_args_support(optimizer or default_optimizer(config, batches))
    bits = jax.random.bits(key, (config.epochs + len(examples.logits),), jnp.uint32)

    def objective(
        flat: Array, batch: Examples, mask: Bool[Array, " batch"]
    ) -> tuple[Float[Array, ""], Losses]:
        parameters, (logits, targets, log_prior) = unravel(flat), batch
        losses = loss(
            to_mixture(parameters),
            parameters.heads,
            logits,
            targets,
            aux_weight=config.aux_weight,
            mask=mask,
            log_prior=log_prior,
        )
        if config.model == "linear":
            total = config.aux_weight * jnp.stack([*losses.auxiliary.values()]).sum()
            losses = Losses(total, jnp.zeros_like(total), losses.auxiliary)
        return losses.total, losses

    def epoch(
        before: _Optimised, number: Int[Array, ""]
    ) -> tuple[_Optimised, tuple[Losses, Bool[Array, ""]]]:
        if config.batches_per_epoch is None:
            # An odd multiple of uniform bits is uniform too, and costs less than a new draw.
            order = _shuffle(bits[config.epochs :] * (bits[number] | 1), count)
        else:
            # Every batch spans all the errors, and each epoch shifts a little along them.
            places = jnp.arange(rows_per_epoch, dtype=jnp.float32).reshape(size, -1).T.ravel()
            order = ((places + (number + 0.5) / config.epochs) * (count / rows_per_epoch)).astype(jnp.int32)

        def step(index: Int[Array, ""], carry: tuple[_Optimised, Losses]) -> tuple[_Optimised, Losses]:
            (flat, state), means = carry
            places = index * size + jnp.arange(size)
            batch_loss = functools.partial(
                objective, batch=take(examples, take(order, places)), mask=places < rows_per_epoch
            )
            (value, losses), grad = jax.value_and_grad(batch_loss, has_aux=True)(flat)
            updates, state = transformation.update(
                grad, state, flat, value=value, grad=grad, value_fn=lambda flat: batch_loss(flat)[0]
            )
            means = jax.tree.map(lambda mean, term: mean + term / batches, means, losses)
            return _Optimised(optax.apply_updates(flat, updates), state), means

        zero = jnp.zeros((), parameters.means.dtype)
        after, means = lax.fori_loop(
            0, batches, step, (before, Losses(zero, zero, dict.fromkeys(config.auxiliary, zero)))
        )
        is_finite = jnp.isfinite(means.total + optax.tree.norm(after.flat))
        kept = jax.tree.map(functools.partial(jnp.where, is_finite), after, before)
        return kept, (jax.tree.map(jnp.nan_to_num, means), is_finite)

    start = _Optimised(flat, transformation.init(flat))
    end, records = lax.scan(epoch, start, jnp.arange(config.epochs))
    history, is_finite = records
    return unravel(end.flat), history, ~is_finite.all()
