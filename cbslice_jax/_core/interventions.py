"""ECTP and ECSA: the expected change of the prediction, and of the slice, under concept interventions."""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PyTree

from cbslice_jax._core.heads.base import BaseHead
from cbslice_jax._core.heads.kinds import Kinds, check_groups
from cbslice_jax._core.mixture.density import Mixture
from cbslice_jax._core.support.blocks import choose, map_rows, on_cpu, rows_per_block
from cbslice_jax._core.support.divergence import LOG_FLOOR, apart, kl, kl_in_parts
from cbslice_jax._core.support.numerics import ON, finite, full_precision
from cbslice_jax._core.support.shapes import check_context, check_logits, one_row
from cbslice_jax._core.support.sharding import Devices, per_device

MAX_UNROLLED = 32
"""Writing out the sums over this many slices makes one kernel, which a CPU runs faster."""
SPAN_ROWS = 8192
"""The percentiles of scores are those of at most this many rows."""


def expected_change(
    distribution: Callable[[Float[Array, " concepts"]], Float[Array, " outcomes"]],
    kinds: Kinds,
    logits: Float[Array, " concepts"],
    concepts: Int[Array, " chosen"],
) -> Float[Array, " chosen"]:
    """(1 − ĉᵢ) · KL(P(hᵢ := off) ‖ P(h)) + ĉᵢ · KL(P(hᵢ := on) ‖ P(h)) for one row, and each chosen i.

    `distribution` gives P's logits. In a group the first term is absent, and i becomes the group's value.
    """
    chex.assert_rank([logits, concepts], 1)
    count, weights = len(concepts), jnp.stack(kinds.weights(logits))[:, concepts]
    rows = jax.vmap(kinds.switched, (None, 0, 0))(
        logits, jnp.tile(concepts, 2), jnp.arange(2 * count) >= count
    )
    outcomes = jax.vmap(distribution)(jnp.concatenate([rows, logits[None]]))
    return (weights * kl(outcomes[:-1], outcomes[-1]).reshape(2, count)).sum(0)


def prepare(head: BaseHead, concept_logits: Float[ArrayLike, "rows concepts"], context: PyTree) -> BaseHead:
    """Checks that the head fits the rows, and returns it ready to be passed to a jitted function."""
    if not isinstance(head, BaseHead):
        raise ValueError("`head` must be a head: wrap your model as `Head(model, inputs=...)`.")
    check_logits(concept_logits)
    check_context(context, jnp.shape(concept_logits)[0])
    return head.prepared(concept_logits, context)


def with_span(
    devices: Devices, head: BaseHead, scores: Float[Array, "rows concepts"], usable: Bool[Array, " rows"]
) -> BaseHead:
    """A head on scores gets their percentiles as its `off` and `on`, unless it has its own."""
    if not head.needs_span:
        return head
    sample, size = devices.sample(scores, choose(usable), min(SPAN_ROWS, len(scores) * devices.size))
    return head.spanning(jnp.where(jnp.arange(len(sample))[:, None] < size, finite(sample), jnp.nan))


def num_classes(head: BaseHead, concept_logits: Float[Array, "rows concepts"], context: PyTree) -> int:
    """The number of classes that the head tells apart."""
    return jax.eval_shape(lambda *row: head(*row), *one_row((concept_logits, context))).shape[0]


def class_logits(
    head: BaseHead, concept_logits: Float[ArrayLike, "rows concepts"], context: PyTree = None
) -> Float[Array, "rows classes"]:
    """The head's class logits for every row. One logit z comes back as (0, z)."""
    return _class_logits(prepare(head, concept_logits, context), concept_logits, context)


@jax.jit
def _class_logits(
    head: BaseHead, concept_logits: Float[Array, "rows concepts"], context: PyTree
) -> Float[Array, "rows classes"]:
    rows = finite(concept_logits), context
    return per_device(lambda _, head, rows: (jax.vmap(head)(*rows), None), head, rows)[0]


