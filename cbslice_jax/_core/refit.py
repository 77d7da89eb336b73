"""Refits the last layer of a head to weighted rows."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from cbslice_jax._core.heads.base import BaseHead, two_or_more
from cbslice_jax._core.heads.dense import LinearHead, MLPHead
from cbslice_jax._core.heads.wrapped import Head
from cbslice_jax._core.interventions import prepare
from cbslice_jax._core.support import optimisers
from cbslice_jax._core.support.blocks import sums_by
from cbslice_jax._core.support.numerics import finite, full_precision, ratio
from cbslice_jax._core.support.shapes import check_classes, check_shape
from cbslice_jax._core.support.sharding import on_any_mesh

STIFFNESS, STEPS = 0.3, 80
LBFGS = optax.lbfgs(linesearch=optax.scale_by_backtracking_linesearch(20, increase_factor=10.0))
NO_ROWS = "has no rows, so a refitted head would stop predicting it. Add some, such as its training rows."


def refittable(head: BaseHead) -> LinearHead | MLPHead:
    """The head as arrays. A layer that only rounds its product is refitted in full precision."""
    if isinstance(head, Head):
        head = head.as_arrays(ignore_rounding=True) or head
    if not isinstance(head, LinearHead | MLPHead):
        raise ValueError(
            "Only a linear or MLP head can be refitted: train any other with `training_weights`."
        )
    return head


def refit_head(
    head: BaseHead,
    concept_logits: Float[ArrayLike, "rows concepts"],
    labels: Int[ArrayLike, " rows"],
    weights: Float[ArrayLike, " rows"] | None = None,
    *,
    stiffness: float = STIFFNESS,
    steps: int = STEPS,
    optimizer: optax.GradientTransformation = LBFGS,
) -> LinearHead | MLPHead:
    """The head with its last layer refitted to weighted rows. Composes with `jit` and `vmap`.

    Minimises Σ weight · cross-entropy + `stiffness` / 2 · ‖change‖², over standardised inputs.
    Every class needs a row, or the head would learn never to predict it. Where one has none, a direct call
    raises `ValueError`, and a traced one leaves the weights as they are.

    Args:
      head: a linear or MLP head, or a `Head` around a single Flax layer with the default product.
      concept_logits, labels: the rows to fit.
      weights: one for each row, such as `Report.training_weights`; 0 leaves it out.
      stiffness: how firmly the weights are held to the old ones, which matters where rows are few.
      steps: full-batch steps of `optimizer`, which may be any of optax's.

    >>> head = LinearHead(jnp.array([[-1.0]]), inputs="logits")
    >>> refit_head(head, jnp.array([[2.0], [-2.0]] * 10), jnp.array([1, 0] * 10)).weight.item() > 0
    True
    """
    head = refittable(prepare(head, concept_logits, None))
    check_classes("labels", labels, jnp.shape(concept_logits)[0])
    check_shape("weights", weights, jnp.shape(concept_logits)[0])
    refitted, has_rows = _refit_if_safe(head, concept_logits, labels, weights, stiffness, steps, optimizer)
    if not isinstance(has_rows, jax.core.Tracer) and not has_rows.all():
        raise ValueError(f"Class {has_rows.argmin()} {NO_ROWS}")
    return refitted


@functools.partial(jax.jit, static_argnames=("steps", "optimizer"))
@on_any_mesh
def _refit_if_safe(
    head: LinearHead | MLPHead,
    concept_logits: Array,
    labels: Array,
    weights: Array | None,
    stiffness: float,
    steps: int,
    optimizer: optax.GradientTransformation,
) -> tuple[LinearHead | MLPHead, Bool[Array, " classes"]]:
    weights = jnp.ones(len(labels)) if weights is None else weights
    classes = max(jnp.shape(head.weight)[1], 2)
    has_rows = sums_by(labels.ravel().astype(jnp.int32), jnp.int32(weights > 0), classes) > 0
    # Without any weight, only the pull of the old head is left.
    weights = jnp.where(has_rows.all(), weights, 0)
    return fit_last_layer(head, concept_logits, labels, weights, stiffness, steps, optimizer), has_rows


@jax.jit(static_argnames=("steps", "optimizer"))
@full_precision
def fit_last_layer(
    head: LinearHead | MLPHead,
    concept_logits: Array,
    labels: Array,
    weights: Array,
    stiffness: float = STIFFNESS,
    steps: int = STEPS,
    optimizer: optax.GradientTransformation = LBFGS,
) -> LinearHead | MLPHead:
    """`refit_head`, whichever classes the rows have."""
    values = head.consumed(finite(concept_logits))
    values = head.hidden(values) if isinstance(head, MLPHead) else values
    weights = weights.astype(values.dtype)
    values, shares = jnp.where(weights[:, None] > 0, values, 0), ratio(weights, weights.sum())
    centre = shares @ values
    variance = shares @ (values - centre) ** 2
    # Each score has a scale of its own, where logits share one.
    variance = variance if head.inputs == "scores" else jnp.full_like(variance, variance.mean())
    scale = ratio(jnp.ones_like(variance), jnp.sqrt(variance))
    features = jnp.concatenate([(values - centre) * scale, jnp.ones_like(values[:, :1])], 1)
    weight, bias = (
        jnp.asarray(0 if each is None else each, values.dtype) for each in (head.weight, head.bias)
    )
    before, targets = values @ weight + bias, labels.ravel().astype(jnp.int32)

    def loss(change: Float[Array, "features outputs"]) -> Float[Array, ""]:
        scores = two_or_more(before + features @ change)
        # With integer labels, the gradient would be a scatter.
        losses = optax.softmax_cross_entropy(scores, jax.nn.one_hot(targets, scores.shape[1]))
        return (weights * losses).sum(where=weights > 0) + stiffness / 2 * jnp.sum(change**2)

    def step(_: object, carry: tuple[Array, optax.OptState]) -> tuple[Array, optax.OptState]:
        change, state = carry
        value, grad = jax.value_and_grad(loss)(change)
        updates, state = optimisers.update(optimizer, grad, state, change, value, loss)
        return jnp.where(jnp.isfinite(updates).all(), change + updates, change), state

    start = jnp.zeros((features.shape[1], weight.shape[1]), values.dtype)
    change, state = jax.lax.fori_loop(0, steps, step, (start, optimisers.init(optimizer, start)))
    change = optimisers.fitted(change, state)
    slopes = change[:-1] * scale[:, None]
    return dataclasses.replace(head, weight=weight + slopes, bias=bias + change[-1] - centre @ slopes)
