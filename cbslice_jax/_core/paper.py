"""Step 2 as published: SGD on L = L_GMM + λ · (L_true + L_pred), from a random start on raw logits."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from cbslice_jax._core.data import Data, Status
from cbslice_jax._core.fit import Fit, auxiliary_targets
from cbslice_jax._core.mixture.density import Mixture
from cbslice_jax._core.mixture.loss import AuxiliaryHead, Losses, loss
from cbslice_jax._core.mixture.training import Parameters, Training, shuffle
from cbslice_jax._core.select import Selection
from cbslice_jax._core.support.blocks import sums_by, take

FLOOR = 1e-4
"""The published floor of variances and mixture weights."""
UNUSED_VARIANCE = 1 / (2 * math.pi)
"""At this variance, an unused concept's log-density is exactly zero."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class FormAsPublished:
    """The authors' procedure and settings: rate 0.01 with momentum 0.9, halved every 30 epochs.

    Attributes:
      num_slices: the paper's t_g.
      max_errors: the most errors to fit; `None` is all.
      training: the loss's settings, and the batches.
    """

    num_slices: int = 10
    max_errors: int | None = None
    training: Training = Training(epochs=200, batch_size=8, batches_per_epoch=None)

    def __call__(self, key: PRNGKeyArray, data: Data, selection: Selection) -> Fit:
        start_key, heads_key, train_key = jax.random.split(key, 3)
        rows, _, count = data.errors(self.max_errors)
        logits = selection.of(data.head.kinds.standard(rows.logits))
        targets = auxiliary_targets(self.training.auxiliary, data, selection, rows)
        means, variances = self.start(start_key, logits, rows.labels, count, data.num_classes)
        start = Parameters(jnp.zeros_like(means[:, 0]), means, variances, self.heads(heads_key, targets))

        def mixture(parameters: Parameters) -> Mixture:
            fitted = self.mixture(parameters._replace(means=parameters.means * selection.active))
            return fitted._replace(variances=jnp.where(selection.active, fitted.variances, UNUSED_VARIANCE))

        def objective(
            parameters: Parameters, batch: tuple[Array, dict], mask: Bool[Array, " batch"]
        ) -> Losses:
            weight = self.training.aux_weight
            return self.total(
                loss(mixture(parameters), parameters.heads, *batch, aux_weight=weight, mask=mask)
            )

        halving = 30 * self.training.batches(count)
        sgd = optax.sgd(lambda step: 0.01 * 0.5 ** (step // halving), momentum=0.9)
        end, losses, diverged = self.training(train_key, start, objective, (logits, targets), count, sgd)
        return Fit(mixture(end), losses, count, Status.DIVERGED.value * diverged)

    def mixture(self, parameters: Parameters) -> Mixture:
        weights, means, variances, _ = parameters
        return Mixture(jnp.log(jax.nn.softmax(weights) + FLOOR), means, jnp.maximum(variances, FLOOR))

    def total(self, losses: Losses) -> Losses:
        return losses

    def start(
        self, key: PRNGKeyArray, logits: Array, labels: Array, count: Int[Array, ""], classes: int
    ) -> tuple[Float[Array, "slices concepts"], Float[Array, "slices concepts"]]:
        """Means around a first batch's mean, or its classes' if it holds them all; and its variances."""
        batch_key, noise_key = jax.random.split(key)
        logits, labels = take(
            (logits, labels), shuffle(batch_key, len(labels), count)[: self.training.batch_size]
        )
        is_real = jnp.arange(len(labels)) < jnp.maximum(count, 1)
        centre = logits.mean(0, where=is_real[:, None])
        variance = ((logits - centre) ** 2).sum(0, where=is_real[:, None]) / jnp.maximum(is_real.sum() - 1, 1)
        sums, sizes = (sums_by(jnp.where(is_real, labels, -1), x, classes) for x in (logits, logits * 0 + 1))
        class_centres = (sums / jnp.maximum(sizes, 1))[jnp.arange(self.num_slices) % classes]
        # The authors take standard deviations for variances here.
        noise = variance**0.25 * jax.random.normal(noise_key, class_centres.shape, logits.dtype)
        means = jnp.where(sizes.all(), class_centres, centre) + noise
        return means, jnp.broadcast_to(jnp.maximum(variance, FLOOR), means.shape)

    def heads(self, key: PRNGKeyArray, targets: dict[str, Array]) -> dict[str, AuxiliaryHead]:
        """PyTorch's start for a linear layer."""
        heads, bound = {}, self.num_slices**-0.5
        for index, (name, values) in enumerate(targets.items()):
            shape = self.num_slices + 1, values.shape[1]
            layer = jax.random.uniform(jax.random.fold_in(key, index), shape, values.dtype, -bound, bound)
            heads[name] = AuxiliaryHead(layer[1:], layer[0])
        return heads


@dataclasses.dataclass(frozen=True, kw_only=True)
class FormBySoftmaxLayer(FormAsPublished):
    """The paper's ablation: a linear softmax layer in place of the mixture, and no L_GMM."""

    def mixture(self, parameters: Parameters) -> Mixture:
        # With unit variances, the posterior is softmax(means @ h + weights).
        bias, means = parameters.weights, parameters.means
        return Mixture(bias + (means**2).sum(1) / 2, means, jnp.ones_like(means))

    def total(self, losses: Losses) -> Losses:
        total = self.training.aux_weight * jnp.stack([*losses.auxiliary.values()]).sum()
        return Losses(total, jnp.zeros_like(total), losses.auxiliary)

    def start(
        self, key: PRNGKeyArray, logits: Array, labels: Array, count: Array, classes: int
    ) -> tuple[Array, Array]:
        width = logits.shape[1]
        means = jax.random.normal(key, (self.num_slices, width), logits.dtype) / math.sqrt(3 * width)
        return means, jnp.ones_like(means)