def ectp(
    head: BaseHead, concept_logits: Float[ArrayLike, "rows concepts"], context: PyTree = None
) -> Float[Array, "rows concepts"]:
    """The expected change in target prediction: how far each concept can move the class distribution.

    Args:
      head: the model's head.
      concept_logits: the encoder's outputs.
      context: a pytree of per-row arrays, passed to the head as a second argument.

    >>> from cbslice_jax import LinearHead
    >>> head = LinearHead(jnp.array([[4.0], [0.0]]), jnp.array([-2.0]), inputs="hard")
    >>> [round(float(change), 2) for change in ectp(head, jnp.array([[0.1, 0.1]]))[0]]
    [0.72, 0.0]
    """
    return _ectp(prepare(head, concept_logits, context), concept_logits, context)


@jax.jit
@full_precision
def _ectp(
    head: BaseHead, concept_logits: Float[Array, "rows concepts"], context: PyTree
) -> Float[Array, "rows concepts"]:
    block = rows_per_block(
        head.elements_per_row(concept_logits.shape[1], num_classes(head, concept_logits, context))
    )

    def on_device(devices: Devices, head: BaseHead, rows: PyTree) -> tuple[Array, None]:
        logits, context, is_real = rows
        head = with_span(devices, head, logits, is_real)
        return map_rows(lambda row, extra: head.ectp(finite(row), extra), logits, context, block=block), None

    return per_device(on_device, head, (concept_logits, context, jnp.ones_like(concept_logits[:, 0], bool)))[
        0
    ]


def ecsa(
    mixture: Mixture,
    concept_logits: Float[ArrayLike, "rows concepts"],
    *,
    off: Float[ArrayLike, "#concepts"] = -ON,
    on: Float[ArrayLike, "#concepts"] = ON,
    concept_groups: Int[ArrayLike, " concepts"] | None = None,
) -> Float[Array, "rows concepts"]:
    """The expected change in slice assignment: how far each concept can move the mixture's posterior.

    Args:
      mixture: the slices.
      concept_logits: the logits of the concepts that the mixture covers.
      off, on: the logits that an intervention sets, scalar or per concept.
      concept_groups: as for a head.
    """
    check_logits(concept_logits, mixture.means.shape[1])
    return _ecsa(mixture, Kinds(off, on, check_groups(concept_groups)), concept_logits)


@jax.jit
@full_precision
def _ecsa(mixture: Mixture, kinds: Kinds, concept_logits: Array) -> Float[Array, "rows concepts"]:
    def on_device(_: object, shared: tuple[Mixture, Kinds], rows: Array) -> tuple[Array, None]:
        # Groups need a copy of the row for each intervention; otherwise the shifts are never stored.
        size = mixture.means.size
        block = rows_per_block(2 * rows.shape[1] * size if kinds.groups else size // 2 + 1)
        return map_rows(lambda logits: _slice_change(*shared, finite(logits)), rows, block=block), None

    return per_device(on_device, (mixture, kinds), concept_logits)[0]


def _slice_change(mixture: Mixture, kinds: Kinds, logits: Float[Array, " concepts"]) -> Array:
    """`expected_change` of the posterior, where a switch is a known shift of each slice's score."""
    if kinds.groups:
        return expected_change(mixture.log_joint, kinds, logits, jnp.arange(len(logits)))
    before, slices = apart(jax.nn.log_softmax(mixture.log_joint(logits))), len(mixture.means)
    parts = [slice(i, i + 1) for i in range(slices)] if slices <= MAX_UNROLLED and on_cpu() else [slice(None)]

    def divergence(value: ArrayLike) -> Float[Array, " concepts"]:
        values = jnp.broadcast_to(jnp.asarray(value, logits.dtype), logits.shape)
        after = [before[part] + Mixture(*(f[part] for f in mixture)).shifts(logits, values) for part in parts]
        return kl_in_parts(after, [jnp.maximum(before[part], LOG_FLOOR) for part in parts])

    if_off, if_on = kinds.weights(logits)
    return if_off * divergence(kinds.off) + if_on * divergence(kinds.on)
